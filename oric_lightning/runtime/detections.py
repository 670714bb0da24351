"""One image's boxes."""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np


class Detections(NamedTuple):
    """What a detector found in one image, most confident first."""

    xyxy: np.ndarray  # (n, 4), normalised to the original image
    class_id: np.ndarray  # (n,) integers
    score: np.ndarray  # (n,) confidences

    @classmethod
    def empty(cls) -> Detections:
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.int32), np.zeros(0, np.float32))

    @classmethod
    def joined(cls, parts: Iterable[Detections]) -> Detections:
        return cls(*map(np.concatenate, zip(*parts)))

    def take(self, rows: np.ndarray | slice) -> Detections:
        return Detections(self.xyxy[rows], self.class_id[rows], self.score[rows])

    def ordered(self) -> Detections:
        """Most confident first. Ties keep their order."""
        return self.take(np.argsort(-self.score, kind="stable"))

    def mapped(self, classes: np.ndarray) -> Detections:
        """With `classes[class_id]` as each box's class, and without the boxes for which that is -1."""
        class_id = classes[self.class_id]
        return Detections(self.xyxy, class_id, self.score).take(class_id >= 0)


def iou(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Of boxes in the last axis; the other axes broadcast."""
    low, high = np.maximum(ours[..., :2], theirs[..., :2]), np.minimum(ours[..., 2:], theirs[..., 2:])
    shared = (high - low).clip(0).prod(-1)
    union = (ours[..., 2:] - ours[..., :2]).prod(-1) + (theirs[..., 2:] - theirs[..., :2]).prod(-1) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)
