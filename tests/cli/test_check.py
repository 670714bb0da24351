from dataclasses import replace

import cv2
import numpy as np
import pytest

from oric_lightning.cli.main import main
from oric_lightning.metrics import mean_average_precision
from tests.boxes import writers
from tests.builders import learnable_pair

PAIR = learnable_pair(images=30)


@pytest.fixture
def oric(tmp_path):
    def run(command, *overrides, weak=PAIR.weak, strong=PAIR.strong, labels=writers.yolo_labels):
        root = tmp_path / "data"
        arguments = ["data=files", f"data.labels={labels(PAIR.labels, root)}"]
        for role, boxes in (("weak", weak), ("strong", strong)):
            arguments += [f"{role}=saved", f"{role}.path={writers.pixel_outputs(boxes, root / role)}"]
        before = writers.snapshot(root)
        main(
            [
                command,
                *arguments,
                f"run_dir={tmp_path / 'run'}",
                f"cache_dir={tmp_path / 'cache'}",
                *overrides,
            ]
        )
        assert writers.snapshot(root) == before

    return run


@pytest.mark.parametrize("labels", [writers.yolo_labels, writers.coco_labels])
def test_it_reports_the_join_and_both_maps_and_draws_a_picture(oric, labels, tmp_path, capsys):
    renamed = replace(PAIR.weak, classes=("lorry", *PAIR.weak.classes[1:]))
    oric("check", "data.class_map={lorry:class0}", weak=renamed, labels=labels)
    out = capsys.readouterr().out
    assert "lorry -> class0" in out
    assert f"weak {mean_average_precision(PAIR.weak, PAIR.labels):.4f}" in out
    assert f"strong {mean_average_precision(PAIR.strong, PAIR.labels):.4f}" in out
    picture = cv2.imread(str(tmp_path / "run" / "check.jpg")).astype(int)
    assert (picture.max(2) - picture.min(2) > 100).mean() > 0.005  # only boxes have colour


def test_a_misread_fails_every_command_but_still_gets_its_picture(oric, tmp_path, capsys):
    shrunk = replace(PAIR.weak, xyxy=PAIR.weak.xyxy / 5)
    with pytest.raises(SystemExit, match=r"weak detector's mAP is 0\.0"):
        oric("reward", weak=shrunk)
    with pytest.raises(SystemExit, match="would stop at the problems"):
        oric("check", weak=shrunk)
    assert "problem: The weak detector's mAP" in capsys.readouterr().out
    assert (tmp_path / "run" / "check.jpg").exists()
    oric("check", "data.strict=false", weak=shrunk)


def test_swapped_detectors_are_pointed_out(oric, capsys):
    oric("check", weak=PAIR.strong, strong=PAIR.weak)
    assert "strong detector is no better" in capsys.readouterr().out


def test_a_poor_detector_is_not_called_misread(oric, capsys):
    rows = np.arange(len(PAIR.weak))
    poor = replace(PAIR.weak, xyxy=np.where((rows % 7 == 0)[:, None], PAIR.weak.xyxy, PAIR.weak.xyxy / 50))
    oric("check", weak=poor)
    out = capsys.readouterr().out
    assert "may just be a poor detector" in out and "box format" not in out
