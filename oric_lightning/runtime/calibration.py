"""Confidences of the boxes that no graph sees."""

from __future__ import annotations

from typing import Sequence

import numpy as np


def calibrate(confidence: np.ndarray, knots: Sequence[Sequence[float]]) -> np.ndarray:
    """The probability that a box is right, on a rising line through `knots`: (confidences, probabilities)."""
    return np.interp(confidence, knots[0], knots[1])
