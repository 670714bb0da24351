"""Boxes and maps as the graphs read them. Training and the device share this code."""

from __future__ import annotations

from typing import Sequence

import numpy as np

# The columns of a packed box. Padding is all zeros, with class -1.
CONFIDENCE, CLASS = 4, 5
_FLOAT16_MAX = float(np.finfo(np.float16).max)


def pack(
    xyxy: np.ndarray, class_id: np.ndarray, score: np.ndarray, offsets: Sequence[int], size: int
) -> np.ndarray:
    """(images, size, 6): `x1, y1, x2, y2, confidence, class` of each image's first `size` boxes.

    Rows `offsets[i]:offsets[i + 1]` belong to image i, most confident first.
    """
    packed = np.zeros((len(offsets) - 1, size, 6), np.float32)
    packed[..., CLASS] = -1
    # Plain slices: on a device, with its caches cold, every kind of NumPy call costs more than the copying.
    for image, (start, stop) in enumerate(zip(offsets, offsets[1:])):
        rows = slice(start, min(stop, start + size))
        boxes = packed[image, : rows.stop - start]
        boxes[:, :4], boxes[:, CONFIDENCE], boxes[:, CLASS] = xyxy[rows], score[rows], class_id[rows]
    return packed


def top_rows(offsets: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that packing keeps, and the (images, size) mask of the slots that they fill."""
    slots = offsets[:-1, None] + np.arange(size)
    filled = slots < offsets[1:, None]
    return slots[filled], filled


def to_float16(maps: np.ndarray) -> np.ndarray:
    """Maps as the cache stores them, and so as an estimator was trained on them."""
    return np.clip(maps, -_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
