"""Seeded splits and resamples. All of them move whole units: photos, clips, groups or blocks of time.

A scene is a group if the user gave groups, and otherwise a clip or a loose photo. Scenes are the units,
unless there are too few to fill the folds: `in_units` then cuts the clips into blocks of time.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from oric_lightning.boxes.frames import NO_CLIP, Frames
from oric_lightning.runtime.errors import InputError

MIN_IMAGES_PER_FOLD = 4
GAP_SECONDS = 2
_USUAL_FPS = 30  # for a clip that states none
_LARGEST_GAP = 1 / 20  # of a clip's frames, so that a short clip keeps some to train on
_BLOCKS_OF_ONE_UNIT = 5


def scenes(frames: Frames) -> np.ndarray:
    """Each frame's scene, numbered from 0."""
    return _clips_or_photos(frames) if frames.groups is None else _numbered(frames.groups)


def units(frames: Frames) -> np.ndarray:
    """Each frame's unit, numbered from 0."""
    return scenes(frames) if frames.blocks is None else _numbered(frames.blocks)


def in_time_order(frames: Frames) -> np.ndarray:
    """Clip after clip, and loose photos by id."""
    return np.lexsort((frames.position, _clips_or_photos(frames)))


def in_units(frames: Frames, folds: int) -> Frames:
    """The frames as they are if whole scenes can fill the folds, and otherwise in blocks of time."""
    if folds < 2:
        raise InputError(f"folds: expected at least 2, got {folds}.")
    filled = np.bincount(_deal(units(frames), folds), minlength=folds)
    return frames if filled.min() >= MIN_IMAGES_PER_FOLD else _in_blocks(frames, folds)


def assign_folds(frames: Frames, folds: int, seed: int) -> np.ndarray:
    """Each frame's fold. A unit stays in one fold, and the folds are as even as the units allow."""
    if len(frames) < MIN_IMAGES_PER_FOLD * folds:
        raise InputError(
            f"{folds} folds need at least {MIN_IMAGES_PER_FOLD * folds} images, got {len(frames)}. "
            "Add more images, or lower `folds`."
        )
    unit = _shuffled_units(in_units(frames, folds), seed)
    if unit.max() + 1 < folds:
        raise InputError(f"{folds} folds need at least {folds} groups, got {unit.max() + 1}. Lower `folds`.")
    return _deal(unit, folds)


def apart_from(frames: Frames, held: np.ndarray) -> np.ndarray:
    """The frames that may train beside those at `held`: the others, less a gap around them in their clips."""
    is_held = np.isin(np.arange(len(frames)), held)
    near = is_held.copy()
    for clip in np.intersect1d(frames.clip[is_held], frames.clip[~is_held & (frames.clip != NO_CLIP)]):
        rows = np.flatnonzero(frames.clip == clip)
        rows = rows[np.argsort(frames.position[rows])]
        position, place = frames.position[rows], np.arange(len(rows))
        gap = GAP_SECONDS * (frames.clips[clip].fps or _USUAL_FPS)
        marks = place[is_held[rows]]
        after = np.searchsorted(marks, place)
        for nearest in marks[np.clip([after - 1, after], 0, len(marks) - 1)]:
            close = abs(position - position[nearest]) <= gap
            near[rows] |= close & (abs(place - nearest) <= _LARGEST_GAP * len(rows))
    return np.flatnonzero(~near)


def hold_out(frames: Frames, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The frames to fit on, and about `share` of the frames to hold out, in whole units where any fits."""
    if not 0 < share <= 0.5:
        raise InputError(f"Expected a held-out share above 0 and at most 0.5, got {share}.")
    wanted = max(2, round(share * len(frames)))
    unit = _shuffled_units(frames, seed)
    sizes = np.bincount(unit)
    # Units that are too large go last. If one must be split, its last frames are held out.
    order = np.lexsort((-np.argsort(in_time_order(frames)), unit, sizes[unit] > len(frames) / 2 - wanted))
    last = unit[order[wanted - 1]]
    of_last = np.flatnonzero(unit[order] == last)
    start, count = of_last[0], of_last[-1] + 1
    if count > len(frames) / 2:
        count = start if start >= max(2, wanted / 2) else wanted
    return order[np.isin(order, apart_from(frames, order[:count]))], order[:count]


class Resamples(NamedTuple):
    copies: np.ndarray  # (resamples, frames): how often each frame counts
    deviations: float  # the resamples' standard deviations in a 95% margin; NaN if there is only one unit


def resample(frames: Frames, count: int, seed: int) -> Resamples:
    """Draw the units with replacement. Frames that are all one stretch of a clip are drawn in blocks."""
    unit = units(frames)
    if not unit.any():
        unit = units(_in_blocks(frames, _BLOCKS_OF_ONE_UNIT))
    total, rng = int(unit.max()) + 1, np.random.default_rng(seed)
    drawn = [np.bincount(rng.integers(total, size=total), minlength=total) for _ in range(count)]
    # Student's t and Bessel's factor widen the margin when the units are few.
    deviations = stdtrit(total - 1, 0.975) * np.sqrt(total / (total - 1)) if total > 1 else np.nan
    return Resamples(np.array(drawn, np.int32)[:, unit], float(deviations))


def _in_blocks(frames: Frames, count: int) -> Frames:
    """Each scene in `count` blocks of time. Loose photos have no order, so their scenes stay whole."""
    in_clip = frames.clip != NO_CLIP
    if not in_clip.any():
        return frames
    scene = scenes(frames)
    order = np.lexsort((np.argsort(in_time_order(frames)), scene))
    sizes = np.bincount(scene)
    place = np.argsort(order) - (np.cumsum(sizes) - sizes)[scene]
    return replace(frames, blocks=count * scene + in_clip * (count * place // sizes[scene]))


def _clips_or_photos(frames: Frames) -> np.ndarray:
    """Numbered in the order of their first ids."""
    first = np.full(len(frames.clips) + 1, len(frames))
    np.minimum.at(first, frames.clip, frames.id_rank)
    return _numbered(np.where(frames.clip == NO_CLIP, frames.id_rank, first[frames.clip]))


def _deal(unit: np.ndarray, folds: int) -> np.ndarray:
    """Each frame's fold, when the units go to the emptiest fold, largest first."""
    sizes = np.bincount(unit)
    filled, fold_of = [0] * folds, np.empty(len(sizes), np.int64)
    for index in np.argsort(-sizes, kind="stable"):
        fold_of[index] = emptiest = filled.index(min(filled))
        filled[emptiest] += sizes[index]
    return fold_of[unit]


def _shuffled_units(frames: Frames, seed: int) -> np.ndarray:
    unit = units(frames)
    return np.random.default_rng(seed).permutation(unit.max() + 1)[unit]


def _numbered(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]
