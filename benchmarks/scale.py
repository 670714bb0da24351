"""Reading, rewards and evaluation as the data grows.

python -m benchmarks.scale [voc] [coco] [yolo]
"""

from __future__ import annotations

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import real_data
from datamodules.sources import Files, SavedOutputs, load_pair
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.metrics import Ranking
from oric_lightning.metrics.gain import RATIOS, offload_top
from oric_lightning.rewards.reward import Reward
from tests.boxes import writers

FORMATS = {
    "voc": (writers.voc_labels, writers.devkit_outputs),
    "coco": (writers.coco_labels, writers.coco_outputs),
    "yolo": (writers.yolo_labels, writers.yolo_outputs),
}
SIZES = ((1, 1), (10, 1), (10, 60))  # copies of the images, and of the 20 classes


def enlarged(boxes: Boxes, copies: int, class_copies: int) -> Boxes:
    """Copies with confidences of their own. Each image uses one of the copies of the class list."""
    count, rng = len(boxes.images), np.random.default_rng(0)
    image = np.concatenate([boxes.image_index + copy * count for copy in range(copies)])
    return Boxes.from_rows(
        [f"{index:06}" for index in range(copies * count)],
        [f"{name}{copy}" for copy in range(class_copies) for name in boxes.classes],
        image,
        np.tile(np.round(boxes.xyxy * 1024) / 1024, (copies, 1)),
        np.tile(boxes.class_id, copies) + image % class_copies * len(boxes.classes),
        (np.tile(boxes.score, copies) * rng.uniform(0.9, 1, len(image))).round(6),
    )


def real_pair(data: Path) -> Pair:
    weak, strong = (SavedOutputs(data / "voc07" / role) for role in ("weak", "strong"))
    return load_pair(Files(data / "voc07"), weak, strong, Path())[0]


def write_files(data: Path, name: str, size: tuple[int, int], folder: Path) -> list[Path]:
    pair, (write_labels, write_outputs) = real_pair(data), FORMATS[name]
    outputs = [
        write_outputs(enlarged(getattr(pair, role), *size), folder / role) for role in ("weak", "strong")
    ]
    return [write_labels(enlarged(pair.labels, *size), folder), *outputs]


def measure(labels: Path, weak: Path, strong: Path) -> tuple[str, np.ndarray, float]:
    """The size; CPU seconds for reading with checks, rewards and a gain curve; and peak memory in GB."""

    def stages(pair: Pair) -> list[float]:
        ranking = Ranking(pair.labels, pair.weak, pair.strong)
        rewards = Reward()(ranking, seed=0)
        rewarded = time.process_time()
        ranking.mean_ap(offload_top(rewards, np.arange(len(pair)) % 5, pair.labels.id_rank, RATIOS))
        return [rewarded, time.process_time()]

    start = time.process_time()
    pair, _ = load_pair(Files(labels), SavedOutputs(weak), SavedOutputs(strong), Path())
    reading = time.process_time() - start
    stages(pair.take(np.arange(50)))  # loads the compiled kernels
    seconds = np.array([reading, *np.diff([time.process_time(), *stages(pair)])])
    size = f"{len(pair):>6,} images {len(pair.weak):>9,} weak boxes {len(pair.labels.classes):>5,} classes"
    return size, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def growth(data: Path, name: str) -> None:
    first = None
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            paths = in_new_process(write_files, data, name, size, Path(folder))
            described, seconds, peak = in_new_process(measure, *paths)
        first = seconds if first is None else first
        stages = zip(("reading", "rewards", "curve"), seconds, seconds / first, strict=True)
        timings = "  ".join(f"{stage} {taken:5.2f} s ({ratio:4.1f}x)" for stage, taken, ratio in stages)
        print(f"{name:5}{described}  {timings}  {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    for topic in sys.argv[1:] or FORMATS:
        growth(real_data.root(), topic)
