"""The figures of a cross-validation: gain curves for routing alone and for the whole system."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oric_lightning.boxes.pair import Pair
from oric_lightning.experiment.cascade import CascadeRanking, deciding_stage
from oric_lightning.experiment.crossval import CrossValidation
from oric_lightning.metrics import Ranking
from oric_lightning.metrics.gain import RATIOS, area_under, gain, offload_top, ratio_needed
from oric_lightning.runtime.policies import FixedRatio

RANDOM_DRAWS = 10
# A threshold is a policy's business, and the report needs only a few of them.
REQUESTED_RATIOS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


class Curve(NamedTuple):
    """One way of choosing images, and what it earns at each of `RATIOS`."""

    ranking: Ranking
    scores: np.ndarray  # (draws, images): several for random routing, whose mAP is their mean
    mean_ap: np.ndarray
    gain: np.ndarray


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The curves are `routing`, `random` and `oracle` on the detectors' own boxes, and `system` and
    `system_random` with rescoring and merging."""

    weak: float
    strong: float
    curves: dict[str, Curve]
    realised: np.ndarray  # (folds, REQUESTED_RATIOS): the share that each fold's thresholds offload
    left_early: np.ndarray | None = None  # at each of RATIOS, the share of all images that leave at an exit

    def figures(self) -> dict[str, Any]:
        """As metrics.json holds them. An undefined gain is null."""
        curves = self.curves.items()
        return {
            "map": {"weak": self.weak, "strong": self.strong}
            | {name: _by_ratio(curve.mean_ap) for name, curve in curves},
            "gain": {name: _by_ratio(curve.gain) for name, curve in curves},
            "area": {name: _finite(area_under(curve.gain)) for name, curve in curves},
            "ratio_needed": {
                name: {str(target): ratio_needed(curve.gain, target) for target in (50, 80)}
                for name, curve in curves
            },
            "realised_ratio": _by_ratio(self.realised.mean(axis=0), np.array(REQUESTED_RATIOS)),
            **({} if self.left_early is None else {"left_early": _by_ratio(self.left_early)}),
        }


def evaluate(
    pair: Pair, ranking: Ranking, rewards: np.ndarray, result: CrossValidation, seed: int
) -> Evaluation:
    """`ranking` holds the two detectors as given; `rewards`, from all the data, are the oracle's scores."""
    weak, strong = ranking.extremes()
    id_rank = pair.labels.id_rank
    random = np.random.default_rng(seed).random((RANDOM_DRAWS, len(pair)))[:, id_rank]

    def curve(boxes: Ranking, scores: np.ndarray) -> Curve:
        draws = np.atleast_2d(scores)
        mean_ap = np.mean(
            [boxes.mean_ap(offload_top(row, result.folds, id_rank, RATIOS)) for row in draws], 0
        )
        return Curve(boxes, draws, mean_ap, gain(mean_ap, weak, strong))

    curves = {
        "routing": curve(ranking, result.scores),
        "random": curve(ranking, random),
        "oracle": curve(ranking, rewards),
    }
    if any(model.refiner.steps for model in result.models):
        system = Ranking(pair.labels, result.local, result.offloaded, ranking.metric)
        routed = system
        if result.early:
            tables = pair.labels, result.local, result.offloaded
            routed = CascadeRanking(*tables, ranking.metric, result.early, result.folds)
        curves |= {"system": curve(routed, result.scores), "system_random": curve(system, random)}
    else:
        curves |= {"system": curves["routing"], "system_random": curves["random"]}
    realised = [
        [
            _realised(model.calibration.scores, result.scores[result.folds == fold], r)
            for r in REQUESTED_RATIOS
        ]
        for fold, model in enumerate(result.models)
    ]
    return Evaluation(weak, strong, curves, np.array(realised), _left_early(result, id_rank))


def _left_early(result: CrossValidation, id_rank: np.ndarray) -> np.ndarray | None:
    if result.early is None:
        return None
    scores, masks = result.early.scores, offload_top(result.scores, result.folds, id_rank, RATIOS)
    return np.mean([deciding_stage(scores, result.folds, mask) < scores.shape[1] - 1 for mask in masks], 1)


def _realised(calibration: np.ndarray, scores: np.ndarray, ratio: float) -> float:
    policy = FixedRatio(calibration, ratio)
    return sum(map(policy.decide, scores.tolist())) / len(scores)


def _by_ratio(values: np.ndarray, ratios: np.ndarray = RATIOS) -> dict[str, float | None]:
    return {str(ratio): _finite(value) for ratio, value in zip(ratios.tolist(), values, strict=True)}


def _finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None
