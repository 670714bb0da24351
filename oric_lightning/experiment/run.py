"""One run: from a pair to its cross-validated figures and its final model."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oric_lightning.boxes.pair import Pair
from oric_lightning.estimators.baselines.bounds import Oracle
from oric_lightning.experiment.crossval import CrossValidation, Protocol, cross_validate
from oric_lightning.experiment.evaluation import Evaluation, evaluate
from oric_lightning.experiment.model import Method
from oric_lightning.experiment.origin import Origin
from oric_lightning.metrics import Ranking


@dataclass(frozen=True, eq=False)
class Run:
    pair: Pair
    method: Method
    protocol: Protocol
    rewards: np.ndarray  # with contexts from all the data
    result: CrossValidation
    evaluation: Evaluation
    seconds: dict[str, float]
    reserved: dict[str, Any] | None = None  # a trial's figures on the images that the sweep sets aside
    origin: Origin | None = None  # a trial's covers those images too

    @property
    def notes(self) -> list[str]:
        """What the run decided, or could not do as asked."""
        notes, evaluation = [], self.evaluation
        if evaluation.strong <= evaluation.weak:
            notes.append("The strong detector is no better than the weak one here, so gain is undefined.")
        if isinstance(self.method.estimator, Oracle):
            notes.append("The oracle reads the test images' true rewards, so its figures are a bound.")
        others = len(self.pair) - np.bincount(self.result.folds).max() - 1
        if others < self.method.reward.context:
            notes.append(
                f"A fold's context holds {others} images, not {self.method.reward.context}: all that it has."
            )
        for step, name in (("rescore", "Rescoring"), ("merge", "Merging")):
            if not getattr(self.method.refining, step):
                continue
            places = []
            if count := sum(step not in model.refiner.steps for model in self.result.models):
                places.append(f"{count} of {self.protocol.folds} folds")
            if self.result.final and step not in self.result.final.refiner.steps:
                places.append("the final model")
            if places:
                notes.append(
                    f"{name} did not help on the inner split, and is left out of {' and '.join(places)}."
                )
        return notes

    def figures(self) -> dict[str, Any]:
        """The content of metrics.json."""
        return {
            "metric": str(self.method.metric),
            "images": len(self.pair),
            **self.evaluation.figures(),
            "steps": {
                "folds": [model.refiner.steps for model in self.result.models],
                "final": self.result.final and self.result.final.refiner.steps,
            },
            **({"reserved": self.reserved} if self.reserved else {}),
            "origin": (self.origin or Origin.of(self.pair))._asdict(),
            "seconds": self.seconds,
            "notes": [*self.pair.notes, *self.notes],
        }


def run_experiment(
    pair: Pair,
    method: Method,
    protocol: Protocol,
    maps: Mapping[str, np.ndarray] | None = None,
    final: bool = True,
    map_rows: np.ndarray | None = None,
) -> Run:
    """`map_rows` gives each image's row in the maps, if they cover more images than the pair."""
    seconds: dict[str, float] = {}
    with timed(seconds, "rewards"):
        ranking = Ranking(pair.labels, pair.weak, pair.strong, method.metric)
        rewards = method.reward(ranking, protocol.seed)
    if isinstance(method.estimator, Oracle):  # the one estimator that may see a test fold's rewards
        method = replace(method, estimator=Oracle(dict(zip(pair.labels.images, rewards, strict=True))))
    with timed(seconds, "training"):
        result = cross_validate(pair, method, protocol, maps, final, map_rows)
    with timed(seconds, "evaluation"):
        evaluation = evaluate(pair, ranking, rewards, result, protocol.seed)
    return Run(pair, method, protocol, rewards, result, evaluation, seconds)


@contextmanager
def timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[step] = round(time.perf_counter() - start, 3)
