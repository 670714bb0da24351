"""Learning new corners and confidences for one kind of candidates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from datamodules.modules import WeakOutputDataModule
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.box_features import side_lengths
from oric_lightning.estimators.network import Inputs
from oric_lightning.estimators.refining.calibration import Knots, fit_knots
from oric_lightning.estimators.refining.candidates import Candidates
from oric_lightning.estimators.refining.networks import Judge
from oric_lightning.estimators.training import Schedule, ScheduledModule, train
from oric_lightning.metrics.matching import IGNORED, match
from oric_lightning.metrics.metric import Metric
from oric_lightning.runtime.calibration import calibrate

_NEAR_MISS_IOU = 0.3
_FEWEST_BOXES_TO_MOVE = 500
_BOXES_FOR_FULL_RATE = 30_000


@dataclass(frozen=True, eq=False)
class Rescorer:
    """A judge for the boxes within a graph's size, and a monotone calibration for the rest."""

    judge: Judge
    knots: Knots

    @torch.no_grad()
    def __call__(self, candidates: Candidates) -> Boxes:
        score = calibrate(candidates.boxes.score, self.knots)
        for rows, features in candidates.judged():
            score[rows] = self.judge.logit(features).sigmoid().numpy()
        return with_scores(_moved(self.judge, candidates), score)


def with_scores(boxes: Boxes, score: np.ndarray) -> Boxes:
    return Boxes.from_rows(boxes.images, boxes.classes, boxes.image_index, boxes.xyxy, boxes.class_id, score)


def rightness(boxes: Boxes, draws: Sequence[Boxes], metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """The share of IoU thresholds and draws in which each box is right, and whether it counts at all."""
    matches = np.concatenate([match(boxes, labels, metric) for labels in draws])
    return (matches >= 0).mean(axis=0), matches[0] != IGNORED


def fit_rescorer(
    candidates: Candidates,
    draws: Sequence[Boxes],
    metric: Metric,
    move: bool,
    width: int,
    schedule: Schedule,
    seed: int,
) -> Rescorer:
    """First where the boxes belong, then how likely each is to be right once it is there.

    `draws` holds the true labels, or several draws of a teacher's.
    """
    torch.manual_seed(seed)
    judge = Judge(candidates.features.shape[1], width)
    confidence, judged = candidates.boxes.score, candidates.feature_rows >= 0
    judge.scaling.fit(features for _, features in candidates.judged(every=4))
    if move:
        _fit_shift(judge, candidates, draws[0], schedule, seed)
    right, counts = rightness(_moved(judge, candidates), draws, metric)

    # Most boxes are faint and wrong. A weighted sample of those teaches as much in a fraction of the time.
    chance = np.clip(np.maximum(right, confidence) / 0.2, 0.1, 1)
    rows = np.flatnonzero(counts & judged & (np.random.default_rng(seed).random(len(chance)) < chance))
    tensors = {
        "features": candidates.features_of(rows),
        "right": torch.from_numpy(right[rows]).float(),
        "weight": torch.from_numpy(1 / chance[rows]).float(),
    }

    def loss(batch: Inputs) -> Tensor:
        logit = judge.logit(batch["features"])
        return binary_cross_entropy_with_logits(logit, batch["right"], batch["weight"])

    if len(rows):
        _fit_head(judge.correction, loss, tensors, schedule, seed)
    return Rescorer(judge.eval(), fit_knots(confidence[counts & ~judged], right[counts & ~judged]))


def _fit_shift(judge: Judge, candidates: Candidates, labels: Boxes, schedule: Schedule, seed: int) -> None:
    """Only the box that stands for an object learns: pulling its duplicates in loses second guesses."""
    boxes = candidates.boxes
    found, missed = (match(boxes, labels, Metric(iou=iou))[0] for iou in (0.5, _NEAR_MISS_IOU))
    label = np.where(found >= 0, found, missed)
    rows = np.flatnonzero((label >= 0) & (candidates.feature_rows >= 0))
    if len(rows) < _FEWEST_BOXES_TO_MOVE:
        return
    xyxy, goal = torch.from_numpy(boxes.xyxy[rows]), torch.from_numpy(labels.xyxy[label[rows]])
    tensors = {
        "features": judge.scaling(candidates.features_of(rows)),
        "shift": ((goal - xyxy) / side_lengths(xyxy)).clamp(-1, 1).float(),
    }

    def loss(batch: Inputs) -> Tensor:
        return smooth_l1_loss(judge.shift(batch["features"]), batch["shift"], beta=0.1)

    _fit_head(judge.shift, loss, tensors, schedule, seed)


@torch.no_grad()
def _moved(judge: Judge, candidates: Candidates) -> Boxes:
    xyxy = candidates.boxes.xyxy.copy()
    for rows, features in candidates.judged():
        xyxy[rows] = judge.move(torch.from_numpy(xyxy[rows]), features).numpy()
    return replace(candidates.boxes, xyxy=xyxy)


def _fit_head(
    head: nn.Module,
    loss: Callable[[Inputs], Tensor],
    tensors: Mapping[str, Tensor],
    schedule: Schedule,
    seed: int,
) -> None:
    rows = np.arange(len(tensors["features"]))
    # Few boxes get small batches, and so enough steps, but gentle ones: they would learn the noise.
    batch_size = int(np.clip(len(rows) // 20, 2, schedule.batch_size))
    rate = schedule.learning_rate * min(1, len(rows) / _BOXES_FOR_FULL_RATE) ** 0.75
    data = WeakOutputDataModule(tensors, rows, rows[:0], batch_size, seed)
    train(_HeadModule(head, loss, replace(schedule, learning_rate=rate)), data, {"limit_val_batches": 0})


class _HeadModule(ScheduledModule):
    def __init__(self, head: nn.Module, loss: Callable[[Inputs], Tensor], schedule: Schedule) -> None:
        super().__init__(schedule)
        self.head, self.loss = head, loss

    def training_step(self, batch: Inputs) -> Tensor:
        return self.loss(batch)
