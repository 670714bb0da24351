from dataclasses import replace
from functools import partial

import numpy as np

from oric_lightning.estimators.boxset import BoxSet
from oric_lightning.estimators.cnn import CNN
from oric_lightning.estimators.exits import ExitsEstimator
from oric_lightning.estimators.regressor import RewardRegressor
from oric_lightning.estimators.schedule import Schedule
from oric_lightning.metrics import Ranking
from oric_lightning.rewards import Reward, moric
from tests.builders import learnable_pair
from tests.methods import BRIEF, quick_method


def cascade_method(certainty=0.6, **steps):
    heads = RewardRegressor(partial(CNN, widths=[8, 8]), schedule=Schedule(epochs=4, batch_size=32))
    estimator = ExitsEstimator(
        RewardRegressor(partial(BoxSet, top_boxes=8), schedule=BRIEF), heads, certainty=certainty
    )
    return replace(quick_method(**steps), estimator=estimator)


def data_with_maps():
    """One map of noise, and one that shows the reward."""
    pair = learnable_pair(images=500, overlooked_from=0.35)
    noise, telling = np.random.default_rng(0).normal(size=(2, len(pair), 4, 3, 3))
    telling[:, 0] += 3 * moric(Reward(50)(Ranking(pair.labels, pair.weak, pair.strong), 0))[:, None, None]
    return pair, {"noise": noise.astype(np.float16), "telling": telling.astype(np.float16)}
