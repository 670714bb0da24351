"""Seeded splits that depend on the image ids and groups alone."""

from __future__ import annotations

import numpy as np

from oric_lightning.boxes.frames import Frames
from oric_lightning.runtime.errors import InputError

MIN_IMAGES_PER_FOLD = 4


def assign_folds(frames: Frames, folds: int, seed: int) -> np.ndarray:
    """Each image's fold. A group stays in one fold, and the folds are as even as the groups allow."""
    if folds < 2:
        raise InputError(f"folds: expected at least 2, got {folds}.")
    if len(frames) < MIN_IMAGES_PER_FOLD * folds:
        raise InputError(
            f"{folds} folds need at least {MIN_IMAGES_PER_FOLD * folds} images, got {len(frames)}. "
            "Label more images, or lower `folds`."
        )
    group = _shuffled_groups(frames, seed)
    sizes = np.bincount(group)
    if len(sizes) < folds:
        raise InputError(f"{folds} folds need at least {folds} groups, got {len(sizes)}. Lower `folds`.")
    filled, fold_of = [0] * folds, np.empty(len(sizes), np.int64)
    for index in np.argsort(-sizes, kind="stable"):
        fold_of[index] = emptiest = filled.index(min(filled))
        filled[emptiest] += sizes[index]
    return fold_of[group]


def hold_out(frames: Frames, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The images to fit on, and about `share` of the images to hold out, in whole groups where any fits."""
    if not 0 < share <= 0.5:
        raise InputError(f"Expected a held-out share above 0 and at most 0.5, got {share}.")
    wanted = max(2, round(share * len(frames)))
    group = _shuffled_groups(frames, seed)
    sizes = np.bincount(group)
    # Groups that are too large go last. If one must be split, its last frames are held out.
    order = np.lexsort((-frames.id_rank, group, sizes[group] > len(frames) / 2 - wanted))
    last = group[order[wanted - 1]]
    of_last = np.flatnonzero(group[order] == last)
    start, count = of_last[0], of_last[-1] + 1
    if count > len(frames) / 2:
        count = start if start >= max(2, wanted / 2) else wanted
    return order[count:], order[:count]


def _shuffled_groups(frames: Frames, seed: int) -> np.ndarray:
    """Each image's group as a number, in a seeded order. Without groups, each image is its own."""
    group = frames.id_rank if frames.groups is None else np.unique(frames.groups, return_inverse=True)[1]
    return np.random.default_rng(seed).permutation(group.max() + 1)[group]
