"""How long and how fast a network trains."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch.optim.lr_scheduler import MultiStepLR, OneCycleLR

from oric_lightning.runtime.errors import InputError

MakeOptimizer = Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer]


@dataclass(frozen=True)
class Schedule:
    """One-cycle AdamW; or, given `halve_at`, the authors' Adam with its rate halved at those epochs.

    Args:
        epochs: Passes over the training images, unless the Trainer has a limit of its own.
        batch_size: Images in a step, unless the DataModule has its own.
        learning_rate: The rate's peak.
        weight_decay: As in torch's optimisers.
        halve_at: The epochs at which the rate halves.
        keep: Whose weights `train` keeps: the "last" epoch's, or the "best" by the held-out images' loss.
    """

    epochs: int = 15
    batch_size: int = 64
    learning_rate: float = 0.01
    weight_decay: float = 0.05
    halve_at: Sequence[int] | None = None
    keep: str = "last"

    def __post_init__(self) -> None:
        if (
            self.epochs < 1
            or self.batch_size < 2
            or self.learning_rate <= 0
            or self.keep not in ("last", "best")
        ):
            raise InputError(
                "Expected at least 1 epoch, a batch of at least 2, a positive learning rate and "
                f"keep=last or best; got {self}."
            )


class ScheduledModule(LightningModule):
    """A LightningModule that follows a `Schedule`. An `optimizer` brings its own peak rate and decay."""

    saving_progress = False  # whether the checkpoint being saved serves only to resume

    def __init__(self, schedule: Schedule, optimizer: MakeOptimizer | None = None) -> None:
        super().__init__()
        self.schedule, self.make_optimizer = schedule, optimizer

    @property
    def learning_rate(self) -> float:
        """The schedule's, under the name by which Lightning's Tuner sets it."""
        return self.schedule.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.schedule = replace(self.schedule, learning_rate=float(rate))

    @property
    def trainer(self) -> Trainer:
        return super().trainer

    @trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        # By the first hook, Lightning has already turned "no limit given" into a thousand epochs.
        if trainer is not None and trainer.max_epochs is None and trainer.max_steps == -1:
            trainer.fit_loop.max_epochs = self.schedule.epochs
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        schedule, parameters = self.schedule, [p for p in self.parameters() if p.requires_grad]
        if self.make_optimizer:
            optimizer = self.make_optimizer(parameters)
        else:
            adam = torch.optim.AdamW if schedule.halve_at is None else torch.optim.Adam
            # Under mixed precision, Lightning cannot clip the gradients of a fused optimiser.
            fused = not self.trainer.gradient_clip_val
            optimizer = adam(
                parameters, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=fused
            )
        if schedule.halve_at is not None:
            halving = MultiStepLR(optimizer, schedule.halve_at, 0.5)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": halving, "interval": "epoch"}}
        steps = self.trainer.estimated_stepping_batches
        if not 0 <= steps < float("inf"):  # no end is set, so there is no cycle to complete
            return optimizer
        peaks = [group["lr"] for group in optimizer.param_groups]
        has_momentum = "betas" in optimizer.defaults or bool(optimizer.defaults.get("momentum"))
        cycle = _OneCycle(optimizer, peaks, max(int(steps), 10), pct_start=0.2, cycle_momentum=has_momentum)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}


class _OneCycle(OneCycleLR):
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Only the position: a fit that resumes with more epochs needs its own, longer cycle."""
        self.last_epoch = state_dict["last_epoch"]
