"""Lifted boxes against the true 3D boxes of a folder's files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from oric_lightning.depth.replay import Replay, Step
from oric_lightning.depth.sizes import kind
from oric_lightning.metrics.matching import overlap

FOUND = 0.5  # the 2D IoU at which a detection is taken to be of a true object
THRESHOLDS = (0.25, 0.5)


class Score(NamedTuple):
    name: str
    found: bool  # in 2D
    iou: float  # in 3D; 0 if it was not found or has no depth


def score(replay: Replay, step: Step) -> list[Score]:
    """For each true box of a class that the source knows, if the source was asked about this frame."""
    if not step.detected or step.files.boxes is None:
        return []
    kinds = [kind(name) for name in replay.source.classes]
    names, truth = step.files.boxes.names, replay.true_boxes(step.files)
    true_xyxy = step.files.boxes.xyxy / np.tile(step.image.shape[1::-1], 2)
    overlaps = np.zeros((len(names), len(step.lifted)))
    for row, wanted in enumerate(map(kind, names)):
        for column, (xyxy, class_id, _) in enumerate(zip(*step.detections, strict=True)):
            if kinds[class_id] == wanted:
                overlaps[row, column] = overlap(xyxy.astype(float), true_xyxy[row], False)
    overlaps[overlaps < FOUND] = 0
    pairs = zip(*linear_sum_assignment(overlaps, maximize=True), strict=True)
    found = {row: step.lifted[column] for row, column in pairs if overlaps[row, column]}
    return [
        Score(name, row in found, item.box.iou(box) if (item := found.get(row)) else 0.0)
        for row, (name, box) in enumerate(zip(names, truth, strict=True))
        if box and kind(name) in kinds
    ]


def totals(scores: Sequence[Score]) -> str:
    """A table with a row for each class, one for all, and one for those found in 2D if any was missed."""
    rows = [(name, [s for s in scores if s.name == name]) for name in sorted({s.name for s in scores})]
    rows.append(("all", list(scores)))
    if 0 < len(found := [s for s in scores if s.found]) < len(scores):
        rows.append(("found in 2D", found))
    width = max(len(name) for name, _ in rows)
    lines = [
        f"{'':{width}}  objects" + "".join(f"{f'IoU>={least}':>11}" for least in THRESHOLDS) + "  mean IoU"
    ]
    for name, members in rows:
        ious = np.array([member.iou for member in members])
        shares = "".join(f"{np.mean(ious >= least):11.1%}" for least in THRESHOLDS)
        lines.append(f"{name:{width}}{len(ious):9}{shares}{ious.mean():10.2f}")
    return "\n".join(lines)
