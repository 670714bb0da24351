"""Cache entries: folders named by their key, in a folder for each kind."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock, Timeout

from oric_lightning.runtime.errors import InputError

FORMAT_VERSION = 1  # part of every key, so entries of another format are never read
ABOUT = "about.json"  # what an entry is, for `oric cache`
_SIZES = ".sizes.json"

log = logging.getLogger(__name__)


def cached_folder(cache_dir: Path, kind: str, key: object, fill: Callable[[Path], object]) -> Path:
    """The entry for `key` (JSON values), which appears whole or not at all.

    If it is absent or has lost a file, one of all the runs that want it calls `fill(folder)`.
    """
    entry = entry_path(cache_dir, kind, key)
    if not _is_whole(entry):
        with locked(entry):
            if not _is_whole(entry):
                draft = entry.with_suffix(".draft")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                fill(draft)
                (draft / _SIZES).write_text(json.dumps(file_sizes(draft)))
                shutil.rmtree(entry, ignore_errors=True)
                draft.rename(entry)
    mark_used(entry)
    return entry


def _is_whole(entry: Path) -> bool:
    try:
        return bool(json.loads((entry / _SIZES).read_bytes()).items() <= file_sizes(entry).items())
    except (OSError, ValueError):
        return entry.exists()  # an earlier release's download has no list, and is dear to fetch again


def file_sizes(folder: Path) -> dict[str, int]:
    """The bytes of each file at any depth, by its path inside the folder."""
    sizes, start = {}, len(str(folder)) + 1
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                sizes[f"{parent}/{name}"[start:]] = os.lstat(f"{parent}/{name}").st_size
    return sizes


def cached_arrays(
    cache_dir: Path, kind: str, key: object, compute: Callable[[], Mapping[str, Any]]
) -> dict[str, np.ndarray]:
    """The arrays that `compute` returns. Damaged ones are computed again."""

    def load() -> dict[str, np.ndarray]:
        entry = cached_folder(cache_dir, kind, key, lambda folder: np.savez(folder / "arrays", **compute()))
        with (entry / "arrays.npz").open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)

    with suppress(BadZipFile, FileNotFoundError):
        return load()
    shutil.rmtree(entry_path(cache_dir, kind, key), ignore_errors=True)
    return load()


def entry_path(cache_dir: Path, kind: str, key: object) -> Path:
    return Path(cache_dir).expanduser().absolute() / kind / digest([FORMAT_VERSION, key])


def mark_used(entry: Path) -> None:
    """`oric cache` prunes by this time."""
    with suppress(OSError):
        os.utime(entry)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def file_stamps(paths: Iterable[str | Path]) -> list[str]:
    """A text per file that changes when the file does, found without reading it."""
    stamps = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 - building a Path would take longer
        except OSError as error:
            raise InputError(f"{path}: cannot read the file ({error.strerror}).") from error
        # Copying and unpacking can keep the modification time, but not the change time.
        times = f"{status.st_mtime_ns}|{status.st_ctime_ns}"
        stamps.append(f"{os.path.abspath(path)}|{status.st_ino}|{status.st_size}|{times}")  # noqa: PTH100
    return stamps


@contextmanager
def locked(entry: Path) -> Iterator[None]:
    """Exclude other runs from `entry`. The system frees the lock of a run that dies."""
    lock = FileLock(entry.with_suffix(".lock"))
    with writing(entry.parent):
        entry.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            log.warning("Waiting for another run to finish %s", entry)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}). Make room with `oric cache`, or set another "
            "cache_dir."
        ) from error
