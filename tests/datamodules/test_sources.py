from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from datamodules.demo import demo_detector
from datamodules.sources import Coco, Files, SavedOutputs, load_pair
from oric_lightning.detectors.base import Detector, DetectorOutput
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError
from tests.boxes import writers
from tests.builders import learnable_pair


class BrightSpot(Detector):
    """Reports the bright part of an image once in each of its classes."""

    classes = ("kite", "motorcycle", "truck")

    def fingerprint(self):
        return {}

    def detect(self, images, taps=()):
        found = []
        for image in images:
            rows, columns = np.nonzero(image.mean(2) > 127)
            box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / (
                image.shape[1::-1] * 2
            )
            found.append(Detections(np.tile(box, (3, 1)), np.arange(3), np.array([0.9, 0.8, 0.7])))
        means = np.array([image.mean() for image in images]).reshape(-1, 1, 1, 1)
        return DetectorOutput(found, dict.fromkeys(taps, means))


def spot(root, name, stated=(64, 32), turned=False, mode="RGB"):
    """An upright 64x32 image with a labelled bright box, which may be stored on its side."""
    pixels = np.zeros((32, 64), np.uint8)
    pixels[8:24, 8:24] = 255
    exif = Image.Exif()
    exif[0x0112] = 6 if turned else 1
    image = (
        Image.fromarray(pixels.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(pixels).convert(mode)
    )
    image.rotate(90 * turned, expand=True).save(writers.write(root / "images" / name, b""), exif=exif)
    objects = [(label, (8, 8, 24, 24), "") for label in ("motorbike", "car")]
    writers.write((root / "labels" / name).with_suffix(".xml"), writers.voc_xml(objects, stated))


@pytest.fixture
def saved(tmp_path):
    pair = learnable_pair(images=30)
    data = Files(writers.voc_labels(pair.labels, tmp_path))
    return pair, data, SavedOutputs(writers.yolo_outputs(pair.weak, tmp_path / "weak"))


def test_live_detectors_map_by_name_and_write_only_to_the_cache(tmp_path):
    root = tmp_path / "data"
    spot(root, "a.png")
    spot(root, "b.png")
    before = writers.snapshot(root)
    data = Files(root, class_map={"truck": "car"})
    pair, maps = load_pair(data, BrightSpot(), BrightSpot(), tmp_path / "cache", taps=["backbone"])
    assert [pair.labels.classes[index] for index in pair.weak.class_id] == ["motorbike", "car"] * 2
    assert maps["backbone"].shape == (2, 1, 1, 1)
    assert any("left out" in note and note.endswith(": kite") for note in pair.notes)
    assert writers.snapshot(root) == before


def test_pixels_and_labels_agree_for_every_kind_of_image(tmp_path):
    spot(tmp_path, "turned.jpg", turned=True)
    spot(tmp_path, "unsized.jpg", stated=(0, 0), turned=True)
    for name, mode in (("grey.jpg", "L"), ("cmyk.jpg", "CMYK"), ("alpha.png", "RGBA"), ("deep.png", "I;16")):
        spot(tmp_path, name, mode=mode)
    pair, _ = load_pair(
        Files(tmp_path, class_map={"truck": "car"}), BrightSpot(), BrightSpot(), tmp_path / "cache"
    )
    np.testing.assert_allclose(pair.weak.xyxy, pair.labels.xyxy)
    assert mean_average_precision(pair.weak, pair.labels) == 1


def test_labels_that_state_the_size_before_turning_are_refused(tmp_path):
    spot(tmp_path, "a.jpg", stated=(32, 64), turned=True)
    with pytest.raises(InputError, match=r"a\.jpg is 64x32 once its EXIF .* state 32x64"):
        load_pair(Files(tmp_path), BrightSpot(), BrightSpot(), tmp_path / "cache")


def test_a_corrupt_image_is_named_and_the_finished_work_is_kept(tmp_path, monkeypatch):
    for name in ("a.png", "b.png", "c.png"):
        spot(tmp_path, name)
    writers.write(tmp_path / "images" / "b.png", b"broken")
    with pytest.raises(InputError, match=r"b\.png"):
        load_pair(Files(tmp_path), BrightSpot(), BrightSpot(), tmp_path / "cache")
    (tmp_path / "images" / "b.png").unlink()
    monkeypatch.delattr(BrightSpot, "detect")
    assert load_pair(Files(tmp_path), BrightSpot(), BrightSpot(), tmp_path / "cache")[0].weak.images == (
        "a",
        "c",
    )


def test_saved_outputs_have_no_maps(saved, tmp_path):
    _, data, outputs = saved
    with pytest.raises(InputError, match=r"no 'backbone' map .* input=output.* weak=yolo"):
        load_pair(data, outputs, outputs, tmp_path, taps=["backbone"])


def test_a_live_detector_needs_images(saved, tmp_path):
    _, data, outputs = saved
    with pytest.raises(InputError, match=r"data\.images=FOLDER.* strong=saved"):
        load_pair(data, outputs, BrightSpot(), tmp_path)


def test_the_demo_detectors_are_refused_on_other_data_before_any_download(saved, tmp_path):
    _, data, outputs = saved
    for other in (data, Coco(url="not a URL")):
        with pytest.raises(InputError, match=r"strong=demo .* strong=saved .* strong=yolo"):
            load_pair(other, outputs, demo_detector("strong"), tmp_path)


def test_a_near_zero_map_stops_the_run_unless_allowed(saved, tmp_path):
    pair, data, outputs = saved
    shrunk = SavedOutputs(
        writers.yolo_outputs(replace(pair.strong, xyxy=pair.strong.xyxy / 5), tmp_path / "small")
    )
    with pytest.raises(InputError, match=r"(?s)strong detector's mAP is 0\.0.*data\.strict=false"):
        load_pair(data, outputs, shrunk, tmp_path)
    allowed, _ = load_pair(replace(data, strict=False), outputs, shrunk, tmp_path)
    assert allowed.notes[-1].startswith("problem: The strong detector's mAP")
