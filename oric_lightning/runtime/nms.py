"""A YOLO head's raw output -> one image's boxes."""

from __future__ import annotations

from typing import Sequence

import cv2
import numpy as np

from .detections import Detections
from .letterbox import to_original


def non_max_suppression(
    output: np.ndarray,
    shape: Sequence[int],
    size: int,
    conf: float = 0.01,
    iou: float = 0.7,
    max_det: int = 100,
    stride: int | None = None,
) -> Detections:
    """The boxes of an image of `shape` (height, width) that was letterboxed with `size` and `stride`.

    `output` is (4 + classes, anchors): centre x, centre y, width and height in the canvas's pixels,
    then a confidence per class. Each anchor proposes its best class, as in Ultralytics' `predict`.
    """
    best = output[4:].max(0)
    anchors = np.flatnonzero(best > conf)
    anchors = anchors[np.argsort(-best[anchors], kind="stable")]
    candidates = output.T[anchors].astype(np.float32, copy=False)
    centre, half = candidates[:, :2], candidates[:, 2:4] / 2
    xyxy = np.concatenate([centre - half, centre + half], 1)
    class_id = candidates[:, 4:].argmax(1).astype(np.int32)
    kept = suppress(xyxy, class_id, iou, max_det)
    score = best[anchors[kept]].astype(np.float32, copy=False)
    return Detections(to_original(xyxy[kept], shape, size, stride), class_id[kept], score)


def suppress(xyxy: np.ndarray, class_id: np.ndarray, iou: float, max_det: int) -> np.ndarray:
    """The first `max_det` rows that no kept row of the same class overlaps by more than `iou`.

    Rows come most confident first.
    """
    if not len(xyxy):
        return np.zeros(0, np.intp)
    rectangles = np.concatenate([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]], 1).astype(np.float64)
    # Each class gets a strip of its own, so that one call serves them all.
    rectangles[:, 0] += class_id * (float(xyxy.max() - xyxy.min()) + 1)
    # A row's fate depends only on those before it, so the long tail is seldom needed.
    count = 4 * max_det
    while True:
        head = rectangles[:count]
        kept = cv2.dnn.NMSBoxes(head.tolist(), list(range(len(head), 0, -1)), 0, iou)
        if len(kept) >= max_det or count >= len(rectangles):
            return np.asarray(kept, np.intp).ravel()[:max_det]
        count *= 3
