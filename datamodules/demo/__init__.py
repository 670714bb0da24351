"""The demo: generated scenes, and two tiny detectors that were trained on other scenes."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
import yaml

from datamodules.cache import cached_folder
from datamodules.demo import scenes
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.frames import Frames
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.weights import file_digest
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.progress import progress
from oric_lightning.runtime.errors import InputError

IMAGE_SIZES = {"weak": 128, "strong": 160}
TRAINING_SEED = 2**63  # the detectors' own scenes; a demo's seed lies below it


def write_demo(cache_dir: Path, count: int, seed: int) -> Path:
    """A cached folder of `count` scenes: images/, labels/ (YOLO txt) and data.yaml."""
    _check(count, seed)

    def fill(folder: Path) -> None:
        (folder / "images").mkdir()
        (folder / "labels").mkdir()
        for index in progress("Drawing scenes", range(count), unit=" scenes"):
            image, xyxy, class_id = scenes.draw_scene(seed, index)
            cv2.imencode(".jpg", image)[1].tofile(folder / "images" / f"scene-{index:06}.jpg")
            rows = np.column_stack([class_id, scenes.centres_and_sizes(xyxy)])
            np.savetxt(folder / "labels" / f"scene-{index:06}.txt", rows, "%g")
        layout = {"train": "images", "val": "images", "names": dict(enumerate(scenes.CLASSES))}
        (folder / "data.yaml").write_text(yaml.safe_dump(layout))

    return cached_folder(cache_dir, "demo", [file_digest(Path(scenes.__file__)), count, seed], fill)


def write_demo_footage(cache_dir: Path, clips: int, length: int, seed: int) -> Path:
    """A cached folder of videos, each with its labels in a .npy file beside it."""
    from datamodules.demo import moving

    _check(min(clips, length), seed)

    def fill(folder: Path) -> None:
        for index in progress("Drawing clips", range(clips), unit=" clips"):
            path = folder / f"clip-{index:03}.mp4"
            np.save(path.with_suffix(".npy"), moving.write_clip(path, seed, index, length))

    code = [file_digest(Path(str(module.__file__))) for module in (scenes, moving)]
    return cached_folder(cache_dir, "demo", [code, clips, length, seed], fill)


def footage_labels(frames: Frames) -> Boxes:
    """Of all the frames in a folder from `write_demo_footage`."""
    tables = []
    for run in frames.runs:
        tables.append(np.load(Path(frames.paths[run[0]]).with_suffix(".npy")))
        tables[-1][:, 0] += run[0]
    rows = np.concatenate(tables)
    return Boxes.from_rows(frames.ids, scenes.CLASSES, rows[:, 0], rows[:, 1:5], rows[:, 5], kind=rows[:, 6])


def _check(count: int, seed: int) -> None:
    if count < 1 or not 0 <= seed < TRAINING_SEED:
        raise InputError(
            f"The demo needs a positive count and a seed from 0 to 2^63 - 1, got {count} and {seed}."
        )


def may_be_scenes(dataset: Dataset) -> bool:
    """Whether the demo's detectors may be meant: the data has their classes or, with none, tiny frames."""
    if dataset.labels.classes or not len(dataset.frames):
        return dataset.labels.classes == scenes.CLASSES
    return bool(dataset.frames.take(np.array([0])).sizes.max() <= 2 * IMAGE_SIZES["strong"])


def demo_detector(role: str, device: str = "auto") -> YoloDetector:
    """The "weak" or the "strong" one."""
    if role not in IMAGE_SIZES:
        raise InputError(f"Expected the role weak or strong, got {role!r}.")
    return YoloDetector(weights_file(role), IMAGE_SIZES[role], device=device, batch_size=32)


def weights_file(role: str) -> Path:
    return Path(__file__).with_name(f"{role}.safetensors")
