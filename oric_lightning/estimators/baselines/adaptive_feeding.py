"""Adaptive Feeding (Zhou et al., ICCV 2017), as the ORIC paper's Section V-C describes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from datamodules.modules import packed
from datamodules.observations import Observations
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.base import Estimator, TrainingFold
from oric_lightning.estimators.mlp import TOP_BOXES, paper_features
from oric_lightning.rewards import Reward
from oric_lightning.runtime.errors import InputError


@dataclass
class AdaptiveFeeding(Estimator):
    """A linear SVM for each weight of the hard class, which holds the images whose ORI is positive.

    Each SVM gives one ratio. A score's whole part is the number of SVMs that call the image hard, and its
    fraction rises with their mean margin, which fills in the ratios between theirs.
    """

    class_weights: Sequence[float] = (0.125, 0.25, 0.5, 1, 2, 4)
    svms: list[LinearSVC] = field(init=False, default_factory=list, repr=False)
    scaler: StandardScaler = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not self.class_weights or min(self.class_weights) <= 0:
            raise InputError(f"estimator.class_weights: expected positive numbers, got {self.class_weights}.")

    def fit(self, fold: TrainingFold) -> None:
        hard = Reward(context=0)(fold.ranking, fold.seed)[fold.fit] > 0
        if hard.all() or not hard.any():
            return  # there is nothing to separate, and every image will tie
        self.scaler = StandardScaler()
        features = self.scaler.fit_transform(_features(fold.observations.weak.take(fold.fit)))
        self.svms = [
            LinearSVC(dual=False, tol=1e-3, class_weight={True: weight, False: 1}).fit(features, hard)
            for weight in self.class_weights
        ]

    def score(self, observations: Observations) -> np.ndarray:
        if not self.svms:
            return np.zeros(len(observations))
        features = self.scaler.transform(_features(observations.weak))
        margins = np.array([svm.decision_function(features) for svm in self.svms])
        return (margins > 0).sum(axis=0) + expit(margins.mean(axis=0)) / 2


def _features(weak: Boxes) -> np.ndarray:
    return paper_features(packed(weak, TOP_BOXES), len(weak.classes)).double().numpy()
