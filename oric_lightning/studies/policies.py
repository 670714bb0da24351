"""The budget policies, compared on a run's recorded scores."""

from __future__ import annotations

import csv
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.policies import Bucket, FixedRatio, Policy, TokenBucket, TrackingRatio

ORDERS = ("random", "drifting")
PEAK_FRAMES = 100


class PolicyRow(NamedTuple):
    """Means over the repeats."""

    order: str
    ratio: float
    policy: str
    realised_ratio: float
    peak_ratio: float  # over the busiest PEAK_FRAMES frames in a row of a fold's stream
    reward: float  # summed over the offloaded images of all folds


class FixedBehindBucket:
    """The token bucket's baseline: the same budget, spent on whatever passes one threshold."""

    def __init__(self, scores: np.ndarray, rate: float, depth: float) -> None:
        self._fixed, self._bucket = FixedRatio(scores, rate), Bucket(rate, depth)

    def decide(self, score: float, size: float | None = None) -> bool:
        return self._bucket.step(1, self._fixed.decide(score))


def compare_policies(
    run_dir: str | Path,
    ratios: Sequence[float] = (0.1, 0.2, 0.5),
    depth: float = 5,
    repeats: int = 10,
    seed: int = 0,
) -> list[PolicyRow]:
    """Stream each fold of `scores.csv` through policies that were calibrated on the other folds."""
    if repeats < 1:
        raise InputError(f"Expected at least 1 repeat, got {repeats}.")
    folds, rewards, scores = _read_scores(Path(run_dir).expanduser() / "scores.csv")
    builders: dict[str, Callable[[np.ndarray, float], Policy]] = {
        "fixed": lambda known, ratio: FixedRatio(scores[known], ratio),
        "tracking": lambda known, ratio: TrackingRatio(scores[known], ratio),
        "fixed behind bucket": lambda known, ratio: FixedBehindBucket(scores[known], ratio, depth),
        "token bucket": lambda known, ratio: TokenBucket(scores[known], rewards[known], ratio, depth),
    }
    rng = np.random.default_rng(seed)
    rows = []
    for order in ORDERS:
        streams = [
            (folds != fold, _arrange(np.flatnonzero(folds == fold), scores, order, repeat % 2 == 0, rng))
            for fold, repeat in itertools.product(np.unique(folds), range(repeats))
        ]
        for ratio, (name, build) in itertools.product(ratios, builders.items()):
            totals = np.zeros(3)
            for known, images in streams:
                policy = build(known, ratio)
                sent = np.array([policy.decide(score) for score in scores[images].tolist()])
                totals += sent.sum(), _peak_ratio(sent), rewards[images[sent]].sum()
            means = totals / (repeats * len(scores), len(streams), repeats)
            rows.append(PolicyRow(order, ratio, name, *means.tolist()))
    return rows


def as_table(rows: Sequence[PolicyRow]) -> str:
    """Markdown, aligned for a terminal."""
    line = "| {:8} | {:>5} | {:19} | {:>8} | {:>5} | {:>9} |".format
    header = [
        line("order", "ratio", "policy", "realised", "peak", "reward"),
        line("-" * 8, "----:", "-" * 19, "-------:", "----:", "--------:"),
    ]
    body = [
        line(order, f"{ratio:g}", policy, f"{realised:.3f}", f"{peak:.2f}", f"{reward:.1f}")
        for order, ratio, policy, realised, peak, reward in rows
    ]
    return "\n".join(header + body)


def _arrange(
    images: np.ndarray, scores: np.ndarray, order: str, rising: bool, rng: np.random.Generator
) -> np.ndarray:
    """Shuffled or, for a drift, sorted by the score's rank plus noise of twice its spread."""
    images = rng.permutation(images)
    if order == "random":
        return images
    ranks = np.argsort(np.argsort(scores[images], kind="stable"))
    trend = ranks + rng.normal(0, 2 * ranks.std(), len(images))
    return images[np.argsort(trend if rising else -trend)]


def _peak_ratio(sent: np.ndarray) -> float:
    frames = min(PEAK_FRAMES, len(sent))
    return np.convolve(sent, np.ones(frames), "valid").max() / frames


def _read_scores(path: Path) -> np.ndarray:
    """Folds, rewards and scores."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the folder of a finished `oric train` run.")
    rows = []
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        reader = csv.DictReader(file)
        for row in reader:
            try:
                numbers = [float(row[column]) for column in ("fold", "reward", "score")]
            except (KeyError, TypeError, ValueError):
                numbers = [math.nan]
            if not all(map(math.isfinite, numbers)):
                raise InputError(
                    f"{path}, line {reader.line_num}: expected numbers for fold, reward and score."
                )
            rows.append(numbers)
    if len({fold for fold, _, _ in rows}) < 2:
        raise InputError(f"{path}: expected at least two folds, so that one can be calibrated on the others.")
    return np.array(rows).T
