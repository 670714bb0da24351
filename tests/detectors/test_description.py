import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from datamodules import demo
from oric_lightning.detectors.base import Detector
from oric_lightning.detectors.description import Description, describe
from oric_lightning.detectors.tiled import TiledDetector
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.runtime.errors import InputError


class Own(Detector):
    classes = ("a",)
    detect = None

    def __init__(self, size, session=None):
        self.twice = 2 * size

    def fingerprint(self):
        return {"size": (self.twice,)}


def stored(detector):
    return Description.from_json(json.loads(json.dumps(describe(detector).to_json())))


def test_nested_detectors_are_rebuilt_from_another_working_folder(tmp_path, monkeypatch):
    shutil.copy(demo.weights_file("weak"), tmp_path / "w.safetensors")
    monkeypatch.chdir(tmp_path)
    tiled = TiledDetector(YoloDetector("w.safetensors", 128, conf=0.2), 3, alpha=0.4)
    description = stored(tiled)
    assert description == describe(tiled) and description.classes == tuple(demo.scenes.CLASSES)
    monkeypatch.chdir(tmp_path.parent)
    again = description.rebuild("weak", device="cpu")
    assert again.fingerprint() == description.fingerprint and again.detector.device == "cpu"

    (tmp_path / "run").mkdir()
    (tmp_path / "w.safetensors").rename(tmp_path / "run" / "w.safetensors")
    with pytest.raises(InputError, match=r"strong detector's weights were not found.*weights=FILE"):
        description.rebuild("strong", setting="weights=FILE")
    assert description.rebuild("strong", near=[tmp_path / "run"]).combination == tiled.combination
    with pytest.raises(InputError, match="changed since training"):
        description.rebuild("strong", demo.weights_file("strong"))


def test_the_demo_weights_are_found_in_any_installation():
    description = stored(demo.demo_detector("strong"))
    assert str(Path(demo.__file__).parents[2]) not in str(description)
    assert description.rebuild("strong").weights_file == demo.weights_file("strong").resolve()


def test_a_class_of_your_own_is_rebuilt_if_its_arguments_are_plain():
    assert stored(Own(3)).rebuild("weak").twice == 6
    opaque = Own(3, session=lambda: None)
    description = stored(opaque)
    assert description.matches(pickle.loads(pickle.dumps(opaque))) and not description.matches(Own(4))
    for unbuildable in (description, stored(TiledDetector(opaque))):
        with pytest.raises(InputError, match="cannot be built again"):
            unbuildable.rebuild("weak")


def test_a_password_is_not_handed_out():
    for session in ({"api_key": "x"}, {"headers": {"Authorization": "x"}}, "https://me:x@example.invalid/"):
        assert not describe(Own(3, session)).without_secrets().rebuildable
    assert (
        describe(Own(3, {"api_key": None, "url": "https://example.invalid/"})).without_secrets().rebuildable
    )


def test_another_library_version_or_processor_is_not_a_changed_detector(monkeypatch):
    inner = replace(demo.demo_detector("weak"), precision="auto")
    monkeypatch.setattr("oric_lightning.detectors.yolo._cpu_has_bfloat16", lambda: True)
    descriptions = {one: describe(one) for one in (inner, TiledDetector(inner))}
    monkeypatch.setattr("oric_lightning.detectors.torch_detector.version", lambda library: "99")
    monkeypatch.setattr("oric_lightning.detectors.yolo._cpu_has_bfloat16", lambda: False)
    assert all(description.matches(one) for one, description in descriptions.items())


def test_a_file_cannot_name_code_to_call(tmp_path):
    call = {"kind": "os:makedirs", "arguments": {"name": str(tmp_path / "made")}}
    tiled = Description("oric_lightning.detectors.tiled:TiledDetector", {"detector": call})
    for description in (Description(**call), tiled):
        with pytest.raises(InputError, match="not a Detector"):
            description.rebuild("weak")
    assert not (tmp_path / "made").exists()
