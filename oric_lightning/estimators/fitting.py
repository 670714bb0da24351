"""Where a fit runs and who watches it: the Trainer's arguments, callbacks and loggers."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint, ModelSummary, ProgressBar
from pytorch_lightning.loggers import Logger

from datamodules.offload import FoldDataModule
from oric_lightning.estimators.training import train
from oric_lightning.runtime.errors import InputError

# They show or save a model, and change nothing in it.
ONLOOKERS = (Checkpoint, ModelSummary, ProgressBar)
_LAST_RUN = "_around_last_run"


@dataclass(frozen=True, eq=False)
class Fitting:
    trainer: Mapping[str, Any] = field(default_factory=dict)  # all but the next two
    callbacks: Sequence[Callback] = ()
    loggers: Sequence[Logger] = ()
    data: FoldDataModule = field(default_factory=FoldDataModule)  # each fold is served by a copy of it
    progress: Path | None = None  # a folder for what lets an interrupted fit go on

    @classmethod
    def of(
        cls,
        trainer: Mapping[str, Any],
        callbacks: Sequence[Callback] = (),
        data: FoldDataModule | None = None,
    ) -> Fitting:
        """The `trainer` may list more callbacks. A run starts its loggers itself, and adds them later."""
        options = {key: value for key, value in trainer.items() if key != "logger"}
        more = options.pop("callbacks", None) or []
        callbacks = [*callbacks, *(more if isinstance(more, list | tuple) else [more])]
        if others := [one for one in callbacks if not isinstance(one, Callback)]:
            raise InputError(
                f"callbacks: expected Lightning callbacks, got {others[0]!r}. "
                "On the command line, write each as {_target_:MODULE.CLASS}."
            )
        if options.pop("enable_checkpointing", False) and not any(
            isinstance(one, Checkpoint) for one in callbacks
        ):
            callbacks.append(ModelCheckpoint())
        return cls(options, callbacks, data=data or FoldDataModule())

    def part(self, name: str) -> Fitting:
        """For a fit beside the main one: it logs under `name`, and gets its own copies of the callbacks."""
        shown = ("enable_progress_bar", "enable_model_summary")
        return replace(
            self,
            trainer={key: value for key, value in self.trainer.items() if key not in shown},
            callbacks=deepcopy([one for one in self.callbacks if not isinstance(one, ONLOOKERS)]),
            loggers=[_Prefixed(self.loggers, name)] if self.loggers else [],
            progress=self.progress and self.progress / name,
        )

    @property
    def spawns(self) -> bool:
        """Whether a fit may run in other processes, with copies of the loggers."""
        return self.trainer.get("devices", 1) != 1

    @contextmanager
    def callbacks_as_new(self) -> Iterator[None]:
        """Take back what an earlier run set on the callbacks, such as a loss on the folds' test images."""
        states = [vars(one) for one in self.callbacks if not isinstance(one, ONLOOKERS)]
        for state in states:
            before, after = state.pop(_LAST_RUN, ({}, {}))
            for name in [name for name, value in after.items() if state.get(name) is value]:
                del state[name]
            state.update(before | state)
        befores = list(map(dict, states))
        try:
            yield
        finally:
            for state, before in zip(states, befores, strict=True):
                state[_LAST_RUN] = before, dict(state)

    def fit(self, module: LightningModule, data: FoldDataModule) -> None:
        options = {**self.trainer, "callbacks": self.callbacks, "logger": list(self.loggers) or False}
        train(module, data, options, self.progress)


class MetricsOnly(Logger):
    """A logger that passes figures on, and keeps nothing."""

    name, version = "", ""

    def log_hyperparams(self, params: dict[str, Any] | Namespace, *args: Any, **kwargs: Any) -> None:
        pass


def prefixed(metrics: Mapping[str, float], name: str) -> dict[str, float]:
    return {key if key == "epoch" else f"{name}/{key}": value for key, value in metrics.items()}


class _Prefixed(MetricsOnly):
    def __init__(self, loggers: Sequence[Logger], prefix: str) -> None:
        self.loggers, self.prefix = loggers, prefix

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for logger in self.loggers:
            logger.log_metrics(prefixed(metrics, self.prefix), step)
