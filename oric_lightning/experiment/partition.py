"""The images that train a detection exit, and the others, which alone train and test the estimator."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.folds import hold_out
from datamodules.sources import Data, load_pair
from oric_lightning.boxes.classes import map_classes
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.detectors.yolo_weights import save_safetensors
from oric_lightning.estimators.detection_exit import DetectionExit
from oric_lightning.experiment.run_folder import PARTITION_FILES
from oric_lightning.runtime.errors import InputError

WEIGHTS, HEAD_IMAGES = PARTITION_FILES


@dataclass(frozen=True)
class Partition:
    cut: dict[str, Any]  # see `describe_cut`
    folder: Path  # holds what `train_head` wrote, until it joins the run's files


def train_head(
    data: Data, whole: YoloDetector, head: DetectionExit, share: float, seed: int, cache_dir: Path, out: Path
) -> None:
    """Write the weak detector's weights, and the ids of the images that they were trained on, into `out`."""
    dataset = data.read(cache_dir, pixels=True)
    if not dataset.frames.has_pixels:
        raise InputError(
            "A detection exit is trained on images, and none were found. Set data.images=FOLDER."
        )
    if (
        dataset.labels.classes
        and map_classes(whole.classes, dataset.labels.classes, data.class_map).max() < 0
    ):
        raise InputError(
            "The model has none of the labels' classes. Name yours: strong=yolo strong.weights=FILE."
        )
    # The model's own boxes show which stills are one clip and, without labels, are the teacher.
    pair, _ = load_pair(replace(data, strict=False), whole, whole, cache_dir)
    own = pair.take(np.sort(hold_out(pair.frames, share, seed)[1]))
    model = head.fit(whole, own.labels, own.frames, cache_dir, seed)
    out.mkdir(parents=True, exist_ok=True)
    save_safetensors(model, out / WEIGHTS, whole.imgsz)
    (out / HEAD_IMAGES).write_text(json.dumps(own.labels.images), "utf-8")


@dataclass(frozen=True)
class Remainder(Data):
    """A data set without the images whose ids a JSON file lists."""

    data: Data
    without: str | Path

    def __post_init__(self) -> None:
        for name in ("only", "sequences", "fps", "groups"):
            object.__setattr__(self, name, getattr(self.data, name, None))

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        dataset = self.data.read(cache_dir, pixels)
        used = set(json.loads(Path(self.without).read_bytes()))
        rest = np.flatnonzero([image not in used for image in dataset.labels.images])
        return replace(
            dataset.take(rest),
            notes=(*dataset.notes, f"labels: {len(used):,} images trained the head, and are left out"),
        )
