"""The policies on real rewards: the bucket against its baseline, and their speed.

The score is a plain rule, the summed c x (1 - c) of the weak boxes' confidences, so nothing is trained.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import real_data
from datamodules.sources import Files, SavedOutputs, load_pair
from oric_lightning.metrics import Ranking
from oric_lightning.rewards import Reward
from oric_lightning.runtime.policies import FixedRatio, TokenBucket, TrackingRatio
from oric_lightning.studies.policies import FixedBehindBucket

SPLITS, RATIO = 5, 0.2


def run(policy, scores):
    return np.array([policy.decide(score) for score in scores.tolist()])


def seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def main():
    photos = real_data.root() / "photos"
    with tempfile.TemporaryDirectory() as cache:
        weak, strong = SavedOutputs(photos / "weak"), SavedOutputs(photos / "strong")
        pair, _ = load_pair(Files(photos / "labels"), weak, strong, Path(cache))
    rewards = Reward()(Ranking(pair.labels, pair.weak, pair.strong), seed=0)
    scores = np.bincount(pair.weak.image_index, pair.weak.score * (1 - pair.weak.score), len(pair))
    splits = [np.array_split(np.random.default_rng(seed).permutation(len(pair)), 2) for seed in range(SPLITS)]

    print(f"Calibrated on half of photos, streaming the other half, over {SPLITS} splits")
    for depth in (2, 5, 20):
        table = fixed = 0.0
        for known, images in splits:
            bucket = TokenBucket(scores[known], rewards[known], RATIO, depth)
            table += rewards[images] @ run(bucket, scores[images])
            fixed += rewards[images] @ run(FixedBehindBucket(scores[known], RATIO, depth), scores[images])
        print(f"depth {depth:2}: the bucket earns {table / fixed:.3f} x a fixed threshold behind it")

    fixed, bucket = FixedRatio(scores, RATIO), TokenBucket(scores, rewards, RATIO, 5)
    baseline = min(
        seconds(lambda: [score > np.quantile(scores, 0.8) for score in scores[:200]]) for _ in range(5)
    )
    print(f"np.quantile per frame  {1e6 * baseline / 200:.1f} us")
    for policy in (fixed, TrackingRatio(scores, RATIO), bucket):
        best = min(seconds(run, policy, scores) for _ in range(5))
        print(f"{type(policy).__name__:22} {1e6 * best / len(scores):.1f} us a decision")
    best = min(seconds(TokenBucket, scores, rewards, 0.137, 100) for _ in range(5))
    print(f"the largest bucket table takes {1e3 * best:.0f} ms")


if __name__ == "__main__":
    main()
