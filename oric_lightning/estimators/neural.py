"""Any `Network` as an estimator, trained with Lightning."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.modules import FeatureMapDataModule, WeakOutputDataModule, read_maps
from datamodules.observations import Observations
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.base import Estimator, History, TrainingFold
from oric_lightning.estimators.network import Network, Scorer, Spec
from oric_lightning.estimators.regressor import Loss, RewardRegressor
from oric_lightning.estimators.training import Schedule, train
from oric_lightning.runtime.packing import pack

# Images at a time outside training: their box-by-box overlaps then stay in the processor's cache.
CHUNK = 64


@dataclass
class NeuralEstimator(Estimator):
    network: partial[Network]  # a class and its arguments, which the checkpoint records
    loss: Loss = field(default_factory=Loss)
    schedule: Schedule = field(default_factory=Schedule)
    trainer: Mapping[str, Any] = field(default_factory=dict)
    scorer: Scorer = field(init=False, repr=False)

    def fit(self, fold: TrainingFold) -> History:
        torch.manual_seed(fold.seed)
        seen = fold.observations
        shapes = {tap: maps.shape[1:] for tap, maps in seen.maps.items()}
        network = self.network(Spec(len(seen.weak.classes), shapes))
        self.scorer = Scorer(network, self.loss.squashes)

        arguments = (
            box_inputs(network, seen.weak) | over_draws(self.targets, fold),
            fold.fit,
            fold.holdout,
            self.schedule.batch_size,
            fold.seed,
        )
        data = FeatureMapDataModule(seen, *arguments) if seen.maps else WeakOutputDataModule(*arguments)
        with torch.no_grad():
            network.adapt(data.in_order(data.fit_rows), torch.from_numpy(fold.class_counts).float())
        return train(self.module(), data, self.trainer)

    def targets(self, fold: TrainingFold) -> dict[str, Tensor]:
        """What each batch carries beside the inputs, one row an image."""
        return self.loss.targets(fold.rewards)

    def module(self) -> RewardRegressor:
        return RewardRegressor(self.scorer, self.loss, self.schedule)

    def score(self, observations: Observations) -> np.ndarray:
        return score_images(self.scorer, observations)


@torch.no_grad()
def score_images(scorer: Scorer, observations: Observations) -> np.ndarray:
    top_boxes = scorer.network.top_boxes
    boxes = packed(observations.weak, top_boxes)
    scores = [
        scorer({"boxes": boxes[rows], **read_maps(observations, rows)})
        for rows in torch.arange(len(observations)).split(CHUNK)
    ]
    return torch.cat(scores).double().numpy()


def over_draws(targets: Callable[[TrainingFold], dict[str, Tensor]], fold: TrainingFold) -> dict[str, Tensor]:
    """The fold's targets: under a teacher, their mean over the draws of the labels."""
    first, *others = map(targets, fold.draws or [fold])
    return {
        name: sum((other[name] for other in others), column) / (1 + len(others))
        if column.is_floating_point()
        else column
        for name, column in first.items()
    }


def packed(boxes: Boxes, size: int) -> Tensor:
    return torch.from_numpy(pack(boxes.xyxy, boxes.class_id, boxes.score, boxes.offsets.tolist(), size))


def box_inputs(network: Network, weak: Boxes) -> dict[str, Tensor]:
    if not network.top_boxes:
        return {}
    boxes = packed(weak, network.top_boxes)
    return {"boxes": boxes, "features": torch.cat([network.encode(chunk) for chunk in boxes.split(CHUNK)])}
