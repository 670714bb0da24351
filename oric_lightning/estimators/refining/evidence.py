"""Whether a step helps, judged on resampled units of some of a training fold's frames."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from datamodules.folds import resample
from oric_lightning.estimators.base import TrainingFold
from oric_lightning.metrics import Ranking
from oric_lightning.metrics.gain import offload_top

if TYPE_CHECKING:
    from oric_lightning.estimators.refining.refiner import Prepared, Refiner

_CHECKED_RATIOS = (0.1, 0.2, 0.5)
_RESAMPLES = 30


class Evidence:
    """Compares refiners on the fold's frames at `images`, offloaded by their `scores`."""

    def __init__(self, fold: TrainingFold, outputs: Prepared, images: np.ndarray, scores: np.ndarray) -> None:
        self._labels, self._outputs = fold.pair.labels.take(images), outputs.take(images)
        self._metric = fold.ranking.metric
        self._offload = offload_top(scores, np.zeros(len(scores), int), self._labels.id_rank, _CHECKED_RATIOS)
        self._resamples = resample(fold.pair.frames.take(images), _RESAMPLES, fold.seed)

    def choose(self, options: list[Refiner]) -> Refiner:
        """The first option, unless a later and simpler one is as good beyond the noise."""
        results = np.array([self._mean_ap(option) for option in options])
        advantage = results[1:] - results[0]
        assured = advantage.mean(axis=1) - advantage.std(axis=1)
        best = np.flatnonzero(assured == assured.max())[-1]
        return options[1 + best] if assured[best] >= 0 else options[0]

    def proves(self, option: Refiner, over: Refiner) -> bool:
        """Whether the option leads by more than its 95% margin."""
        lead = self._mean_ap(option) - self._mean_ap(over)
        return bool(lead.mean() > self._resamples.deviations * lead.std())

    def _mean_ap(self, option: Refiner) -> np.ndarray:
        tables = option.local(self._outputs), option.offloaded(self._outputs)
        ranking = Ranking(self._labels, *tables, self._metric)
        return np.nan_to_num([ranking.mean_ap(self._offload, row).mean() for row in self._resamples.copies])
