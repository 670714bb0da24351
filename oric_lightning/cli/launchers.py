"""Hydra's launchers, with what a sweep needs of each: a dead worker costs one trial, and none outlives it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import hydra
import joblib
import psutil
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, ListConfig, OmegaConf

from oric_lightning.cli.ray_cluster import ray_cluster
from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.ledger import Trial

Task = Callable[[DictConfig], object]
Jobs = Mapping[Trial, Sequence[str]]  # each trial's overrides

CLUSTER_BATCH = 4


class Launcher:
    """Hydra's default, which runs one trial at a time in this process."""

    batch = 1  # trials that Optuna proposes at once
    fills_cores = False  # if so, a trial trains its folds one after another

    def __init__(self, config: DictConfig, loader: ConfigLoader, task: Task) -> None:
        self.config, self.loader, self.task = config, loader, task
        self.options = config.hydra.launcher

    @contextmanager
    def running(self) -> Iterator[None]:
        yield

    def launch(self, jobs: Jobs) -> None:
        """Returns when every trial has ended."""
        try:
            self._submit(jobs)
        except Exception as error:
            # A worker that dies takes its batch with it. One at a time, it takes only its own trial.
            for trial in jobs:
                if trial.has_ended:
                    continue
                if len(jobs) > 1:
                    self.launch({trial: jobs[trial]})
                else:
                    trial.fail(error)

    def _submit(self, jobs: Jobs) -> None:
        callbacks: Any = _JobCallbacks(self.config)
        context = HydraContext(self.loader, callbacks)
        plugin = Plugins.instance().instantiate_launcher(context, self.task, self.config)
        plugin.launch(list(jobs.values()), next(iter(jobs)).number)

    def _gpus(self, jobs: Jobs) -> int:
        """The most that any of the trials needs."""
        return max(_gpus(self.loader.load_sweep_config(self.config, list(job))) for job in jobs.values())


class Joblib(Launcher):
    fills_cores = True

    def __init__(self, config: DictConfig, loader: ConfigLoader, task: Task) -> None:
        super().__init__(config, loader, task)
        self.batch = joblib.effective_n_jobs(self.options.n_jobs)


class Ray(Launcher):
    batch, fills_cores = CLUSTER_BATCH, True

    @contextmanager
    def running(self) -> Iterator[None]:
        with _ending_children(), ray_cluster(self.options.ray.init):
            yield

    def _submit(self, jobs: Jobs) -> None:
        if "num_gpus" not in self.options.ray.remote and (gpus := self._gpus(jobs)):
            OmegaConf.update(self.options, "ray.remote.num_gpus", gpus, force_add=True)
        super()._submit(jobs)


class Submitit(Launcher):
    """Slurm, or its stand-in on this machine. Jobs do not share a fate, so none is submitted twice."""

    batch = CLUSTER_BATCH

    @contextmanager
    def running(self) -> Iterator[None]:
        with _ending_children():  # a local job ignores SIGTERM, and is meant to outlive its parent
            yield

    def launch(self, jobs: Jobs) -> None:
        import submitit

        asked = [self.options.get(key) for key in ("gpus_per_node", "gpus_per_task", "gres")]
        if asked == [None] * 3 and (gpus := self._gpus(jobs)):
            self.options.gpus_per_node = gpus
            print(f"Each job asks for {gpus} GPU{'s' * (gpus > 1)} (hydra.launcher.gpus_per_node).")

        # Hydra's launcher would stop at the first dead job, and keep the others' handles to itself.
        submitted, map_array = [], submitit.AutoExecutor.map_array

        def submit_only(*arguments: Any) -> list[Any]:
            submitted.extend(map_array(*arguments))
            return []

        try:
            with patch.object(submitit.AutoExecutor, "map_array", submit_only):
                self._submit(jobs)
        except RuntimeError as error:
            raise InputError(f"The trials could not be submitted. {error}") from error
        try:
            for trial, job in zip(jobs, submitted, strict=True):
                job.wait()
                if not trial.has_ended:
                    trial.fail(InputError(f"Job {job.job_id} died ({job.state}). See {job.paths.stderr}"))
        except BaseException:
            for job in submitted:
                job.cancel(check=False)
            raise


def choose_launcher(config: DictConfig, loader: ConfigLoader, task: Task) -> Launcher:
    known = {
        "JoblibLauncher": Joblib,
        "RayLauncher": Ray,
        "SlurmLauncher": Submitit,
        "LocalLauncher": Submitit,
    }
    return known.get(config.hydra.launcher._target_.rpartition(".")[2], Launcher)(config, loader, task)


def _gpus(config: DictConfig) -> int:
    if config.trainer.get("accelerator") not in ("gpu", "cuda"):
        return int(any(str(config[role].get("device")).startswith("cuda") for role in ("weak", "strong")))
    devices = config.trainer.get("devices")
    if isinstance(devices, ListConfig):
        return len(devices)
    return devices if isinstance(devices, int) and devices > 0 else 1  # -1 takes all that its job is given


class _JobCallbacks:
    """`hydra.callbacks`, as a launcher calls them."""

    def __init__(self, config: DictConfig) -> None:
        self.callbacks = [hydra.utils.instantiate(node) for node in config.hydra.callbacks.values()]

    def on_job_start(self, **arguments: Any) -> None:
        for callback in self.callbacks:
            callback.on_job_start(**arguments)

    def on_job_end(self, **arguments: Any) -> None:
        for callback in reversed(self.callbacks):
            callback.on_job_end(**arguments)


@contextmanager
def _ending_children() -> Iterator[None]:
    """If the block is left early, kill the processes that it started."""
    earlier = set(psutil.Process().children(recursive=True))
    try:
        yield
    except BaseException:
        for process in set(psutil.Process().children(recursive=True)) - earlier:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        raise
