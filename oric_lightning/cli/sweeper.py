"""The sweeper behind `oric train -m`: it composes each trial's config, and hands it to a launcher."""

from __future__ import annotations

import io
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from datamodules.cache import digest
from oric_lightning.cli.building import build_pair, taps_of
from oric_lightning.cli.config import refuse_missing, run_dir, run_task
from oric_lightning.cli.launchers import Task, choose_launcher
from oric_lightning.cli.multirun import Request, quoted
from oric_lightning.cli.overrides import GROUPS, explain, refuse_unread, refuse_wrong_types
from oric_lightning.experiment.origin import Origin
from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.ledger import Trial
from oric_lightning.sweeps.space import Settings
from oric_lightning.sweeps.sweep import Sweep, attempt

OFFLINE_RUNS = "*/wandb/offline-run-*"
# No result depends on these, so a sweep may resume with other values.
_INCIDENTAL = ("hydra", "run_dir", "cache_dir", "detector_workers", "logger")


def run_sweep(task: Task, arguments: Sequence[str]) -> None:
    request = Request.of(arguments)
    overrides = request.overrides
    if request.other_flags or any(word.startswith("hydra/sweeper=") for word in overrides):
        run_task(
            task,
            ["--multirun"] * (not request.other_flags) + overrides + request.flags + [*request.other_flags],
        )
        return
    if request.config_dir:
        overrides.append(f"hydra.searchpath=[{quoted(f'file://{Path(request.config_dir).resolve()}')}]")
    try:
        with initialize_config_dir(str(GROUPS), "train", version_base="1.3"):
            Sweeper(task, request, overrides).sweep()
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(explain(error)) from error


class Sweeper:
    """Takes the place of Hydra's own, which stops at the first failure and cannot resume or rank."""

    def __init__(self, task: Task, request: Request, overrides: Sequence[str]) -> None:
        self.request, self.loader = request, GlobalHydra.instance().config_loader()
        internal = ["hydra.mode=MULTIRUN", "hydra.hydra_logging.root.level=WARNING"]
        self.config = self.loader.load_configuration("train", [*internal, *overrides], RunMode.MULTIRUN)
        hydra = self.config.hydra
        axes = [f"{key}={values}" for key, values in (hydra.sweeper.params or {}).items()]
        parser = OverridesParser.create(config_loader=self.loader)
        self.plan = request.plan(parser.parse_overrides([*axes, *hydra.overrides.task]))
        self.folder = Path(hydra.sweep.dir)
        self.launcher = choose_launcher(self.config, self.loader, partial(_attempt, task))
        self.types_checked = False

    def sweep(self) -> None:
        resume = self.plan.resuming_command(self.folder)
        try:
            with Sweep.opened(self.folder, self.plan.space, self) as sweep:
                done = sum(trial.figures() is not None for trial in sweep.trials)
                print(f"{sweep.total} trials" + f", {done} done already" * bool(done), end=". ")
                if self.plan.searches:
                    print("They compare routing alone, and leave out the images that will test the winner.")
                print(f"If interrupted, resume with:\n  {resume}", flush=True)
                with self.launcher.running():
                    sweep.run(self.request.batch or self.launcher.batch)
                print(f"\n{sweep.conclude(self.plan.retraining_command)}Sweep files: {self.folder}")
        except KeyboardInterrupt:
            print(f"\nTo resume the sweep:\n  {resume}", file=sys.stderr)
            raise
        if any(self.folder.glob(OFFLINE_RUNS)):
            runs = f"{shlex.quote(str(self.folder))}/{OFFLINE_RUNS}"
            print(f"W&B: logged offline. To upload: wandb sync {runs}")

    def fingerprint(self, settings: Settings) -> str:
        compose, overrides = (
            partial(self.loader.load_sweep_config, self.config),
            self.plan.overrides(settings),
        )
        config = compose(overrides)
        if not self.types_checked:  # one trial stands for all
            refuse_wrong_types(config, overrides, compose)
            refuse_unread(config, overrides)
            self.types_checked = True
        return _fingerprint(config)

    def origin(self, settings: Settings) -> Origin:
        config = self.loader.load_sweep_config(self.config, self.plan.overrides(settings))
        return Origin.of(build_pair(config, taps_of(config), notes_to=io.StringIO())[0])

    def launch(self, trials: Sequence[Trial]) -> None:
        size = self.config.hydra.sweeper.max_batch_size or len(trials)
        for start in range(0, len(trials), size):
            self.launcher.launch({trial: self._job(trial) for trial in trials[start : start + size]})

    def _job(self, trial: Trial) -> list[str]:
        defaults = [] if self.config.logger.group else [f"logger.group={quoted(self.folder.resolve().name)}"]
        if self.launcher.fills_cores and not self.config.protocol.workers:
            defaults.append("protocol.workers=1")
        return [*defaults, *self.plan.overrides(trial.settings), f"hydra.sweep.subdir={trial.number}"]


def _fingerprint(config: DictConfig) -> str:
    values: Any = OmegaConf.to_container(config)
    del values["protocol"]["workers"]
    return digest({key: value for key, value in values.items() if key not in _INCIDENTAL})


def _attempt(task: Task, config: DictConfig) -> None:
    def train(trial: Trial) -> None:
        try:
            refuse_missing(config)
            # Hydra reads the YAML files again for each trial.
            if _fingerprint(config) != trial.fingerprint:
                raise InputError("A file of settings changed during the sweep. Undo that, and resume.")
            task(config)
        except OmegaConfBaseException as error:
            raise InputError(str(error)) from error

    attempt(run_dir(), train)
