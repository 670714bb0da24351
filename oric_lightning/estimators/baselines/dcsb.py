"""The count and area rule of DCSB (Cao et al., ICDCS 2023), which the ORIC paper's Section V-C compares."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from datamodules.observations import Observations
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.base import Estimator, TrainingFold
from oric_lightning.estimators.baselines.statistics import smallest_area, total

_COUNTS = range(21)
_AREAS = np.arange(51) / 50


@dataclass
class DCSB(Estimator):
    """Scores 1 if the strong detector is expected to detect more objects than the weak one, and else 0.

    Weak boxes from `floor` up are taken for objects, and those from `confidence` up count as detected. An
    image with an undetected object is offloaded if it has more than `count` objects, or one smaller than
    `area`. The rule has one ratio of its own; at any other, ties are broken by image id.
    """

    confidence: float = 0.5
    floor: float = field(init=False, default=0)
    count: int = field(init=False, default=0)
    area: float = field(init=False, default=0)

    def fit(self, fold: TrainingFold) -> None:
        weak, strong = fold.pair.weak.take(fold.fit), fold.pair.strong.take(fold.fit)
        # The confidence that as many weak boxes reach as there are objects.
        reaching = np.sort(weak.score)[::-1][: fold.ranking.objects.counts[fold.fit].sum()]
        self.floor = float(reaching.min(initial=self.confidence))
        hard = self._detected(strong) > self._detected(weak)
        signals = self._signals(weak)
        right = [(_decide(*signals, count, _AREAS[:, None]) == hard).sum(axis=1) for count in _COUNTS]
        row, column = np.unravel_index(np.argmax(right), np.shape(right))
        self.count, self.area = _COUNTS[row], float(_AREAS[column])

    def score(self, observations: Observations) -> np.ndarray:
        return _decide(*self._signals(observations.weak), self.count, self.area).astype(float)

    def _detected(self, boxes: Boxes) -> np.ndarray:
        return total(boxes, boxes.score >= self.confidence)

    def _signals(self, weak: Boxes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        objects = weak.where(weak.score >= self.floor)
        return self._detected(weak), objects.counts, smallest_area(objects)


def _decide(
    detected: np.ndarray, objects: np.ndarray, smallest: np.ndarray, count: int, area: float | np.ndarray
) -> np.ndarray:
    return (objects > detected) & ((objects > count) | (smallest < area))
