"""The images that one model may learn from, with the rewards that they alone give."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from datamodules.folds import hold_out
from datamodules.observations import Observations
from datamodules.teacher import DRAWS, reward_draws
from oric_lightning.boxes.pair import Pair
from oric_lightning.metrics import Metric, Ranking
from oric_lightning.rewards import Reward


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

    @classmethod
    def of(
        cls, pair: Pair, observations: Observations, metric: Metric, reward: Reward, holdout: float, seed: int
    ) -> TrainingFold:
        """Rewards and an inner split, from these images alone."""
        split = hold_out(pair.frames, holdout, seed)

        def fold_of(labelled: Pair, reward: Reward, draw: int = 0) -> TrainingFold:
            ranking = Ranking(labelled.labels, pair.weak, pair.strong, metric)
            return cls(labelled, observations, ranking, reward(ranking, seed + draw), *split, seed)

        if not pair.teacher:
            return fold_of(pair, reward)
        share = replace(reward, contexts=max(1, reward.contexts // DRAWS))  # each draw has its own
        draws = tuple(fold_of(drawn, share, draw) for draw, drawn in enumerate(reward_draws(pair)))
        rewards = np.mean([draw.rewards for draw in draws], axis=0)
        return replace(fold_of(pair, share), rewards=rewards, draws=draws)

    @cached_property
    def class_counts(self) -> np.ndarray:
        """Objects per class."""
        if self.draws:
            return np.mean([draw.class_counts for draw in self.draws], axis=0)
        return np.bincount(self.ranking.objects.class_id, minlength=len(self.pair.labels.classes))
