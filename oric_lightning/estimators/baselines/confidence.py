"""Offload the images that the weak detector is least sure of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import rankdata

from datamodules.observations import Observations
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.base import Estimator, TrainingFold
from oric_lightning.estimators.baselines.statistics import largest, mean, total
from oric_lightning.runtime.errors import InputError

RULES: dict[str, Callable[[Boxes], np.ndarray]] = {
    "top": lambda boxes: 1 - largest(boxes, boxes.score),
    "mean": lambda boxes: 1 - mean(boxes, boxes.score),
    "doubt": lambda boxes: total(boxes, boxes.score * (1 - boxes.score)),
}


@dataclass
class ConfidenceRule(Estimator):
    """One of `RULES`; by default the one that ranks the training images most like their rewards."""

    rule: str | None = None
    chosen: str = field(init=False, default="")

    def __post_init__(self) -> None:
        if self.rule not in (None, *RULES):
            raise InputError(f"estimator.rule: expected {', '.join(RULES)} or null, got {self.rule!r}.")

    def fit(self, fold: TrainingFold) -> None:
        weak, ranks = fold.observations.weak.take(fold.fit), rankdata(fold.rewards[fold.fit])
        self.chosen = self.rule or max(RULES, key=lambda name: rankdata(RULES[name](weak)) @ ranks)

    def score(self, observations: Observations) -> np.ndarray:
        return RULES[self.chosen](observations.weak)
