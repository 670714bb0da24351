"""`oric train`: cross-validate an estimator, fit the final model and write the run's files."""

from __future__ import annotations

import time
from collections.abc import Sequence

from omegaconf import DictConfig

from oric_lightning.cli.config import build, build_method, build_pair, plain, run_dir, run_task, taps_of


def main(arguments: Sequence[str]) -> None:
    run_task(train, arguments)


def train(config: DictConfig) -> None:
    start = time.perf_counter()
    tracker = build(config.logger)
    pair, maps = build_pair(config, taps_of(config))
    loading = time.perf_counter() - start

    # Imported late, so that a wrong path or setting is reported before torch loads.
    from oric_lightning.experiment.run import run_experiment
    from oric_lightning.experiment.run_files import write_run_files
    from oric_lightning.experiment.run_record import record_run
    from oric_lightning.experiment.summary import summarise

    run = run_experiment(pair, build_method(config), build(config.protocol), maps)
    run.seconds["loading"] = round(loading, 3)
    write_run_files(run, plain(config), run_dir())
    print(f"\n{summarise(run)}\nRun files: {run_dir()}")
    if logged := tracker.log(record_run(run, run_dir(), tracker.images), plain(config), run_dir()):
        print(logged)
