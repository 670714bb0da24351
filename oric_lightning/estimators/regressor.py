"""The loss, and the LightningModule that trains a network to predict the reward."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric, PearsonCorrCoef

from oric_lightning.estimators.network import Inputs, Scorer
from oric_lightning.estimators.training import Schedule, ScheduledModule
from oric_lightning.rewards import moric
from oric_lightning.runtime.errors import InputError


@dataclass(frozen=True)
class Loss:
    """Squared error on the reward's `rank` (MORIC, Eq. 6) or on the `reward` itself."""

    target: str = "rank"
    weighted: bool = True  # Eq. 7: each image counts as much as its rank
    sigmoid: bool = True  # whether a predicted rank goes through a sigmoid

    def __post_init__(self) -> None:
        if self.target not in ("rank", "reward"):
            raise InputError(f"estimator.loss.target: expected rank or reward, got {self.target!r}.")

    @property
    def squashes(self) -> bool:
        return self.sigmoid and self.target == "rank"

    def targets(self, rewards: np.ndarray) -> dict[str, Tensor]:
        rank = moric(rewards)
        columns = {
            "rank": rank,
            "target": rank if self.target == "rank" else rewards,
            "weight": rank if self.weighted else np.ones_like(rank),
        }
        return {name: torch.tensor(column, dtype=torch.float32) for name, column in columns.items()}

    def __call__(self, scores: Tensor, batch: Inputs) -> Tensor:
        return (batch["weight"] * (scores - batch["target"]).square()).mean()


class RewardRegressor(ScheduledModule):
    def __init__(self, scorer: Scorer, loss: Loss, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.scorer, self.loss = scorer, loss
        self.fit_losses: list[Tensor] = []
        self.holdout_loss = MeanMetric()
        self.holdout_correlation = PearsonCorrCoef()

    def forward(self, inputs: Inputs) -> Tensor:
        return self.scorer(inputs)

    def training_loss(self, batch: Inputs) -> Tensor:
        return self.loss(self(batch), batch)

    def training_step(self, batch: Inputs) -> Tensor:
        loss = self.training_loss(batch)
        # Logged once an epoch: `self.log` on every step would cost as much as the step.
        self.fit_losses.append(loss.detach())
        return loss

    def validation_step(self, batch: Inputs) -> None:
        scores = self(batch).float()
        self.holdout_loss.update(self.loss(scores, batch), len(scores))
        self.holdout_correlation.update(scores, batch["rank"])

    def on_validation_epoch_end(self) -> None:
        with warnings.catch_warnings(action="ignore"):  # constant scores have no correlation
            correlation = self.holdout_correlation.compute().nan_to_num()
        metrics = {
            "fit/loss": torch.stack(self.fit_losses).mean(),
            "holdout/loss": self.holdout_loss.compute(),
            "holdout/correlation": correlation,
        }
        self.log_dict(metrics, sync_dist=True)
        self.fit_losses.clear()
        self.holdout_loss.reset()
        self.holdout_correlation.reset()
