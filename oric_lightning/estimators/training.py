"""How a network is optimised, and one quiet call of Lightning's Trainer."""

from __future__ import annotations

import json
import logging
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from oric_lightning.estimators.base import History
from oric_lightning.estimators.distributed import LocalDDP
from oric_lightning.runtime.errors import InputError


@dataclass(frozen=True)
class Schedule:
    """One-cycle AdamW; or, given `halve_at`, the authors' Adam with its rate halved at those epochs."""

    epochs: int = 15
    batch_size: int = 64
    learning_rate: float = 0.01
    weight_decay: float = 0.05
    halve_at: Sequence[int] | None = None
    keep: str = "last"  # or "best": the epoch with the lowest loss on the held-out images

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

    def optimise(self, parameters: Iterable[torch.nn.Parameter], steps: int) -> OptimizerLRSchedulerConfig:
        adam = torch.optim.AdamW if self.halve_at is None else torch.optim.Adam
        optimizer = adam(parameters, self.learning_rate, weight_decay=self.weight_decay, fused=True)
        if self.halve_at is not None:
            halving = torch.optim.lr_scheduler.MultiStepLR(optimizer, self.halve_at, 0.5)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": halving, "interval": "epoch"}}
        cycle = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.learning_rate, max(steps, 10), pct_start=0.2
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}


class ScheduledModule(LightningModule):
    """A LightningModule that follows a `Schedule`."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self.schedule = schedule

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return self.schedule.optimise(self.parameters(), int(self.trainer.estimated_stepping_batches))


def train(module: ScheduledModule, data: LightningDataModule, options: Mapping[str, Any]) -> History:
    """Fit the module, and leave it on the CPU in eval mode. `options` go to the Trainer."""
    recorder = _Recorder(keep_best=module.schedule.keep == "best")
    # The run logs to W&B and writes one checkpoint itself, once for all the folds.
    defaults: dict[str, Any] = {
        "accelerator": "cpu",
        "devices": 1,
        "max_epochs": module.schedule.epochs,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
        # Inside a Slurm job, Lightning would otherwise take the job's tasks for this fit's processes.
        "plugins": LightningEnvironment(),
    }
    arguments = defaults | dict(options) | {"callbacks": recorder}
    with warnings.catch_warnings():
        _silence_lightning()
        trainer = _trainer(arguments)
        if trainer.num_devices == 1:
            trainer.fit(module, datamodule=data)
        else:
            with tempfile.TemporaryDirectory() as folder:
                recorder.file = Path(folder, "history.json")
                _trainer(arguments | {"strategy": LocalDDP(Path(folder))}).fit(module, datamodule=data)
                recorder.history = json.loads(recorder.file.read_bytes())
    module.cpu().eval()
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise InputError(
            f"Training diverged at a learning rate of {module.schedule.learning_rate}. Lower it."
        )
    return recorder.history


def _trainer(arguments: Mapping[str, Any]) -> Trainer:
    if arguments.get("strategy") not in (None, "auto") and not isinstance(arguments["strategy"], LocalDDP):
        raise InputError("trainer.strategy cannot be set: more than one of trainer.devices selects DDP.")
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {error}") from error


def _silence_lightning() -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.simplefilter("ignore", PossibleUserWarning)
    # One is Lightning's own use of torch; the other, a module that validates nothing.
    warnings.filterwarnings("ignore", ".*(LeafSpec|have no `validation_step`)")


class _Recorder(Callback):
    """Keeps each epoch's metrics, and on request ends with the best epoch's weights."""

    def __init__(self, keep_best: bool) -> None:
        self.keep_best = keep_best
        self.history: History = []
        self.best: dict[str, torch.Tensor] = {}
        self.file: Path | None = None  # under DDP, how the history gets back from the first process

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        _silence_lightning()  # again, for a spawned process

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if self.keep_best and all(metrics["holdout/loss"] < past["holdout/loss"] for past in self.history):
            self.best = deepcopy(module.state_dict())
        self.history.append(metrics)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.best:
            module.load_state_dict(self.best)
        if self.file and trainer.is_global_zero:
            self.file.write_text(json.dumps(self.history), "utf-8")
