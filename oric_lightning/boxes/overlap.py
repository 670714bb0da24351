"""Which label lies under a confident box, whatever its class: evidence of how two files should join."""

from __future__ import annotations

import numpy as np

from oric_lightning.boxes.table import Boxes
from oric_lightning.runtime.detections import iou

SAMPLE = 1000  # enough boxes to tell a right reading from a wrong one
_MAX_PAIRS = 500_000


def labels_under(
    labels: Boxes, image_index: np.ndarray, xyxy: np.ndarray, score: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The most confident rows, and for each the class of its best label at IoU >= 0.5, or -1.

    Rows whose `image_index` is -1 are passed over.
    """
    rows = np.flatnonzero(image_index >= 0)
    if len(rows) > SAMPLE:
        rows = rows[np.argpartition(-score[rows], SAMPLE)[:SAMPLE]]
    rows = rows[np.argsort(-score[rows], kind="stable")]
    rows = rows[np.cumsum(labels.counts[image_index[rows]]) <= _MAX_PAIRS]
    return rows, class_under(labels, image_index[rows], xyxy[rows])


def class_under(labels: Boxes, image_index: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """For each box, the class of its best label at IoU >= 0.5, or -1."""
    box, label = np.repeat(np.arange(len(xyxy)), labels.counts[image_index]), labels.rows_of(image_index)
    overlap = iou(xyxy[box], labels.xyxy[label])
    close = np.flatnonzero(overlap >= 0.5)
    close = close[np.argsort(overlap[close])]
    under = np.full(len(xyxy), -1)
    under[box[close]] = labels.class_id[label[close]]  # the best is written last
    return under
