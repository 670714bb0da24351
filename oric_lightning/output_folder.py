"""A command's output folder. Its files are replaced together, and nobody else's are touched.

New files are written into a draft inside the folder, and swapped in by renames. The earlier files wait
beside the draft until the last rename, so a swap that fails or is killed can be undone.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from oric_lightning.runtime.errors import InputError

PRIVATE = ".oric"  # holds the lock, the list of our files, and work in progress


@dataclass(frozen=True)
class OutputFolder:
    """`setting` names the folder in messages. `unlisted` finds our files in a folder that has no list.

    Each `kind` of result has its own list, so a study written into a run's folder leaves the run alone.
    """

    path: Path
    setting: str
    unlisted: Callable[[Path], Collection[str]] = lambda folder: ()
    kind: str = "written"

    @property
    def private(self) -> Path:
        return self.path / PRIVATE

    @property
    def written(self) -> set[str]:
        """The names in the folder that are ours to replace."""
        listed = self.private / f"{self.kind}.json"
        names = json.loads(listed.read_bytes()) if listed.exists() else self.unlisted(self.path)
        return set(names) & {entry.name for entry in self.path.glob("*")}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other commands out, and clear up after one that was killed."""
        made = next((folder for folder in (self.path, self.private) if not folder.exists()), None)
        self.private.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.private / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"{self.setting}: another command is writing to {self.path}. Wait, or choose another folder."
            ) from None
        try:
            self._undo()
            yield
        finally:
            lock.release()
            if made and {entry.name for entry in made.rglob("*")} <= {PRIVATE, "lock"}:
                shutil.rmtree(made, ignore_errors=True)

    def settle(self) -> None:
        """Before reading: put the earlier files back if a swap was killed half-way."""
        if (self.private / "swap").exists():
            with self.claimed():
                pass

    def refuse_others(self, names: Collection[str]) -> None:
        ours = self.written
        if taken := [name for name in names if name not in ours and os.path.lexists(self.path / name)]:
            raise InputError(
                f"{self.setting}: {self.path / taken[0]} was not written by oric, and would be replaced. "
                "Move it, or choose another folder."
            )

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """An empty draft, whose content then replaces all our earlier files. Claim the folder first."""
        draft = self.private / "draft"
        draft.mkdir()
        try:
            yield draft
            names = sorted(entry.name for entry in draft.iterdir())
            self.refuse_others(names)
            _flush(draft)
            with _signals_deferred():
                self._swap(draft, names)
        finally:
            with _signals_deferred():
                self._undo()

    def _swap(self, draft: Path, names: list[str]) -> None:
        earlier = self.written
        plan = self.private / "plan"
        (plan / "earlier").mkdir(parents=True)
        (plan / "new.json").write_text(json.dumps(names), "utf-8")
        (plan / "earlier.json").write_text(json.dumps([self.kind, sorted(earlier)]), "utf-8")
        swap = plan.rename(self.private / "swap")
        for name in sorted(earlier):
            (self.path / name).rename(swap / "earlier" / name)
        for name in names:
            (draft / name).rename(self.path / name)
        self._list(self.kind, names)
        swap.rename(plan)  # from here on the new files stand

    def _undo(self) -> None:
        draft, plan, swap = (self.private / name for name in ("draft", "plan", "swap"))
        if swap.exists():
            for name in json.loads((swap / "new.json").read_bytes()):
                if not os.path.lexists(draft / Path(name).name):
                    (self.path / Path(name).name).rename(draft / Path(name).name)
            for entry in (swap / "earlier").iterdir():
                entry.rename(self.path / entry.name)
            self._list(*json.loads((swap / "earlier.json").read_bytes()))
            swap.rename(plan)
        for leftover in (plan, draft):
            shutil.rmtree(leftover, ignore_errors=True)

    def _list(self, kind: str, names: Collection[str]) -> None:
        write_whole(self.private / f"{kind}.json", json.dumps(sorted(names)).encode())


def write_whole(path: Path, content: bytes) -> None:
    """The file holds its earlier content or all of this, whatever happens."""
    draft = path.with_name(f".{path.name}.draft")
    with ExitStack() as stack:
        stack.callback(draft.unlink, missing_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def _flush(folder: Path) -> None:
    """Without this, a power cut after the swap could leave empty files under the final names."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Ctrl-C and SIGTERM wait for the few renames of a swap."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, frame: arrived.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])
