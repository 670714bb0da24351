"""Cache entries: folders named by their key, which appear whole or not at all."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from oric_lightning.runtime.errors import InputError

FORMAT_VERSION = 1  # part of every key, so entries of another format are never read

log = logging.getLogger(__name__)


def cached_folder(cache_dir: Path, kind: str, key: object, fill: Callable[[Path], object]) -> Path:
    """The entry for `key` (JSON values). On a miss, one of all the runs that want it calls `fill(folder)`."""
    entry = entry_path(cache_dir, kind, key)
    if not entry.exists():
        with locked(entry):
            if not entry.exists():
                draft = entry.with_suffix(".draft")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                fill(draft)
                draft.rename(entry)
    return entry


def cached_arrays(
    cache_dir: Path, kind: str, key: object, compute: Callable[[], Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """The arrays that `compute` returns, read-only and memory-mapped."""

    def fill(folder: Path) -> None:
        for name, array in compute().items():
            with (folder / f"{name}.npy").open("wb") as file:
                np.save(file, array, allow_pickle=False)
                file.flush()
                os.fsync(file.fileno())

    return load_arrays(cached_folder(cache_dir, kind, key, fill))


def load_arrays(entry: Path) -> dict[str, np.ndarray]:
    try:
        return {path.stem: np.load(path, mmap_mode="r") for path in sorted(entry.glob("*.npy"))}
    except (ValueError, EOFError) as error:
        raise InputError(f"The cache entry {entry} is damaged ({error}). Delete it and run again.") from error


def entry_path(cache_dir: Path, kind: str, key: object) -> Path:
    return Path(cache_dir).expanduser() / kind / digest([FORMAT_VERSION, key])


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def file_stamps(paths: Iterable[Path]) -> list[str]:
    """A text per file that changes when the file does, found without reading it."""
    stamps = []
    for path in paths:
        try:
            status = Path(path).stat()
        except OSError as error:
            raise InputError(f"{path}: cannot read the file ({error.strerror}).") from error
        # Copying and unpacking can keep the modification time, but not the change time.
        stamps.append(f"{os.path.realpath(path)}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}")
    return stamps


@contextmanager
def locked(entry: Path) -> Iterator[None]:
    """Exclude other runs from `entry`. The system frees the lock of a run that dies."""
    lock = FileLock(entry.with_suffix(".lock"))
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=2)
    except Timeout:
        log.warning("Waiting for another run to finish %s", entry)
        lock.acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write to {entry.parent} ({error.strerror}). Set another cache_dir."
        ) from error
    try:
        yield
    finally:
        lock.release()
