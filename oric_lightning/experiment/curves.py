"""The folds' curves, brought from their processes to the run's loggers while they train.

Each fold appends to a file of its own, which works from any process, and is still there when a run resumes.
"""

from __future__ import annotations

import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from oric_lightning.estimators.fitting import MetricsOnly, prefixed


class Curves(Callback):
    """Logs `fold_K/NAME` for each fold, and `mean/NAME` for an epoch that all have reached.

    Loggers are not made for threads, so figures move when `forward` is called: also by the final model's fit.
    """

    def __init__(self, loggers: Sequence[Logger], folder: Path, folds: int) -> None:
        self.loggers, self.owner = loggers, os.getpid()
        self.folds, self.lock = folds, threading.Lock()
        self.files = [folder / f"fold_{fold}.jsonl" for fold in range(folds)] + [folder / "final.jsonl"]
        self.read = [0] * len(self.files)
        self.values: dict[tuple[str, float], dict[int, float]] = defaultdict(dict)

    def logger_of(self, fold: int) -> Logger:
        """The number after the last fold stands for the final model."""
        return _FoldLogger(self, self.files[fold])

    def forward(self) -> None:
        if os.getpid() == self.owner:
            with self.lock:
                self._forward()

    @contextmanager
    def forwarding(self) -> Iterator[None]:
        """Forward every second, while this thread waits for other processes and leaves the loggers alone."""

        def repeat() -> None:
            while not done.wait(1):
                self.forward()

        done = threading.Event()
        (thread := threading.Thread(target=repeat, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _forward(self) -> None:
        for fold, file in enumerate(self.files):
            for line in _new_lines(file, self.read[fold]):
                self.read[fold] += len(line)
                try:
                    step, metrics = json.loads(line)
                except ValueError:  # cut short when the run was killed
                    continue
                if fold < self.folds:
                    metrics = prefixed(metrics, f"fold_{fold}") | self._means(fold, metrics)
                for logger in self.loggers:
                    logger.log_metrics(metrics, step)

    def _means(self, fold: int, metrics: Mapping[str, float]) -> dict[str, float]:
        means = {}
        for name in metrics.keys() - {"epoch"} if "epoch" in metrics else ():
            by_fold = self.values[name, metrics["epoch"]]
            by_fold[fold] = metrics[name]
            if len(by_fold) == self.folds:
                means[f"mean/{name}"] = fmean(self.values.pop((name, metrics["epoch"])).values())
        return means

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.forward()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as in a DDP process, forwards nothing."""
        return {"owner": None}


class _FoldLogger(MetricsOnly):
    def __init__(self, curves: Curves, file: Path) -> None:
        self.curves, self.file = curves, file

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with self.file.open("a", encoding="utf-8") as file:
            file.write(json.dumps([step, {name: float(value) for name, value in metrics.items()}]) + "\n")
        self.curves.forward()


def _new_lines(file: Path, start: int) -> list[bytes]:
    if not file.exists():
        return []
    with file.open("rb") as lines:
        lines.seek(start)
        return [line for line in lines if line.endswith(b"\n")]
