from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from datamodules.demo import TRAINING_SEED, demo_detector, weights_file, write_demo
from datamodules.demo.scenes import CLASSES, draw_scene
from datamodules.demo.train_detectors import train_detector
from datamodules.detector_pass import run_detector
from datamodules.sequences import find_sequences
from datamodules.sources import DemoFootage, Footage, load_pair
from oric_lightning.boxes.frames import Frames
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.detectors.yolo_weights import save_safetensors
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError


def written_labels(folder, images):
    labels = []
    for image in images:
        rows = np.array((folder / "labels" / f"{image}.txt").read_text().split(), float).reshape(-1, 5)
        xyxy = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])
        labels.append(Detections(xyxy, rows[:, 0].astype(int), np.ones(len(rows))))
    return Boxes.from_detections(list(images), CLASSES, labels)


def test_the_strong_detector_is_clearly_stronger(tmp_path):
    folder = write_demo(tmp_path, 150, seed=3)
    images = {path.stem: path for path in sorted((folder / "images").iterdir())}
    labels = written_labels(folder, images)
    weak, strong = (
        mean_average_precision(run_detector(demo_detector(role), images, tmp_path).boxes, labels)
        for role in ("weak", "strong")
    )
    assert len(images) == 150
    assert 0.3 < weak < strong - 0.15


def test_the_moving_scenes_fit_their_labels_and_are_clips_even_as_stills(tmp_path):
    data, detectors = DemoFootage(clips=4, length=40, seed=3), list(map(demo_detector, ("weak", "strong")))
    pair, _ = load_pair(data, *detectors, tmp_path)
    weak, strong = (mean_average_precision(boxes, pair.labels) for boxes in (pair.weak, pair.strong))
    assert not pair.teacher and 0.1 < weak < strong - 0.1
    stills = Frames.of([f"{number:06}" for number in range(len(pair))])
    assert find_sequences(stills, [pair.weak, pair.strong]).clip.min() == 0

    hidden, _ = load_pair(replace(data, labels="teacher"), *detectors, tmp_path)
    raw, _ = load_pair(Footage(Path(pair.frames.paths[0]).parent), *detectors, tmp_path)
    assert hidden.teacher and hidden.true_labels is None and hidden.digest() == raw.digest()


def test_scenes_follow_their_seed():
    np.testing.assert_array_equal(draw_scene(1, 2).image, draw_scene(1, 2).image)
    assert not np.array_equal(draw_scene(1, 2).image, draw_scene(2, 2).image)


def test_the_training_scenes_cannot_be_a_demo(tmp_path):
    with pytest.raises(InputError, match="seed"):
        write_demo(tmp_path, 5, TRAINING_SEED)


def test_the_training_script_still_makes_the_committed_architecture(tmp_path):
    save_safetensors(train_detector("weak", steps=2), tmp_path / "new.safetensors")
    new, committed = YoloDetector(tmp_path / "new.safetensors"), demo_detector("weak")
    assert (new.model.yaml, new.classes) == (committed.model.yaml, CLASSES)
    assert sum(weights_file(role).stat().st_size for role in ("weak", "strong")) < 5e6
