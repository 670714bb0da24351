"""Gain curves: how much of the strong detector's advantage each ratio recovers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

RATIOS = np.arange(101) / 100


def offload_top(
    scores: np.ndarray, folds: np.ndarray, id_rank: np.ndarray, ratios: Sequence[float] | np.ndarray
) -> np.ndarray:
    """(ratios, images) masks of the top round(ratio x n) scores of each fold, ties broken by image id."""
    order = np.lexsort((id_rank, -scores, folds))
    sizes = np.bincount(folds)
    place = np.empty(len(scores), np.int64)
    place[order] = np.arange(len(scores)) - (np.cumsum(sizes) - sizes)[folds[order]]
    return place < np.rint(np.outer(ratios, sizes)).astype(np.int32)[:, folds]


def gain(mean_ap: np.ndarray, weak: float, strong: float) -> np.ndarray:
    """0 at the weak detector's mAP and 100 at the strong one's; NaN if the strong one is no better."""
    return 100 * (mean_ap - weak) / (strong - weak if strong > weak else np.nan)


def area_under(gains: np.ndarray, ratios: np.ndarray = RATIOS) -> np.ndarray:
    """The mean gain over all ratios, along the last axis. Random routing gets about 50."""
    return np.trapezoid(gains, ratios)


def ratio_needed(gains: np.ndarray, target: float, ratios: np.ndarray = RATIOS) -> float | None:
    """The smallest ratio whose gain reaches `target`, if any does."""
    reached = np.flatnonzero(gains >= target)
    return float(ratios[reached[0]]) if len(reached) else None
