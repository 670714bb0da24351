"""Small, quick methods for tests that train."""

from functools import partial

import numpy as np

from oric_lightning.estimators.boxset import BoxSet
from oric_lightning.estimators.cnn import CNN
from oric_lightning.estimators.mlp import MLP
from oric_lightning.estimators.neural import NeuralEstimator
from oric_lightning.estimators.refining.refiner import Refining
from oric_lightning.estimators.regressor import RewardRegressor
from oric_lightning.estimators.schedule import Schedule
from oric_lightning.experiment.model import Method
from oric_lightning.rewards import Reward

BRIEF = Schedule(epochs=3, batch_size=32)


def neural(network, schedule=BRIEF):
    return NeuralEstimator(RewardRegressor(network, schedule=schedule))


ESTIMATORS = {
    "boxset": neural(partial(BoxSet, top_boxes=8)),
    "mlp": neural(MLP, Schedule(epochs=3, batch_size=32, keep="best")),
    "cnn": neural(CNN),
}


def quick_method(name="boxset", rescore=True, merge=True):
    # Six boxes a graph, so that some boxes go through the calibration.
    refining = Refining(rescore, merge, top_boxes=6, schedule=Schedule(3, 256, learning_rate=0.1))
    return Method(ESTIMATORS[name], Reward(context=50, contexts=2), refining)


def maps_for(name, pair):
    """For the CNN: a noisy map whose first channel shows the image's number of weak boxes."""
    if name != "cnn":
        return {}
    maps = np.random.default_rng(0).normal(size=(len(pair), 4, 3, 3))
    maps[:, 0] += pair.weak.counts[:, None, None]
    return {"backbone": maps.astype(np.float16)}
