"""Fit rescoring and merging on a training fold, and leave out a step that its inner split rejects."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.base import TrainingFold
from oric_lightning.estimators.refining.calibration import Knots, fit_knots
from oric_lightning.estimators.refining.candidates import Candidates, describe
from oric_lightning.estimators.refining.fitting import (
    Rescorer,
    fit_rescorer,
    rightness,
    with_scores,
)
from oric_lightning.estimators.training import Schedule
from oric_lightning.metrics import Ranking
from oric_lightning.metrics.gain import offload_top
from oric_lightning.runtime.calibration import calibrate
from oric_lightning.runtime.errors import InputError

_CHECKED_RATIOS = (0.1, 0.2, 0.5)
_RESAMPLES = 30


class Prepared(NamedTuple):
    """Both detectors' boxes, ready for a refiner. The candidates are None for a step that is switched off."""

    weak: Boxes
    strong: Boxes
    local: Candidates | None
    merged: Candidates | None

    def take(self, images: np.ndarray) -> Prepared:
        local, merged = (part and part.take(images) for part in (self.local, self.merged))
        return Prepared(self.weak.take(images), self.strong.take(images), local, merged)


@dataclass(frozen=True, eq=False)
class Refiner:
    """What one fold learned. A step that is off, or was left out, is None."""

    top_boxes: int
    rescorer: Rescorer | None = None
    merger: Rescorer | None = None
    strong_knots: Knots | None = None  # puts unmerged strong boxes on the rescored boxes' scale

    @property
    def steps(self) -> list[str]:
        return [name for name, step in (("rescore", self.rescorer), ("merge", self.merger)) if step]

    def local(self, outputs: Prepared) -> Boxes:
        """The boxes returned for a kept image."""
        return self.rescorer(outputs.local) if self.rescorer and outputs.local else outputs.weak

    def offloaded(self, outputs: Prepared) -> Boxes:
        """The boxes returned for an offloaded image."""
        return (
            self.merger(outputs.merged) if self.merger and outputs.merged else self.unmerged(outputs.strong)
        )

    def unmerged(self, strong: Boxes) -> Boxes:
        """The boxes returned for an offloaded image when there are no weak boxes to merge."""
        return (
            with_scores(strong, calibrate(strong.score, self.strong_knots)) if self.strong_knots else strong
        )


@dataclass(frozen=True)
class Refining:
    """Which steps to try, and how to train them."""

    rescore: bool = True
    merge: bool = True
    move: bool = True  # whether those steps also correct the boxes' corners
    top_boxes: int = 64
    width: int = 48
    schedule: Schedule = field(default_factory=lambda: Schedule(10, 1024, 0.02, weight_decay=0.3))

    def __post_init__(self) -> None:
        if self.schedule.keep != "last":
            raise InputError("refine.schedule.keep: rescoring and merging always keep their last epoch.")

    def prepare(self, pair: Pair) -> Prepared:
        """Each image's part depends on its own boxes alone, so all the folds share this."""
        if not (self.rescore or self.merge):
            return Prepared(pair.weak, pair.strong, None, None)
        local, merged = describe(pair.weak, pair.strong, self.top_boxes, self.merge)
        return Prepared(pair.weak, pair.strong, local if self.rescore else None, merged)

    def fit(self, fold: TrainingFold, outputs: Prepared, holdout_scores: np.ndarray) -> Refiner:
        """`outputs` covers the fold's images."""
        if not (self.rescore or self.merge):
            return Refiner(self.top_boxes)
        metric, labels, fit = fold.ranking.metric, fold.pair.labels.take(fold.fit), outputs.take(fold.fit)
        rescorer, merger = (
            fit_rescorer(part, labels, metric, self.move, self.width, self.schedule, fold.seed)
            if part
            else None
            for part in (fit.local, fit.merged)
        )
        knots = None
        if rescorer:
            right, counts = rightness(fit.strong, labels, metric)
            knots = fit_knots(fit.strong.score[counts], right[counts])
        refiner = Refiner(self.top_boxes, rescorer, merger, knots)

        options = [refiner]
        if rescorer and merger:
            options += [replace(refiner, merger=None), replace(refiner, rescorer=None, strong_knots=None)]
        return _choose([*options, Refiner(self.top_boxes)], fold, outputs.take(fold.holdout), holdout_scores)


def _choose(options: list[Refiner], fold: TrainingFold, outputs: Prepared, scores: np.ndarray) -> Refiner:
    """The first option, unless a simpler one is as good on the held-out images beyond their noise."""
    labels = fold.pair.labels.take(fold.holdout)
    offload = offload_top(scores, np.zeros(len(scores), int), labels.id_rank, _CHECKED_RATIOS)
    resamples = np.random.default_rng(fold.seed).poisson(size=(_RESAMPLES, len(scores)))

    def resampled_map(option: Refiner) -> np.ndarray:
        ranking = Ranking(labels, option.local(outputs), option.offloaded(outputs), fold.ranking.metric)
        return np.nan_to_num([ranking.mean_ap(offload, copies).mean() for copies in resamples])

    results = np.array([resampled_map(option) for option in options])
    advantage = results[1:] - results[0]
    assured = advantage.mean(axis=1) - advantage.std(axis=1)
    best = np.flatnonzero(assured == assured.max())[-1]
    return options[1 + best] if assured[best] >= 0 else options[0]
