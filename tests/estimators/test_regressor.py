import numpy as np
import pytest
import torch

from datamodules.observations import Observations
from oric_lightning.estimators.fitting import Fitting
from oric_lightning.estimators.mlp import MLP
from oric_lightning.estimators.regressor import Loss
from oric_lightning.estimators.training import Schedule
from oric_lightning.rewards import moric
from tests.builders import learnable_pair
from tests.lightning.doubles import Epochs
from tests.methods import neural, quick_method

REWARDS = np.array([-2.0, 0.5, 0.0, 7.0])
RANKS = np.array([0.25, 0.75, 0.5, 1.0])


@pytest.mark.parametrize(
    ("loss", "target", "weight"),
    [(Loss(), RANKS, RANKS), (Loss(weighted=False), RANKS, 1), (Loss("reward", weighted=False), REWARDS, 1)],
)
def test_the_loss_is_equation_7_or_a_plain_squared_error(loss, target, weight):
    scores = np.array([0.1, 0.2, 0.9, 0.6])
    ours = loss(
        torch.from_numpy(scores), {"reward": torch.tensor(REWARDS), "rank": torch.tensor(moric(REWARDS))}
    )
    assert float(ours) == pytest.approx(np.mean(weight * (scores - target) ** 2))


def test_keeping_the_best_epoch_restores_its_weights():
    pair = learnable_pair(images=120)
    fold = quick_method().training_fold(pair, Observations.of(pair.weak), 0.3, seed=0)
    estimator, epochs = neural(MLP, Schedule(30, 32, 0.05, keep="best")), Epochs()
    estimator.fit_with(fold, Fitting(callbacks=[epochs]))
    losses = [epoch["holdout/loss"] for epoch in epochs.seen]

    scores, ranks = estimator.score(fold.observations.take(fold.holdout)), moric(fold.rewards)[fold.holdout]
    assert len(losses) == 30 and min(losses) < losses[-1]
    assert np.mean(ranks * (scores - ranks) ** 2) == pytest.approx(min(losses), rel=1e-4)
