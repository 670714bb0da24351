"""Everything that is learned from one set of training images."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from datamodules.folds import hold_out
from datamodules.observations import Observations
from datamodules.teacher import DRAWS, reward_draws
from oric_lightning.boxes.pair import Pair
from oric_lightning.estimators.base import Estimator, History, TrainingFold
from oric_lightning.estimators.refining.refiner import Prepared, Refiner, Refining
from oric_lightning.metrics import Metric, Ranking
from oric_lightning.rewards import Reward


class Calibration(NamedTuple):
    """Images that the estimator did not train on. Its training scores would be too confident."""

    images: tuple[str, ...]
    scores: np.ndarray
    rewards: np.ndarray


@dataclass(frozen=True, eq=False)
class Model:
    estimator: Estimator
    refiner: Refiner
    calibration: Calibration
    history: History


@dataclass(frozen=True)
class Method:
    """How to get from labelled images to a model."""

    estimator: Estimator
    reward: Reward = field(default_factory=Reward)
    refining: Refining = field(default_factory=Refining)
    metric: Metric = field(default_factory=Metric)

    def training_fold(
        self, pair: Pair, observations: Observations, holdout: float, seed: int
    ) -> TrainingFold:
        """Rewards and an inner split, from these images alone."""
        split = hold_out(pair.frames, holdout, seed)

        def fold_of(labelled: Pair, reward: Reward, draw: int = 0) -> TrainingFold:
            ranking = Ranking(labelled.labels, pair.weak, pair.strong, self.metric)
            return TrainingFold(labelled, observations, ranking, reward(ranking, seed + draw), *split, seed)

        if not pair.teacher:
            return fold_of(pair, self.reward)
        share = replace(self.reward, contexts=max(1, self.reward.contexts // DRAWS))  # each draw has its own
        draws = tuple(fold_of(drawn, share, draw) for draw, drawn in enumerate(reward_draws(pair)))
        rewards = np.mean([draw.rewards for draw in draws], axis=0)
        return replace(fold_of(pair, share), rewards=rewards, draws=draws)

    def fit(self, fold: TrainingFold, outputs: Prepared) -> Model:
        estimator = deepcopy(self.estimator)
        history = estimator.fit(fold)
        held_out = fold.observations.take(fold.holdout)
        calibration = Calibration(held_out.weak.images, estimator.score(held_out), fold.rewards[fold.holdout])
        return Model(estimator, self.refining.fit(fold, outputs, calibration.scores), calibration, history)
