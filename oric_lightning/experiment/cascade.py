"""Evaluating a cascade. The ratio decides which images leave early, and so have no weak boxes to merge."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from oric_lightning.boxes.table import Boxes
from oric_lightning.metrics import Metric, Ranking

LEFT_EARLY = np.uint8(2)  # the outcome after kept and offloaded


class Early(NamedTuple):
    """What a cascade adds to each image's results."""

    scores: np.ndarray  # (images, exits + 1): each exit's, then the last score
    boxes: Boxes  # what the system returns if the image leaves at an exit


def deciding_stage(scores: np.ndarray, folds: np.ndarray, offload: np.ndarray) -> np.ndarray:
    """For (..., images) offload masks, each image's column in `scores`: the first to reach its fold's bar."""
    last, highest = scores.shape[1] - 1, scores.max(axis=1)
    stage = np.full(offload.shape, last, np.min_scalar_type(last))
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        sent = offload[..., rows]
        threshold = np.where(sent, highest[rows], np.inf).min(axis=-1, keepdims=True)
        for column in reversed(range(last)):
            stage[..., rows] = np.where(sent & (scores[rows, column] >= threshold), column, stage[..., rows])
    return stage


class CascadeRanking(Ranking):
    """An offloaded image returns its early boxes if an exit chose it, and else its `offloaded` boxes."""

    def __init__(
        self, labels: Boxes, local: Boxes, offloaded: Boxes, metric: Metric, early: Early, folds: np.ndarray
    ) -> None:
        super().__init__(labels, local, offloaded, metric, further=[early.boxes])
        self._scores, self._folds = early.scores, folds

    def class_ap(self, choices: np.ndarray, copies: np.ndarray | None = None) -> np.ndarray:
        """Of an offload mask, each fold's threshold tells which images left early."""
        if choices.dtype == bool:
            early = deciding_stage(self._scores, self._folds, choices) < self._scores.shape[1] - 1
            choices = np.where(early, LEFT_EARLY, choices)
        return super().class_ap(choices, copies)
