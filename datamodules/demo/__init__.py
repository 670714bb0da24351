"""The demo: generated scenes, and two tiny detectors that were trained on other scenes."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
import yaml
from tqdm import trange

from datamodules.cache import cached_folder
from datamodules.demo import scenes
from oric_lightning.detectors.weights import file_digest
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.runtime.errors import InputError

IMAGE_SIZES = {"weak": 128, "strong": 160}
TRAINING_SEED = 2**63  # the detectors' own scenes; a demo's seed lies below it


def write_demo(cache_dir: Path, count: int, seed: int) -> Path:
    """A cached folder of `count` scenes: images/, labels/ (YOLO txt) and data.yaml."""
    if count < 1 or not 0 <= seed < TRAINING_SEED:
        raise InputError(
            f"The demo needs a positive count and a seed from 0 to 2^63 - 1, got {count} and {seed}."
        )

    def fill(folder: Path) -> None:
        (folder / "images").mkdir()
        (folder / "labels").mkdir()
        for index in trange(count, desc="Drawing scenes", unit=" scenes"):
            image, xyxy, class_id = scenes.draw_scene(seed, index)
            cv2.imencode(".jpg", image)[1].tofile(folder / "images" / f"scene-{index:06}.jpg")
            rows = np.column_stack([class_id, scenes.centres_and_sizes(xyxy)])
            np.savetxt(folder / "labels" / f"scene-{index:06}.txt", rows, "%g")
        layout = {"train": "images", "val": "images", "names": dict(enumerate(scenes.CLASSES))}
        (folder / "data.yaml").write_text(yaml.safe_dump(layout))

    return cached_folder(cache_dir, "demo", [file_digest(Path(scenes.__file__)), count, seed], fill)


def demo_detector(role: str, device: str = "auto") -> YoloDetector:
    """The "weak" or the "strong" one."""
    if role not in IMAGE_SIZES:
        raise InputError(f"Expected the role weak or strong, got {role!r}.")
    return YoloDetector(weights_file(role), IMAGE_SIZES[role], device=device, batch_size=32)


def weights_file(role: str) -> Path:
    return Path(__file__).with_name(f"{role}.safetensors")
