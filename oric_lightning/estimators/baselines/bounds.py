"""What an estimator is measured between: knowing nothing, and knowing the reward."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np

from datamodules.observations import Observations
from oric_lightning.estimators.base import Estimator, TrainingFold


@dataclass
class Random(Estimator):
    """A uniform score that depends on the seed and the image's id alone."""

    seed: int = field(init=False, default=0)

    def fit(self, fold: TrainingFold) -> None:
        self.seed = fold.seed

    def score(self, observations: Observations) -> np.ndarray:
        keys = (f"{self.seed} {image!a}".encode() for image in observations.weak.images)
        return np.array([int.from_bytes(blake2b(key, digest_size=6).digest()) for key in keys]) / 2**48


@dataclass
class Oracle(Estimator):
    """Scores an image by its true reward: a bound, which no device can run.

    It alone sees the test folds' rewards. `run_experiment` hands them over, by image id.
    """

    is_bound = True
    rewards: Mapping[str, float] = field(default_factory=dict, repr=False)

    def fit(self, fold: TrainingFold) -> None:
        if not self.rewards:
            raise ValueError("The oracle needs every image's reward. Run it through `run_experiment`.")

    def score(self, observations: Observations) -> np.ndarray:
        return np.array([self.rewards[image] for image in observations.weak.images])
