"""Fit an image of any shape into a detector's square input, and map boxes back."""

from __future__ import annotations

from typing import Sequence

import cv2
import numpy as np

PADDING = (114, 114, 114)  # the grey that YOLO models are trained with


def letterbox(image: np.ndarray, size: int) -> np.ndarray:
    """(size, size, 3): the image with its longer side scaled to `size`, centred on grey."""
    left, top, width, height = placement(image.shape, size)
    if (height, width) != image.shape[:2]:
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    bottom, right = size - height - top, size - width - left
    return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=PADDING)


def network_input(image: np.ndarray, size: int) -> np.ndarray:
    """(1, 3, size, size) float32 RGB in [0, 1]: what a YOLO graph takes for one BGR image."""
    planes = np.ascontiguousarray(letterbox(image, size).transpose(2, 0, 1)[None, ::-1])
    return np.divide(planes, 255, dtype=np.float32)


def to_original(xyxy: np.ndarray, shape: Sequence[int], size: int) -> np.ndarray:
    """Boxes in the square's pixels -> normalised to an image of `shape` (height, width), and clipped."""
    left, top, width, height = placement(shape, size)
    origin = np.array([left, top, left, top], np.float32)
    extent = np.array([width, height, width, height], np.float32)
    return ((xyxy - origin) / extent).clip(0, 1)


def placement(shape: Sequence[int], size: int) -> tuple[int, int, int, int]:
    """Left, top, width and height of an image of `shape` (height, width) within the square."""
    scale = size / max(shape[:2])
    height, width = (max(round(side * scale), 1) for side in shape[:2])
    return (size - width) // 2, (size - height) // 2, width, height
