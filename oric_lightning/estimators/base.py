"""The interface that every estimator and baseline has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datamodules.observations import Observations
from oric_lightning.boxes.pair import Pair
from oric_lightning.metrics import Ranking

History = list[dict[str, float]]  # logged metrics, one entry an epoch


@dataclass(frozen=True, eq=False)
class TrainingFold:
    """All that an estimator may learn from. It is cut off from the test fold before anything is computed."""

    pair: Pair
    observations: Observations
    ranking: Ranking
    rewards: np.ndarray  # with contexts from this fold alone
    fit: np.ndarray  # the images to train on
    holdout: np.ndarray  # the others: they choose the stopping epoch and set the thresholds
    seed: int
    draws: tuple[TrainingFold, ...] = ()  # under a teacher: this fold for each draw of the labels

    @cached_property
    def class_counts(self) -> np.ndarray:
        """Objects per class."""
        if self.draws:
            return np.mean([draw.class_counts for draw in self.draws], axis=0)
        return np.bincount(self.ranking.objects.class_id, minlength=len(self.pair.labels.classes))


class Estimator(ABC):
    """Predicts what offloading an image is worth. Each fold fits its own copy."""

    @abstractmethod
    def fit(self, fold: TrainingFold) -> History:
        """Learn from the images at `fold.fit`."""

    @abstractmethod
    def score(self, observations: Observations) -> np.ndarray:
        """One score an image. A higher score means offload."""
