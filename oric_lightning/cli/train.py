"""`oric train`: cross-validate an estimator, fit the final model and write the run's files."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from oric_lightning.cli.config import build, build_method, build_pair, plain, run_dir, run_task, taps_of
from oric_lightning.cli.multirun import asks_for_sweep

if TYPE_CHECKING:
    from oric_lightning.experiment.run import Run
    from oric_lightning.experiment.tracking import Tracker


def main(arguments: Sequence[str]) -> None:
    if asks_for_sweep(arguments):
        from oric_lightning.cli.sweeper import run_sweep

        run_sweep(train, arguments)
    else:
        run_task(train, arguments)


def train(config: DictConfig) -> None:
    start = time.perf_counter()
    tracker = build(config.logger)
    pair, maps = build_pair(config, taps_of(config))
    loading = time.perf_counter() - start

    # Imported late, so that a wrong path or setting is reported before torch loads.
    from oric_lightning.experiment.report.page import write_report
    from oric_lightning.experiment.run import run_experiment
    from oric_lightning.experiment.run_files import write_run_files
    from oric_lightning.experiment.summary import summarise
    from oric_lightning.sweeps.trial import run_trial

    method, protocol = build_method(config), build(config.protocol)
    if config.reserve:
        run = run_trial(pair, method, protocol, maps, config.reserve, Path(str(config.cache_dir)))
    else:
        run = run_experiment(pair, method, protocol, maps)
    run.seconds["loading"] = round(loading, 3)
    write_run_files(run, plain(config), run_dir())
    if not config.reserve:  # a trial is read through the leaderboard
        write_report(run, plain(config), run_dir() / "report.html")
    print(f"\n{summarise(run)}\nRun files: {run_dir()}")
    if tracker.effective_mode != "disabled":
        _log(run, tracker, plain(config), run_dir())


def _log(run: Run, tracker: Tracker, settings: dict[str, Any], folder: Path) -> None:
    """The run's files are written by now, and nothing that fails here fails the run."""
    from oric_lightning.experiment.run_record import example_photos, record_run

    record = record_run(run, folder)
    if tracker.images:
        with _optional("example images"):
            record.photos = example_photos(run, tracker.images)
    if tracker.bundle and "model" in record.artifacts:
        with _optional("bundle"):
            from exports.bundle import export

            export(folder, folder / "bundle")
            record.artifacts["bundle"] = folder / "bundle"
    print(tracker.log(record, settings, folder))


@contextmanager
def _optional(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print(f"The W&B run has no {part}: {error}", file=sys.stderr)
