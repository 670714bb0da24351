"""A LightningModule as an estimator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from datamodules.modules import observed
from datamodules.observations import Observations
from datamodules.offload import TOP_BOXES
from oric_lightning.estimators.base import Estimator, TrainingFold
from oric_lightning.estimators.fitting import Fitting
from oric_lightning.estimators.network import Inputs, Network, Scorer
from oric_lightning.estimators.regressor import RewardRegressor
from oric_lightning.runtime.errors import InputError


class ModuleEstimator(Estimator):
    """Any LightningModule that trains on a `FoldDataModule`, and whose `forward` scores a batch."""

    def __init__(self, module: LightningModule) -> None:
        if module._trainer is not None and not self.is_stored:
            raise InputError(
                "This module has been fitted already, perhaps on images that the folds would test it on. "
                "Give `train` a new one."
            )
        self.module = module

    def fit(self, fold: TrainingFold) -> None:
        self.fit_with(fold, Fitting())

    def fit_with(self, fold: TrainingFold, fitting: Fitting) -> None:
        torch.manual_seed(fold.seed)
        fitting.fit(self.module, fitting.data.on(fold))

    def score(self, observations: Observations) -> np.ndarray:
        return _apply(self.module, observations, TOP_BOXES)


class NeuralEstimator(ModuleEstimator):
    """A `RewardRegressor`. Each fold builds its own network, and the final one can be exported."""

    is_stored = True
    module: RewardRegressor

    def fit_with(self, fold: TrainingFold, fitting: Fitting, **trained: Network) -> None:
        torch.manual_seed(fold.seed)
        data = fitting.data.on(fold)
        self.module.build(data, **trained)
        fitting.fit(self.module, data)

    def score(self, observations: Observations) -> np.ndarray:
        return score_images(self.module.scorer, observations)

    def stage_scores(self, observations: Observations) -> np.ndarray | None:
        scorer = self.module.scorer
        with torch.no_grad():
            batches = observed(observations, scorer.network.top_boxes)
            stages = (scorer.network.stages(scorer.encoded(batch)) for batch in batches)
            if (first := next(stages)) is None:
                return None
            return scorer.squash(torch.cat([first, *stages])).double().numpy()  # type: ignore[list-item]

    def checkpoint(self) -> Mapping[str, Any]:
        return self.module.checkpoint()


def score_images(scorer: Scorer, observations: Observations) -> np.ndarray:
    return _apply(scorer, observations, scorer.network.top_boxes)


@torch.no_grad()
def _apply(score: Callable[[Inputs], Tensor], observations: Observations, top_boxes: int) -> np.ndarray:
    return torch.cat([score(batch).flatten() for batch in observed(observations, top_boxes)]).double().numpy()
