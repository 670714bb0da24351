"""A monotone calibration, for the boxes that no graph sees."""

from __future__ import annotations

import numpy as np
from scipy.optimize import isotonic_regression

Knots = list[list[float]]
_BOXES_PER_KNOT = 200
_MOST_KNOTS = 32


def fit_knots(confidence: np.ndarray, right: np.ndarray) -> Knots:
    """A strictly rising calibration, so the boxes keep their order. Too few boxes give the identity."""
    count = min(len(right) // _BOXES_PER_KNOT, _MOST_KNOTS)
    if count == 0:
        return [[0.0, 1.0], [0.0, 1.0]]
    edges = np.quantile(confidence, np.arange(1, count) / count)
    _, group = np.unique(np.searchsorted(edges, confidence), return_inverse=True)
    sizes = np.bincount(group)
    x = np.bincount(group, confidence) / sizes
    y = isotonic_regression(np.bincount(group, right) / sizes, weights=sizes).x
    x = np.concatenate(([min(0, x[0]) - 1e-6], x, [max(1, confidence.max()) + 1e-6]))
    y = 0.999 * np.concatenate(([0], y, [1])) + 0.001 * np.linspace(0, 1, len(x))
    return [x.tolist(), y.tolist()]
