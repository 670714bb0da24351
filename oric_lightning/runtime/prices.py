"""The token bucket's two tables: what a frame is expected to add, and what tokens are worth."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

RANKS = 512
MAX_LEVELS = 256
DISCOUNT = 0.9999
BLUR = 0.1  # in ranks
PRIOR_WEIGHT = 0.25


def expected_rewards(scores: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """The expected reward at RANKS evenly spaced ranks of the score: smooth and rising."""
    _, tie, counts = np.unique(scores, return_inverse=True, return_counts=True)
    # One frame with a rare class can outweigh hundreds of others.
    clipped = rewards.clip(*np.quantile(rewards, [0.01, 0.99]))
    ordered = np.repeat(np.bincount(tie, clipped) / counts, counts)
    ranks = (np.arange(RANKS) + 0.5) / RANKS
    places = (np.arange(len(ordered)) + 0.5) / len(ordered)
    kernel = np.exp(-0.5 * ((ranks[:, None] - ranks) / BLUR) ** 2)
    smooth = kernel @ np.interp(ranks, places, _rising(ordered)) / kernel.sum(1)
    # A small sample can come out flat by chance, and a flat curve would ignore the scores. So lean
    # towards exponentially distributed rewards with the same mean.
    prior = -np.log(1 - ranks) * (abs(smooth.mean()) or 1.0)
    return (1 - PRIOR_WEIGHT) * smooth + PRIOR_WEIGHT * prior


def _rising(values: np.ndarray) -> np.ndarray:
    """The nearest non-decreasing sequence, by pooling adjacent violators."""
    means: list[float] = []
    sizes: list[int] = []
    for mean in values.tolist():
        size = 1
        while means and means[-1] >= mean:
            earlier = sizes.pop()
            mean = (means.pop() * earlier + mean * size) / (earlier + size)
            size += earlier
        means.append(mean)
        sizes.append(size)
    return np.repeat(means, sizes)


def level_values(expected: np.ndarray, rate: float, depth: float) -> np.ndarray:
    """The discounted reward still to come, at evenly spaced token levels from 0 to `depth`. A frame costs 1.

    Solves V(n) = E max(g V(n + rate), reward + g V(n - 1 + rate)), where sending needs n >= 1. Plain value
    iteration takes thousands of sweeps to get there. Here each sweep is followed by the exact value of the
    thresholds that it chose (policy iteration), and about ten are enough.
    """
    levels = np.linspace(0, depth, _steps(rate, depth) + 1)
    kept, sent = _landing(levels, levels + rate), _landing(levels, levels + rate - 1)
    best_first = np.concatenate(([0], np.cumsum(expected[::-1]))) / len(expected)
    values, chosen = np.zeros(len(levels)), None
    for _ in range(100):
        prices = DISCOUNT * ((kept - sent) @ values)
        worth_it = (len(expected) - np.searchsorted(expected, prices, "right")) * (levels >= 1 - 1e-9)
        if chosen is not None and np.array_equal(worth_it, chosen):
            break
        chosen = worth_it
        moves = kept + (chosen / len(expected))[:, None] * (sent - kept)
        values = np.linalg.solve(np.eye(len(levels)) - DISCOUNT * moves, best_first[chosen])
    return DISCOUNT * (values - values[0])


def _steps(rate: float, depth: float) -> int:
    """As few steps as hit every level that whole images can leave, if that is at most MAX_LEVELS."""
    steps = depth * Fraction(rate).limit_denominator(MAX_LEVELS).denominator
    exact = abs(rate * steps / depth - round(rate * steps / depth)) < 1e-9 and steps == round(steps)
    return round(steps) if exact and steps <= MAX_LEVELS else MAX_LEVELS


def _landing(levels: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """(levels, levels): row i splits `tokens[i]` between the two levels around it."""
    return np.maximum(1 - np.abs(tokens.clip(0, levels[-1])[:, None] - levels) / levels[1], 0)
