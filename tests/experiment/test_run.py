import csv
import json
import os
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from oric_lightning.boxes.table import Boxes
from oric_lightning.experiment.checkpoint import load_checkpoint
from oric_lightning.experiment.crossval import Protocol
from oric_lightning.experiment.run import run_experiment
from oric_lightning.experiment.run_files import write_run_files
from oric_lightning.experiment.summary import summarise
from oric_lightning.experiment.tables import write_table
from oric_lightning.runtime.budget import Budget
from oric_lightning.runtime.errors import InputError
from tests.builders import awkward_pair, learnable_pair
from tests.methods import maps_for, quick_method
from tests.oracles import mixed, pycocotools_map

PROTOCOL = Protocol(folds=3, workers=1)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run, folder = (
        run_experiment(learnable_pair(images=600), quick_method(), PROTOCOL),
        tmp_path_factory.mktemp("run"),
    )
    write_run_files(run, {"seed": 0}, folder)
    return run, folder


def read_boxes(path, labels):
    table = pq.read_table(path).to_pydict()
    owner = [labels.images.index(image) for image in table["image"]]
    xyxy = np.column_stack([table[corner] for corner in ("x1", "y1", "x2", "y2")])
    return Boxes.from_rows(labels.images, labels.classes, owner, xyxy, table["class_id"], table["score"])


@pytest.mark.parametrize("ratio", [0.0, 0.2, 0.55])
def test_pycocotools_reproduces_the_figures_from_the_run_files(finished, ratio):
    run, folder = finished
    labels = run.pair.labels
    rows = list(csv.DictReader((folder / "scores.csv").read_text().splitlines()))
    sent = set()
    for fold in {row["fold"] for row in rows}:
        ranked = sorted((-float(row["score"]), row["image"]) for row in rows if row["fold"] == fold)
        sent |= {image for _, image in ranked[: round(ratio * len(ranked))]}
    offload = [image in sent for image in labels.images]
    local, offloaded = (
        read_boxes(folder / f"boxes-{side}.parquet", labels) for side in ("local", "offloaded")
    )

    figures = json.loads((folder / "metrics.json").read_text())
    weak, strong = (pycocotools_map(boxes, labels) for boxes in (run.pair.weak, run.pair.strong))
    for name, boxes in (("system", (local, offloaded)), ("routing", (run.pair.weak, run.pair.strong))):
        expected = pycocotools_map(mixed(*boxes, offload), labels)
        assert figures["map"][name][str(ratio)] == pytest.approx(expected, abs=1e-9)
        assert figures["gain"][name][str(ratio)] == pytest.approx(100 * (expected - weak) / (strong - weak))


def test_the_estimator_lands_between_random_and_the_oracle(finished):
    gain = {name: by_ratio["0.2"] for name, by_ratio in finished[0].figures()["gain"].items()}
    assert gain["random"] + 10 < gain["routing"] < gain["oracle"]


@pytest.mark.parametrize("ratio", [0.05, 0.2])
def test_the_device_figures_are_those_of_the_default_policy_on_each_fold(finished, ratio):
    run, _ = finished
    result, labels, figures = run.result, run.pair.labels, run.figures()
    policies = [Budget(ratio=ratio).build(*model.calibration[1:]) for model in result.models]
    stream = sorted(zip(labels.images, result.folds, result.scores, strict=True))
    sent = {image: policies[fold].decide(score) for image, fold, score in stream}
    offload = [sent[image] for image in labels.images]
    expected = pycocotools_map(mixed(result.local, result.offloaded, offload), labels)
    assert figures["default_policy"]["map"][str(ratio)] == pytest.approx(expected, abs=1e-9)
    assert figures["realised_ratio"][str(ratio)] == np.mean(offload) == pytest.approx(ratio, abs=0.03)
    (row,) = (line for line in summarise(run).splitlines() if line.startswith("on a device"))
    assert float(row.split()[-2]) == pytest.approx(figures["default_policy"]["gain"]["0.2"], abs=0.051)


def test_the_checkpoint_holds_the_final_model(finished):
    run, folder = finished
    final, checkpoint = run.result.final, load_checkpoint(folder / "model.ckpt")
    held_out = np.array([run.pair.labels.images.index(image) for image in checkpoint.calibration.images])
    assert len(held_out) == 120
    assert checkpoint.score(run.pair.weak.take(held_out)) == pytest.approx(final.calibration.scores)
    assert np.array_equal(checkpoint.calibration.rewards, run.rewards[held_out])

    outputs = run.method.refining.prepare(run.pair)
    assert checkpoint.refiner.steps == final.refiner.steps != []
    assert np.array_equal(checkpoint.refiner.local(outputs).score, final.refiner.local(outputs).score)
    assert np.array_equal(checkpoint.refiner.offloaded(outputs).score, final.refiner.offloaded(outputs).score)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_runs_no_code(finished, tmp_path):
    content = torch.load(finished[1] / "model.ckpt")
    for change, message in (
        ({"config": MakesFolder(tmp_path / "ran")}, "expected a model.ckpt"),
        ({"network": "os:mkdir"}, "which is not a Network"),
        ({"format_version": 99}, "upgrade oric-lightning"),
    ):
        torch.save(content | change, tmp_path / "model.ckpt")
        with pytest.raises(InputError, match=message):
            load_checkpoint(tmp_path / "model.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["boxset", "mlp", "cnn"])
def test_a_few_awkward_images_train_and_reload(name, tmp_path):
    pair = awkward_pair(0, images=20)
    maps = maps_for(name, pair)
    run = run_experiment(pair, quick_method(name), replace(PROTOCOL, folds=2), maps)
    write_run_files(run, {}, tmp_path)
    assert np.isfinite(load_checkpoint(tmp_path / "model.ckpt").score(pair.weak, maps)).all()
    assert "A fold's context holds 9 images, not 50" in summarise(run)


def test_a_weak_detector_that_finds_nothing():
    pair = learnable_pair(images=60)
    pair = replace(pair, weak=pair.weak.where(np.zeros(len(pair.weak), bool)))
    run = run_experiment(pair, quick_method(), replace(PROTOCOL, folds=2), final=False)
    assert run.figures()["gain"]["routing"]["1.0"] == pytest.approx(100)
    assert "Rescoring did not help on the inner split, and is left out of 2 of 2 folds." in run.notes


def test_gain_is_undefined_when_the_strong_detector_is_no_better():
    pair = learnable_pair(images=60)
    swapped = replace(pair, weak=pair.strong, strong=pair.weak)
    run = run_experiment(swapped, quick_method("mlp", False, False), replace(PROTOCOL, folds=2), final=False)
    assert set(run.figures()["gain"]["routing"].values()) == {None}
    assert "no better than the weak one" in summarise(run) and "nan" not in summarise(run)


def test_image_ids_stay_text(tmp_path):
    write_table(tmp_path / "t.csv", ["007", 'é, "x"', "-a3X_01", "=SUM(A1)"], reward=np.arange(4) / 3)
    rows = list(csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines()))
    assert [row[0] for row in rows] == ["image", "007", 'é, "x"', "-a3X_01", "'=SUM(A1)"]
    assert float(rows[2][1]) == 1 / 3
