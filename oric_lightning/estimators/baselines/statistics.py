"""One number an image, from one number a box."""

from __future__ import annotations

import numpy as np

from oric_lightning.boxes.table import Boxes


def total(boxes: Boxes, values: np.ndarray) -> np.ndarray:
    return np.bincount(boxes.image_index, values, len(boxes.images)).astype(float)


def mean(boxes: Boxes, values: np.ndarray) -> np.ndarray:
    """0 for an image with no box."""
    return total(boxes, values) / np.maximum(boxes.counts, 1)


def largest(boxes: Boxes, values: np.ndarray) -> np.ndarray:
    """At least 0."""
    result = np.zeros(len(boxes.images))
    np.maximum.at(result, boxes.image_index, values)
    return result


def areas(boxes: Boxes) -> np.ndarray:
    """Each box's share of its image."""
    return (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).clip(0, 1).prod(axis=1)


def smallest_area(boxes: Boxes) -> np.ndarray:
    """1 for an image with no box."""
    return 1 - largest(boxes, 1 - areas(boxes))
