"""Finding the frames that labels or outputs mean, when either side counts frames in clips."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from oric_lightning.boxes.folders import children, stem
from oric_lightning.boxes.formats.tracks import MAX_FRAMES, clip_path
from oric_lightning.boxes.frames import NO_CLIP, Clip, Frames
from oric_lightning.boxes.image_index import ImageIndex, composed
from oric_lightning.boxes.rows import ClipFrames, ListedClip, Rows, factorise, some
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import IMAGE_SUFFIXES

_NUMBERED = re.compile(r"(.*?)[_ -]?([0-9]{1,7})(?<![0-9]{8})")
_PLAIN_PREFIXES = ("", "frame", "img", "image", "im")


def find_frames(rows: Rows, frames: Frames) -> np.ndarray:
    """For each of the rows' images, its index in `frames`, or -1. Frames in a video have no file names."""
    if rows.frames is not None and not rows.frames.complete:
        return locate(rows.frames, with_stills_in_clips(frames, rows.frames))[0]
    loose = np.flatnonzero(frames.clip == NO_CLIP).tolist()
    photos = ImageIndex([frames.ids[row] for row in loose], [frames.paths[row] for row in loose])
    found = np.array([*loose, -1])[photos.find(rows.images, rows.paths)]
    if rows.frames is not None:
        return np.where(found >= 0, found, locate(rows.frames, frames)[0])
    others, paths = np.flatnonzero(found < 0), rows.paths or rows.images
    listed, numbered = _by_their_numbers(rows.images, paths, others)
    found[numbered] = locate(listed, frames)[0]
    return found


def locate(listed: ClipFrames, frames: Frames) -> tuple[np.ndarray, np.ndarray]:
    """Each listed frame's index in `frames` and each listed clip's index in `frames.clips`, or -1."""
    clips = _match_clips([clip.path for clip in listed.clips], _paths(frames))
    rows = np.flatnonzero(frames.clip != NO_CLIP)
    places = dict(
        zip((frames.clip * MAX_FRAMES + frames.position)[rows].tolist(), rows.tolist(), strict=True)
    )
    wanted = clips[listed.clip] * MAX_FRAMES + listed.position
    return np.array([places.get(key, -1) for key in wanted.tolist()], np.int64), clips


def with_stills_in_clips(frames: Frames, listed: ClipFrames) -> Frames:
    """The frames, with the numbered stills of each listed clip as a clip that counts as the list does."""
    ours, rows = _by_their_numbers(frames.ids, frames.paths, np.flatnonzero(frames.clip == NO_CLIP))
    if not len(rows):
        return frames
    theirs = [clip.path for clip in listed.clips]
    names = {path[-1] for path in theirs}
    # A folder's frames may share a prefix that is not their clip's name.
    paths = [
        each.path[:-1] if each.path[-1] not in names and names & set(each.path[-2:]) else each.path
        for each in ours.clips
    ]
    clips, clip, position = list(frames.clips), frames.clip.copy(), frames.position.copy()
    for index, own in enumerate(_match_clips(theirs, [*paths, *_paths(frames)]).tolist()):
        if not 0 <= own < len(paths):
            continue
        stated, inside = listed.clips[index], rows[ours.clip == own]
        number = ours.position[ours.clip == own] + ours.clips[own].first
        start = int(number.min())
        if frames.has_pixels:
            start = _lowest_number(frames.paths[inside[0]], start)
        # Stills that start later are part of the clip, unless the rows count from their start.
        if start > 1 and listed.position[listed.clip == index].max(initial=0) + stated.first >= start:
            start = stated.first
        clip[inside], position[inside] = len(clips), number - start
        clips.append(Clip(listed.names[index], stated.fps))
    timed = frames.in_clips(clips, clip, position)
    return replace(timed, time=np.where(frames.clip == NO_CLIP, timed.time, frames.time))


def _paths(frames: Frames) -> list[tuple[str, ...]]:
    return [tuple(clip.name.split("/")) for clip in frames.clips]


def _match_clips(theirs: Sequence[tuple[str, ...]], ours: Sequence[tuple[str, ...]]) -> np.ndarray:
    """For each of their clips, the one of ours whose path ends most alike, or -1."""
    if len(theirs) == len(ours) == 1:
        return np.zeros(1, np.int64)
    by_name: dict[str, list[int]] = {}
    for index, path in enumerate(ours):
        by_name.setdefault(composed(path[-1]), []).append(index)
    claims: dict[int, list[tuple[int, int]]] = {}
    for position, path in enumerate(theirs):
        named = by_name.get(composed(path[-1]), [])
        shared = [len(os.path.commonprefix([path[::-1], ours[at][::-1]])) for at in named]  # noqa: RUF071
        if shared.count(max(shared, default=0)) > 1:
            raise InputError(f"{'/'.join(path)!r} could mean several clips. Keep it in its clip's folders.")
        if named:
            claims.setdefault(named[int(np.argmax(shared))], []).append((max(shared), position))
    found = np.full(len(theirs), -1)
    for index, rivals in claims.items():
        rivals.sort(reverse=True)
        if len(rivals) > 1 and rivals[0][0] == rivals[1][0]:
            names = some("/".join(theirs[position]) for _, position in rivals)
            raise InputError(f"Several files are for the clip {ours[index][-1]!r} ({names}); give one set.")
        found[rivals[0][1]] = index
    return found


def _by_their_numbers(
    names: Sequence[str], paths: Sequence[str], among: np.ndarray
) -> tuple[ClipFrames, np.ndarray]:
    """Images such as `street_12` and `street/000012` as frames of clips, and which of the images they are."""
    rows, sequences, digits = [], [], []
    for row in among.tolist():
        name, path = names[row], paths[row]
        folder, _, last = path.rpartition("/")
        is_file = path != name or last.lower().endswith(IMAGE_SUFFIXES)
        if match := _NUMBERED.fullmatch(stem(last) if is_file else last):
            rows.append(row)
            sequences.append((folder, match[1]))
            digits.append(match[2])
    keys, clip = factorise(sequences)
    number = np.array(digits, np.int64)
    from_zero = set(clip[number == 0].tolist())
    padded = {at for at, text in zip(clip.tolist(), digits, strict=True) if text[0] == "0"}
    clips = []
    for index, (folder, prefix) in enumerate(keys):
        above = clip_path(Path(folder)) if folder else ()
        # CVAT's `frame_000012` and our own `12` count from 0; Ultralytics, FFmpeg and MOTChallenge from 1.
        counts_from_zero = index in from_zero or (prefix == "frame" if index in padded else not prefix)
        own = (above or ("",)) if prefix.lower() in _PLAIN_PREFIXES else (*above, prefix)
        clips.append(ListedClip(own, first=int(not counts_from_zero)))
    position = number - np.array([each.first for each in clips], np.int64)[clip]
    return ClipFrames(clips, clip, position, complete=True), np.array(rows, np.int64)


def _lowest_number(file: str, known: int) -> int:
    """Of the frames beside a file, which a sample of them may not include."""
    prefix = stem(file).rstrip("0123456789")
    beside = children(Path(file).parent, rf"{re.escape(prefix)}[0-9]+\.\w+")
    stills = (each for each in beside if each.suffix.lower() in IMAGE_SUFFIXES)
    return min([known, *(int(each.stem[len(prefix) :]) for each in stills)])
