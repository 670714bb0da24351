"""What the video formats share: rows that name a clip and a frame, where others name an image."""

from __future__ import annotations

import configparser
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from oric_lightning.boxes.folders import children, read_text
from oric_lightning.boxes.rows import ClipFrames, ListedClip, stated_sizes
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import writable

MAX_FRAMES = 10_000_000  # in a clip: four days at 30 frames a second
_INNER_NAMES = ("gt", "det", "img1", "annotations", "labels")  # they say what a thing is, not whose


def clip_path(path: Path) -> tuple[str, ...]:
    """The parts of a path up to the one that names a clip: `MOT17-02` in `MOT17-02/gt/gt`."""
    parts = list(path.parts)
    while len(parts) > 1 and parts[-1].lower() in _INNER_NAMES:
        parts.pop()
    return tuple(map(writable, parts))


def clip_of(file: str, first: int) -> ListedClip:
    """The clip that a text file is for, with what MOTChallenge's `seqinfo.ini` states about it."""
    path = Path(file).absolute()
    found = children(path.parent.parent, r"seqinfo\.ini") if path.parent.name in ("gt", "det") else []
    if not found:
        return ListedClip(clip_path(path.with_suffix("")), first)
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, ValueError, LookupError):
        parser.read_file(read_text(found[0]).splitlines())
        stated = parser["Sequence"]
        [size] = stated_sizes([(stated.get("imWidth"), stated.get("imHeight"))])
        length, fps = stated.getint("seqLength", 0), stated.getfloat("frameRate", 0)
        if 0 <= length <= MAX_FRAMES and fps >= 0:
            return ListedClip(clip_path(path.parent), first, length, fps or None, tuple(size))
    raise InputError(f"{found[0]}: expected a [Sequence] with the numbers seqLength, imWidth and imHeight.")


def in_clips(
    clips: Sequence[ListedClip], clip: np.ndarray, number: np.ndarray, where: Callable[[int], str]
) -> dict[str, Any]:
    """The fields of `Rows` for rows that each have a clip and a frame number."""
    position = number - np.array([each.first for each in clips])[clip]
    faulty = ~((position >= 0) & (position < MAX_FRAMES) & (position == np.floor(position)))
    if faulty.any():
        raise InputError(
            f"{where(int(faulty.argmax()))}: expected a whole frame number up to {MAX_FRAMES:,}."
        )
    keys, image_index = np.unique(clip * MAX_FRAMES + position.astype(np.int64), return_inverse=True)
    frames = ClipFrames(clips, *np.divmod(keys, MAX_FRAMES))
    return {"images": frames.ids, "image_index": image_index, "frames": frames}
