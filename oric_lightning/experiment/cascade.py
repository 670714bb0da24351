"""Evaluating a cascade. The ratio decides which images leave early, and so have no weak boxes to merge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oric_lightning.boxes.table import Boxes
from oric_lightning.metrics import Metric, Ranking


class Early(NamedTuple):
    """What a cascade adds to each image's results."""

    scores: np.ndarray  # (images, exits + 1): each exit's, then the last score
    boxes: Boxes  # what the system returns if the image leaves at an exit


def deciding_stage(scores: np.ndarray, folds: np.ndarray, offload: np.ndarray) -> np.ndarray:
    """For one offload mask, each image's column in `scores`: the first that reaches its fold's threshold."""
    thresholds = np.full(folds.max() + 1, np.inf)
    np.minimum.at(thresholds, folds[offload], scores.max(axis=1)[offload])
    leaves = (scores[:, :-1] >= thresholds[folds, None]) & offload[:, None]
    return np.column_stack((leaves, np.ones(len(folds), bool))).argmax(axis=1)


class CascadeRanking(Ranking):
    """An offloaded image returns its early boxes if an exit chose it, and else its `offloaded` boxes."""

    def __init__(
        self, labels: Boxes, local: Boxes, offloaded: Boxes, metric: Metric, early: Early, folds: np.ndarray
    ) -> None:
        super().__init__(labels, local, offloaded, metric)
        self._scores, self._folds = early.scores, folds
        # Each image appears three times, once with each of its results, and a choice lists one of the three.
        results = _interleaved((local, offloaded, early.boxes))
        nothing = results.where(np.zeros(len(results), bool))
        self._thrice = Ranking(_interleaved([labels] * 3), nothing, results, metric)
        objects = self._thrice.objects
        self._thrice.objects = objects.where(objects.image_index % 3 == 0)

    def class_ap(self, offload: np.ndarray, copies: np.ndarray | None = None) -> np.ndarray:
        stages = np.array([deciding_stage(self._scores, self._folds, mask) for mask in offload])
        early = stages < self._scores.shape[1] - 1
        listed = np.stack((~offload, offload & ~early, early), axis=2).reshape(len(offload), -1)
        return self._thrice.class_ap(listed, None if copies is None else copies.repeat(3))


def _interleaved(tables: Sequence[Boxes]) -> Boxes:
    """The first image of each table, then the second of each, and so on."""
    count = len(tables)
    parts = [
        (table.image_index * count + place, table.xyxy, table.class_id, table.score, table.kind)
        for place, table in enumerate(tables)
    ]
    names = [str(index) for index in range(count * len(tables[0].images))]
    return Boxes.from_rows(names, tables[0].classes, *map(np.concatenate, zip(*parts, strict=True)))
