"""Learning new confidences for one kind of candidates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from datamodules.modules import WeakOutputDataModule
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.network import Inputs
from oric_lightning.estimators.refining.candidates import Candidates
from oric_lightning.estimators.refining.networks import Judge
from oric_lightning.estimators.training import Schedule, ScheduledModule, train
from oric_lightning.metrics.matching import IGNORED, match
from oric_lightning.metrics.metric import Metric
from oric_lightning.runtime.calibration import calibrate

Knots = list[list[float]]
_BOXES_PER_KNOT = 200
_MOST_KNOTS = 32


@dataclass(frozen=True, eq=False)
class Confidences:
    """A judge for the boxes within a graph's size, and a monotone calibration for the rest."""

    judge: Judge
    knots: Knots

    @torch.no_grad()
    def __call__(self, candidates: Candidates) -> Boxes:
        score = calibrate(candidates.boxes.score, self.knots)
        judged = candidates.feature_rows >= 0
        score[judged] = self.judge(candidates.features[candidates.feature_rows[judged]]).sigmoid().numpy()
        return with_scores(candidates.boxes, score)


def with_scores(boxes: Boxes, score: np.ndarray) -> Boxes:
    return Boxes.from_rows(boxes.images, boxes.classes, boxes.image_index, boxes.xyxy, boxes.class_id, score)


def rightness(boxes: Boxes, labels: Boxes, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """The share of IoU thresholds at which each box is right, and whether the box counts at all."""
    matches = match(boxes, labels, metric)
    return (matches >= 0).mean(axis=0), matches[0] != IGNORED


def fit_knots(confidence: np.ndarray, right: np.ndarray) -> Knots:
    """A strictly rising calibration, so the boxes keep their order. Too few boxes give the identity."""
    count = min(len(right) // _BOXES_PER_KNOT, _MOST_KNOTS)
    if count == 0:
        return [[0.0, 1.0], [0.0, 1.0]]
    edges = np.quantile(confidence, np.arange(1, count) / count)
    _, group = np.unique(np.searchsorted(edges, confidence), return_inverse=True)
    sizes = np.bincount(group)
    x = np.bincount(group, confidence) / sizes
    y = isotonic_regression(np.bincount(group, right) / sizes, weights=sizes).x
    x = np.concatenate(([min(0, x[0]) - 1e-6], x, [max(1, confidence.max()) + 1e-6]))
    y = 0.999 * np.concatenate(([0], y, [1])) + 0.001 * np.linspace(0, 1, len(x))
    return [x.tolist(), y.tolist()]


def fit_confidences(
    candidates: Candidates, labels: Boxes, metric: Metric, width: int, schedule: Schedule, seed: int
) -> Confidences:
    torch.manual_seed(seed)
    right, counts = rightness(candidates.boxes, labels, metric)
    confidence, judged = candidates.boxes.score, candidates.feature_rows >= 0
    knots = fit_knots(confidence[counts & ~judged], right[counts & ~judged])

    # Most boxes are faint and wrong. A weighted sample of those teaches as much in a fraction of the time.
    chance = np.where(right > 0, 1, np.clip(confidence / 0.2, 0.1, 1))
    rows = np.flatnonzero(counts & judged & (np.random.default_rng(seed).random(len(chance)) < chance))
    tensors = {
        "features": candidates.features[candidates.feature_rows[rows]],
        "right": torch.from_numpy(right[rows]).float(),
        "weight": torch.from_numpy(1 / chance[rows]).float(),
    }
    judge = Judge(candidates.features.shape[1], width)
    if len(rows):
        judge.scaling.fit([tensors["features"]])
        # Small data gets small batches, and so enough steps.
        schedule = replace(schedule, batch_size=int(np.clip(len(rows) // 20, 2, schedule.batch_size)))
        data = WeakOutputDataModule(tensors, np.arange(len(rows)), rows[:0], schedule.batch_size, seed)
        train(JudgeModule(judge, schedule), data, {"limit_val_batches": 0})
    return Confidences(judge.eval(), knots)


class JudgeModule(ScheduledModule):
    def __init__(self, judge: Judge, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.judge = judge

    def training_step(self, batch: Inputs) -> Tensor:
        return binary_cross_entropy_with_logits(
            self.judge(batch["features"]), batch["right"], batch["weight"]
        )
