"""An append-only file of byte strings by key. A record that is damaged or cut short counts as absent."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from datamodules import cache
from oric_lightning.runtime.errors import InputError

KEY_BYTES = 16
_ENTRY = np.dtype([("key", f"V{KEY_BYTES}"), ("start", "<i8"), ("size", "<i8"), ("checksum", "<u4")])


class Records:
    """NAME.data holds the bytes and NAME.index their places. Any number of processes may read and append."""

    def __init__(self, name: Path) -> None:
        self.name = name
        self.data, self._index, self._checked = (name.with_suffix(s) for s in (".data", ".index", ".checked"))

    def append(self, records: Mapping[bytes, bytes]) -> None:
        if not records:
            return
        entries = []
        with cache.locked(self.name), cache.writing(self.name.parent):
            with self.data.open("ab") as data:
                for key, value in records.items():
                    entries.append((key, data.tell(), len(value), zlib.crc32(value, zlib.crc32(key))))
                    data.write(value)
                data.flush()
                os.fsync(data.fileno())
            with self._index.open("ab") as index:
                index.truncate(index.tell() // _ENTRY.itemsize * _ENTRY.itemsize)
                index.write(np.array(entries, _ENTRY).tobytes())

    def places(self) -> dict[bytes, slice]:
        """Where each whole record lies in `content`."""
        try:
            stamps = cache.file_stamps([self._index, self.data])
            index = self._index.read_bytes()
        except (OSError, InputError):
            return {}
        entries = np.frombuffer(index, _ENTRY, len(index) // _ENTRY.itemsize)
        whole: np.ndarray = np.delete(entries, self._damaged(entries, stamps))
        return {key: slice(start, start + size) for key, start, size, _ in whole.tolist()}

    def content(self) -> memoryview:
        """The data file, memory-mapped."""
        empty = not self.data.is_file() or not self.data.stat().st_size
        return memoryview(b"") if empty else np.memmap(self.data, mode="r").data

    def _damaged(self, entries: np.ndarray, stamps: list[str]) -> list[int]:
        """The records are read through once for each state of the files."""
        with suppress(OSError, ValueError):
            checked, damaged = json.loads(self._checked.read_bytes())
            if checked == stamps:
                return list(damaged)
        with self.data.open("rb") as data:  # not mapped, so that the pages do not count as our memory
            end, damaged = data.seek(0, os.SEEK_END), []
            for row, (key, start, size, checksum) in enumerate(entries.tolist()):
                data.seek(min(max(start, 0), end))
                if not 0 <= size <= end or zlib.crc32(data.read(size), zlib.crc32(key)) != checksum:
                    damaged.append(row)
        with suppress(OSError):  # a warm cache may be read-only
            self._checked.write_text(json.dumps([stamps, damaged]))
        return damaged
