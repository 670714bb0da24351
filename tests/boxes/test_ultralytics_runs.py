"""Files that `yolo val` and `yolo predict` really write, for a copy of a few photos."""

import shutil

import numpy as np
import pytest

from oric_lightning.boxes.adapters import from_ultralytics
from oric_lightning.boxes.classes import COCO
from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.errors import InputError
from tests.boxes.writers import write


@pytest.fixture
def photos(real_data, tmp_path):
    """A dataset YAML. Its images lie in two folders, so that `val` flattens their names."""
    for index, image in enumerate(sorted((real_data / "photos" / "images").iterdir())[:12]):
        label = real_data / "photos" / "labels" / f"{image.stem}.txt"
        for kind, file in (("images", image), ("labels", label)):
            write(tmp_path / "set" / kind / "ab"[index % 2] / file.name, file.read_bytes())
    return write(tmp_path / "set" / "data.yaml", {"train": "images", "val": "images", "names": COCO})


@pytest.fixture
def model(real_data, tmp_path, monkeypatch):
    import torch
    from ultralytics import YOLO

    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda name: None)  # it would download one
    threads = torch.get_num_threads()
    yield YOLO(shutil.copy(real_data / "weights" / "yolov8n.pt", tmp_path))
    torch.set_num_threads(threads)


def test_val(model, photos, tmp_path):
    saving = {"save_txt": True, "save_conf": True, "save_json": True, "project": tmp_path, "name": "val"}
    theirs = model.val(data=photos, imgsz=320, plots=False, workers=0, **saving).box.map50
    dataset = read_labels(photos)
    text, results = (
        read_outputs(tmp_path / "val" / name, dataset).boxes for name in ("labels", "predictions.json")
    )

    assert text.counts.tolist() == results.counts.tolist()
    confident = [boxes.where(boxes.score > 0.1) for boxes in (text, results)]
    assert confident[0].class_id.tolist() == confident[1].class_id.tolist()
    np.testing.assert_allclose(confident[0].xyxy, confident[1].xyxy, atol=1e-4)
    # Ultralytics integrates the precision curve a little differently.
    assert mean_average_precision(results, dataset.labels) == pytest.approx(theirs, abs=0.02)


def test_predict(model, photos, tmp_path):
    options = {"source": photos.parent / "images" / "a", "imgsz": 320, "save_txt": True, "project": tmp_path}
    returned = from_ultralytics(model.predict(name="with", save_conf=True, **options))
    dataset = read_labels(photos, photos.parent / "images" / "a")
    saved = read_outputs(tmp_path / "with", dataset).boxes
    assert len(saved) > 10
    assert (saved.images, saved.class_id.tolist()) == (returned.images, returned.class_id.tolist())
    np.testing.assert_allclose(saved.xyxy, returned.xyxy, atol=1e-5)
    np.testing.assert_allclose(saved.score, returned.score, atol=1e-5)

    model.predict(name="without", save_conf=False, **options)
    with pytest.raises(InputError, match="save_conf=True"):
        read_outputs(tmp_path / "without", dataset)
