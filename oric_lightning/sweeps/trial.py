"""One trial: a run without the reserved images, whose final model is then tested on them.

The best of many trials owes some of its lead to luck. The reserved images train nothing and choose nothing,
so the winner's figure on them holds none of it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.cache import cached_arrays
from datamodules.folds import hold_out, resample
from datamodules.observations import Observations
from oric_lightning.boxes.pair import Pair
from oric_lightning.code_digest import code_digest
from oric_lightning.experiment.crossval import Protocol
from oric_lightning.experiment.model import Method
from oric_lightning.experiment.origin import Origin
from oric_lightning.experiment.parallel import run_all
from oric_lightning.experiment.run import Run, run_experiment
from oric_lightning.experiment.yardstick import Yardstick
from oric_lightning.metrics import Metric, Ranking
from oric_lightning.metrics.gain import RATIOS, area_under, gain, offload_top
from oric_lightning.rewards import Reward

RESERVE_SEED = 0  # not the run's: trials with different seeds must reserve the same images
RESAMPLES = 30


def run_trial(
    pair: Pair,
    method: Method,
    protocol: Protocol,
    maps: Mapping[str, np.ndarray],
    reserve: float,
    cache_dir: Path,
) -> Run:
    searched, reserved = map(np.sort, hold_out(pair.frames, reserve, RESERVE_SEED))
    if type(method.reward) is Reward:
        method = replace(
            method, reward=SharedReward(method.reward.context, method.reward.contexts, cache_dir)
        )
    run = run_experiment(pair.take(searched), method, protocol, maps, map_rows=searched)
    run = replace(run, origin=Origin.of(pair))
    if method.estimator.is_bound:
        return run  # a bound: it has no model to test, and cannot win
    assert run.result.final
    score = partial(run.result.final.estimator.score, Observations.of(pair.weak, maps).take(reserved))
    (scores,) = run_all([score])  # on one thread, as the folds are, so every launcher gives the same figure
    return replace(run, reserved=_test(pair.take(reserved), scores, method.metric))


def _test(pair: Pair, scores: np.ndarray, metric: Metric) -> dict[str, Any]:
    """Routing alone. `area_error` is the standard error of the area, over resampled units."""
    ranking = Yardstick(pair, metric).ranking
    offload = offload_top(scores, np.zeros(len(pair), int), pair.labels.id_rank, RATIOS)

    def gains(copies: np.ndarray | None = None) -> np.ndarray:
        mean_ap = ranking.mean_ap(offload, copies)
        return gain(mean_ap, mean_ap[0], mean_ap[-1])

    figures: dict[str, Any] = {"images": list(pair.labels.images), "area": None, "area_error": None}
    if np.isfinite(curve := gains()).all():
        resamples, deviations = resample(pair.frames, RESAMPLES, RESERVE_SEED)
        areas = np.array([area_under(gains(copies)) for copies in resamples])
        figures["area"] = float(area_under(curve))
        figures["area_error"] = float(areas.std(ddof=1)) if np.isfinite([deviations, *areas]).all() else None
        figures["gain"] = dict(zip(map(str, RATIOS.tolist()), curve.tolist(), strict=True))
    return figures


@dataclass(frozen=True)
class SharedReward(Reward):
    """Computed by the first trial that needs it, and keyed by the matches and the code."""

    cache_dir: Path = Path()

    def __call__(self, ranking: Ranking, seed: int) -> np.ndarray:
        objects, content = ranking.objects, hashlib.sha256()
        for arrays in ((objects.offsets, objects.class_id, objects.id_rank), *ranking.levels):
            for array in arrays:
                content.update(np.ascontiguousarray(array).data)
        code = code_digest(Reward.__module__)
        key = [content.hexdigest(), str(ranking.metric), self.context, self.contexts, seed, code]
        entry = cached_arrays(
            self.cache_dir, "rewards", key, lambda: {"reward": Reward.__call__(self, ranking, seed)}
        )
        return np.array(entry["reward"])
