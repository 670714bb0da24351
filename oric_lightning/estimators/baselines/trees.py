"""Boosted trees on statistics of the weak boxes."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from datamodules.observations import Observations
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.base import Estimator, TrainingFold
from oric_lightning.estimators.baselines.statistics import areas, largest, mean, smallest_area, total
from oric_lightning.rewards import moric

_LEVELS = (0.05, 0.15, 0.3, 0.5, 0.7)


@dataclass
class BoostedTrees(Estimator):
    """Trained with the paper's weighted loss on MORIC (Eq. 7)."""

    trees: int = 150
    depth: int = 4
    learning_rate: float = 0.04
    rarity: np.ndarray = field(init=False, repr=False)
    model: HistGradientBoostingRegressor = field(init=False, repr=False)

    def fit(self, fold: TrainingFold) -> None:
        self.rarity = 1 / np.maximum(fold.class_counts, 1)
        self.model = HistGradientBoostingRegressor(
            learning_rate=self.learning_rate,
            max_iter=self.trees,
            max_depth=self.depth,
            max_features=0.3,
            max_bins=63,
            early_stopping=False,
            random_state=fold.seed,
        )
        rank = moric(fold.rewards)[fold.fit]
        # The folds run in forked processes, where OpenMP's threads would hang.
        with threadpool_limits(1, "openmp"):
            self.model.fit(box_statistics(fold.observations.weak, self.rarity)[fold.fit], rank, rank)

    def score(self, observations: Observations) -> np.ndarray:
        with threadpool_limits(1, "openmp"):
            return self.model.predict(box_statistics(observations.weak, self.rarity))


def box_statistics(weak: Boxes, rarity: np.ndarray) -> np.ndarray:
    """(images, statistics): counts, confidences and sizes, plain and weighted by each class's `rarity`."""
    confidence, size, weight = weak.score, np.sqrt(areas(weak)), rarity[weak.class_id]
    doubt = confidence * (1 - confidence)
    columns = [largest(weak, confidence), largest(weak, doubt * weight), mean(weak, confidence)]
    for values in (confidence, doubt, doubt * size):
        columns += [total(weak, values), total(weak, values * weight)]
    for level in _LEVELS:
        boxes = weak.where(confidence >= level)
        columns += [
            boxes.counts,
            total(boxes, rarity[boxes.class_id]),
            mean(boxes, boxes.score),
            mean(boxes, areas(boxes)),
            smallest_area(boxes),
        ]
    return np.column_stack(columns)
