from dataclasses import replace
from functools import partial

from oric_lightning.estimators.boxset import BoxSet
from oric_lightning.estimators.cnn import CNN, CNNEstimator
from oric_lightning.estimators.exits import ExitsEstimator
from oric_lightning.estimators.training import Schedule
from tests.methods import BRIEF, quick_method


def cascade_method(certainty=0.6, **steps):
    heads = CNNEstimator(partial(CNN, widths=[8, 8]), schedule=Schedule(epochs=4, batch_size=32))
    estimator = ExitsEstimator(partial(BoxSet, top_boxes=8), schedule=BRIEF, heads=heads, certainty=certainty)
    return replace(quick_method(**steps), estimator=estimator)
