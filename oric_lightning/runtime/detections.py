"""One image's boxes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Detections(NamedTuple):
    """What a detector found in one image, most confident first."""

    xyxy: np.ndarray  # (n, 4), normalised to the original image
    class_id: np.ndarray  # (n,) integers
    score: np.ndarray  # (n,) confidences

    @classmethod
    def empty(cls) -> Detections:
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.int32), np.zeros(0, np.float32))

    def take(self, rows: np.ndarray | slice) -> Detections:
        return Detections(self.xyxy[rows], self.class_id[rows], self.score[rows])
