"""The sweeper behind `oric train -m`: it hands trials to any of Hydra's launchers, and ranks them."""

from __future__ import annotations

import shlex
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from hydra import initialize_config_module
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from datamodules.cache import digest, locked
from oric_lightning.cli.config import refuse_missing, run_dir, run_task
from oric_lightning.cli.multirun import Request, quoted
from oric_lightning.cli.overrides import explain, refuse_wrong_types
from oric_lightning.cli.ray_cluster import ray_cluster
from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.leaderboard import Leaderboard, headline
from oric_lightning.sweeps.ledger import (
    ERROR_FILE,
    Ledger,
    Trial,
    read_area,
    read_error,
    read_figures,
)
from oric_lightning.sweeps.space import Settings

Task = Callable[[DictConfig], object]

OFFLINE_RUNS = "*/wandb/offline-run-*"
CLUSTER_BATCH = 4  # trials that Optuna proposes at once for Ray or Slurm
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
        with initialize_config_module("conf", "train", version_base="1.3"):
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
        self.engine = hydra.launcher._target_.rpartition(".")[2]
        context = HydraContext(self.loader, Callbacks(self.config))
        self.launcher = Plugins.instance().instantiate_launcher(context, partial(_attempt, task), self.config)

    def sweep(self) -> None:
        cluster = ray_cluster(self.config.hydra.launcher.ray.init) if self.engine == "RayLauncher" else None
        try:
            with locked(self.folder / "trials"), cluster or nullcontext():
                self.ledger = Ledger(self.folder)
                self._conclude(self._grid() if self.plan.space.method == "grid" else self._search())
        except KeyboardInterrupt:
            print(f"\nInterrupted. To resume:\n  {self.plan.resuming_command(self.folder)}", file=sys.stderr)
            sys.exit(130)

    def _grid(self) -> list[Trial]:
        known = {digest(trial.settings): trial for trial in self.ledger.trials}
        self._check(self.ledger.trials)
        trials = [known.get(digest(settings)) or self._add(settings) for settings in self.plan.space.grid()]
        self._announce(trials, len(trials))
        self._run(trials)
        return trials

    def _search(self) -> list[Trial]:
        trials, total = self.ledger.trials, self.plan.space.trials or 0
        self._check(trials)
        self._announce(trials, total)
        self._run(trials)
        while len(trials) < total:
            past = [(trial.settings, read_area(trial.folder)) for trial in trials]
            proposed = self.plan.space.propose(past, min(self._batch(), total - len(trials)))
            self._run([self._add(settings) for settings in proposed])
        return trials

    def _batch(self) -> int:
        import joblib

        if self.engine == "JoblibLauncher":
            return self.request.batch or joblib.effective_n_jobs(self.config.hydra.launcher.n_jobs)
        return self.request.batch or (1 if self.engine == "BasicLauncher" else CLUSTER_BATCH)

    def _add(self, settings: Settings) -> Trial:
        if not self.ledger.trials:
            overrides = self.plan.overrides(settings)
            compose = partial(self.loader.load_sweep_config, self.config)
            refuse_wrong_types(compose(overrides), overrides, compose)
        return self.ledger.add(settings, self._fingerprint(settings))

    def _check(self, trials: Sequence[Trial]) -> None:
        if any(trial.fingerprint != self._fingerprint(trial.settings) for trial in trials):
            raise InputError(
                f"{self.folder} holds a sweep with other settings. Resume it as it was, or change run_dir."
            )

    def _fingerprint(self, settings: Settings) -> str:
        return _fingerprint(self.loader.load_sweep_config(self.config, self.plan.overrides(settings)))

    def _announce(self, trials: Sequence[Trial], total: int) -> None:
        done = sum(read_figures(trial.folder) is not None for trial in trials)
        print(f"{total} trials" + f", {done} done already" * bool(done), end=". ")
        if self.plan.searches:
            print("They compare routing alone, and leave out the images that will test the winner.")
        print(f"If interrupted, resume with:\n  {self.plan.resuming_command(self.folder)}", flush=True)

    def _run(self, trials: Sequence[Trial]) -> None:
        self.ledger.save()
        waiting = [trial for trial in trials if read_figures(trial.folder) is None]
        size = self.config.hydra.sweeper.max_batch_size or len(waiting) or 1
        for start in range(0, len(waiting), size):
            self._launch(waiting[start : start + size])

    def _launch(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            (trial.folder / ERROR_FILE).unlink(missing_ok=True)
        try:
            self.launcher.launch([self._job(trial) for trial in trials], int(trials[0].folder.name))
        except Exception as error:
            # A worker that dies takes the launcher's batch with it. One at a time, it takes only its trial.
            unfinished = [
                trial
                for trial in trials
                if read_figures(trial.folder) is None and read_error(trial.folder) is None
            ]
            for trial in unfinished:
                if len(trials) > 1:
                    self._launch([trial])
                else:
                    _write_error(trial.folder, error)

    def _job(self, trial: Trial) -> list[str]:
        defaults = [] if self.config.logger.group else [f"logger.group={quoted(self.folder.resolve().name)}"]
        if self.engine in ("JoblibLauncher", "RayLauncher") and not self.config.protocol.workers:
            defaults.append("protocol.workers=1")  # these launchers fill the cores themselves
        return [*defaults, *self.plan.overrides(trial.settings), f"hydra.sweep.subdir={trial.folder.name}"]

    def _conclude(self, trials: Sequence[Trial]) -> None:
        board = Leaderboard(trials)
        if not board.entries:
            raise InputError(f"No trial finished.\n{board}")
        board.write(self.folder / "leaderboard.csv")
        lines = ["Gain from routing alone, cross-validated; `area` is its mean over all ratios.", str(board)]
        if board.winner:
            command = self.plan.retraining_command(board.winner.settings)
            lines += ["", headline(board.winner), "To retrain it on all the images:", f"  {command}"]
        (self.folder / "leaderboard.txt").write_text("\n".join([*lines, ""]), "utf-8")
        print("", *lines, f"Sweep files: {self.folder}", sep="\n")
        if any(self.folder.glob(OFFLINE_RUNS)):
            print(
                f"W&B: logged offline. To upload: wandb sync {shlex.quote(str(self.folder))}/{OFFLINE_RUNS}"
            )


def _fingerprint(config: DictConfig) -> str:
    values: Any = OmegaConf.to_container(config)
    del values["protocol"]["workers"]
    return digest({key: value for key, value in values.items() if key not in _INCIDENTAL})


def _attempt(task: Task, config: DictConfig) -> None:
    """Run one trial, wherever the launcher puts it. A failure stays in the trial's folder."""
    folder, start = run_dir(), time.perf_counter()
    # A cluster may still be running this trial for an earlier launch.
    with locked(folder / "trial"):
        if read_figures(folder):
            return
        try:
            with (folder / "output.txt").open("w", encoding="utf-8") as output, redirect_stdout(output):
                refuse_missing(config)
                # Hydra reads the YAML files again for each trial.
                if _fingerprint(config) != Ledger(folder.parent).trials[int(folder.name)].fingerprint:
                    raise InputError("A file of settings changed during the sweep. Undo that, and resume.")
                task(config)
            area = read_area(folder)
            outcome = "done" if area is None else f"area {area:.1f}"
        except Exception as error:
            _write_error(folder, error)
            outcome = f"failed; see {folder / ERROR_FILE}"
    print(f"Trial {folder.name} ({time.perf_counter() - start:.0f} s): {outcome}", flush=True)


def _write_error(folder: Path, error: Exception) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(error, InputError | OmegaConfBaseException):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"
    (folder / ERROR_FILE).write_text(text, "utf-8")
