"""Fit an image of any shape into a detector's square input, and map boxes back."""

from __future__ import annotations

from typing import Sequence

import cv2
import numpy as np

PADDING = (114, 114, 114)  # the grey that YOLO models are trained with


def letterbox(image: np.ndarray, size: int, stride: int | None = None) -> np.ndarray:
    """The image with its longer side scaled to `size`, centred on a grey `canvas`."""
    left, top, width, height = placement(image.shape, size, stride)
    rows, columns = canvas(image.shape, size, stride)
    if (height, width) != image.shape[:2]:
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    bottom, right = rows - height - top, columns - width - left
    return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=PADDING)


def network_input(image: np.ndarray, size: int) -> np.ndarray:
    """(1, 3, size, size) float32 RGB in [0, 1]: what a YOLO graph takes for one BGR image."""
    planes = np.ascontiguousarray(letterbox(image, size).transpose(2, 0, 1)[None, ::-1])
    return np.divide(planes, 255, dtype=np.float32)


def to_original(xyxy: np.ndarray, shape: Sequence[int], size: int, stride: int | None = None) -> np.ndarray:
    """Boxes in the canvas's pixels -> normalised to an image of `shape` (height, width), and clipped."""
    left, top, width, height = placement(shape, size, stride)
    origin = np.array([left, top, left, top], np.float32)
    extent = np.array([width, height, width, height], np.float32)
    return ((xyxy - origin) / extent).clip(0, 1)


def canvas(shape: Sequence[int], size: int, stride: int | None = None) -> tuple[int, ...]:
    """The input's height and width: a square or, given a stride, the fewest strides that hold the image."""
    step = stride or size
    return tuple(-(-side // step) * step for side in _scaled(shape, size))


def placement(shape: Sequence[int], size: int, stride: int | None = None) -> tuple[int, int, int, int]:
    """Left, top, width and height of an image of `shape` (height, width) on its canvas."""
    height, width = _scaled(shape, size)
    rows, columns = canvas(shape, size, stride)
    return (columns - width) // 2, (rows - height) // 2, width, height


def _scaled(shape: Sequence[int], size: int) -> tuple[int, ...]:
    scale = size / max(shape[:2])
    return tuple(max(round(side * scale), 1) for side in shape[:2])
