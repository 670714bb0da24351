"""Finding the image that another file's id refers to."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from oric_lightning.boxes.folders import flat_names, stem
from oric_lightning.boxes.image_files import IMAGE_SUFFIXES


class ImageIndex:
    """Looks images up by id, then by flat name, then by file name, then by number (12 for `000012`)."""

    def __init__(self, ids: Sequence[str], paths: Sequence[str]) -> None:
        self._ids, self._paths = ids, paths
        self._exact = {name: index for index, name in enumerate(ids)}

    def find(self, names: Sequence[str]) -> np.ndarray:
        """Each name's image index, or -1."""
        found = np.array([self._exact.get(name, -1) for name in names], np.int64)
        taken = set(found.tolist())
        for position in np.flatnonzero(found < 0):
            name = _composed(names[position])
            name = stem(name) if name.lower().endswith(IMAGE_SUFFIXES) else name
            index = self._spellings.get(name, self._spellings.get(_unpadded(name), -1))
            if index not in taken:  # `1` and `01` in one source are two images
                found[position] = index
                taken.add(index)
        return found

    @cached_property
    def _spellings(self) -> dict[str, int]:
        ids = [_composed(name) for name in self._ids]
        flat = map(_composed, flat_names(self._paths))
        return _unambiguous(map(_unpadded, ids)) | _unambiguous(flat) | _unambiguous(ids)


def _composed(name: str) -> str:
    """macOS spells accents in file names with separate code points."""
    return unicodedata.normalize("NFC", name)


def _unpadded(name: str) -> str:
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def _unambiguous(names: Iterable[str]) -> dict[str, int]:
    listed = list(names)
    counts = Counter(listed)
    return {name: index for index, name in enumerate(listed) if counts[name] == 1}
