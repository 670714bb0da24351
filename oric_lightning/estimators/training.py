"""One call of Lightning's Trainer, which can be interrupted and goes on where it was."""

from __future__ import annotations

import io
import logging
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint, ModelSummary, ProgressBar
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from oric_lightning.estimators.distributed import local_strategy
from oric_lightning.estimators.schedule import Schedule, ScheduledModule
from oric_lightning.output_folder import write_whole
from oric_lightning.runtime.errors import InputError

__all__ = ["Schedule", "ScheduledModule", "train"]


def train(
    module: LightningModule,
    data: LightningDataModule,
    options: Mapping[str, Any],
    progress: Path | None = None,
) -> None:
    """Fit the module, and leave it on the CPU in eval mode.

    `options` go to the Trainer, which shows and writes only what they ask for. Each epoch is saved in the
    folder `progress`, and a fit that finds one there goes on from it.
    """
    schedule = module.schedule if isinstance(module, ScheduledModule) else Schedule()
    callbacks = list(options.get("callbacks", ()))
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        silence_lightning()
        scratch = progress or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        scratch.mkdir(parents=True, exist_ok=True)
        best, last = scratch / "best.ckpt", scratch / "last.ckpt"
        if schedule.keep == "best":
            callbacks.append(_Best(scratch, "best", "holdout/loss", enable_version_counter=False))
        if progress:
            callbacks.append(_Progress(last))
        defaults = {
            "accelerator": "cpu",
            "devices": 1,
            "max_epochs": None if "max_steps" in options else schedule.epochs,
            "logger": False,
            "enable_progress_bar": any(isinstance(one, ProgressBar) for one in callbacks),
            "enable_model_summary": any(isinstance(one, ModelSummary) for one in callbacks),
            "enable_autolog_hparams": False,
            "num_sanity_val_steps": 0,
            # Inside a Slurm job, Lightning would otherwise take the job's tasks for this fit's processes.
            "plugins": [LightningEnvironment(), _WholeFiles()],
        }
        checkpoints = any(isinstance(one, Checkpoint) for one in callbacks)
        trainer = _trainer(
            defaults | dict(options) | {"callbacks": callbacks, "enable_checkpointing": checkpoints}, scratch
        )
        try:
            trainer.fit(module, datamodule=data, ckpt_path=last if last.exists() else None)
        except MisconfigurationException as error:
            raise InputError(f"trainer: {error}") from error
        except SystemExit as error:
            if error.code == 1 and isinstance(error.__context__, KeyboardInterrupt):
                raise error.__context__ from None  # Lightning made an exit of it
            raise
        if best.exists():
            checkpoint = torch.load(best, map_location="cpu", weights_only=True)
            module.on_load_checkpoint(checkpoint)
            module.load_state_dict(checkpoint["state_dict"])
    module.cpu().float().eval()
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise InputError(f"Training diverged at a learning rate of {schedule.learning_rate}. Lower it.")


def _trainer(arguments: dict[str, Any], scratch: Path) -> Trainer:
    strategy = arguments.pop("strategy", None)
    try:
        trainer = Trainer(**arguments)
        ddp = local_strategy(strategy, scratch)
        return trainer if trainer.num_devices == 1 else Trainer(**arguments, strategy=ddp)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {error}") from error


def silence_lightning() -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.simplefilter("ignore", PossibleUserWarning)
    # Lightning's own use of torch; a module that validates nothing; a folder that a resumed fit finds in use.
    warnings.filterwarnings("ignore", ".*(LeafSpec|have no `validation_step`|exists and is not empty)")


class _Best(ModelCheckpoint):
    """A class of its own, so that its state stands apart from that of the user's ModelCheckpoint."""


class _Progress(Checkpoint):
    """Saves each epoch, with the random state that makes a resumed fit equal to an unbroken one."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.random_state: torch.Tensor | None = None

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.should_stop:
            module.saving_progress = True
            trainer.save_checkpoint(self.file, weights_only=False)
            module.saving_progress = False

    def state_dict(self) -> dict[str, Any]:
        return {"random": torch.get_rng_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.random_state = state_dict["random"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.random_state is not None and trainer.is_global_zero:
            torch.set_rng_state(self.random_state.cpu())


class _WholeFiles(TorchCheckpointIO):
    """Lightning drafts in the system's temporary folder, and its copy from there can be cut short."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        torch.save(checkpoint, content := io.BytesIO())
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_whole(Path(path), content.getvalue())
