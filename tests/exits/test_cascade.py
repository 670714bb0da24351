from dataclasses import replace

import numpy as np
import pytest
import torch

from datamodules.modules import observed
from datamodules.observations import Observations
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.cnn import object_totals
from oric_lightning.experiment.cascade import CascadeRanking, Early, deciding_stage
from oric_lightning.experiment.checkpoint import load_checkpoint, save_checkpoint
from oric_lightning.experiment.crossval import Protocol, cross_validate
from oric_lightning.experiment.run import run_experiment
from oric_lightning.metrics import Metric
from oric_lightning.metrics.gain import offload_top
from oric_lightning.metrics.ranking import mean_average_precision
from oric_lightning.runtime.budget import Budget
from oric_lightning.runtime.errors import InputError
from tests.builders import awkward_pair
from tests.exits.methods import cascade_method, data_with_maps
from tests.experiment.test_protocol import scrambled

PROTOCOL = Protocol(folds=2, holdout=0.3, workers=1)


@pytest.fixture(scope="module")
def data():
    return data_with_maps()


@pytest.fixture(scope="module")
def run(data):
    return run_experiment(data[0], cascade_method(), PROTOCOL, data[1])


def one_by_one(scores, folds, offload):
    """Each image walks through the stages, against the lowest score that its fold offloads."""
    stages = []
    for row, fold in zip(scores, folds, strict=True):
        threshold = scores[offload & (folds == fold)].max(axis=1, initial=-np.inf).min(initial=np.inf)
        stages.append(next((i for i, score in enumerate(row) if score >= threshold), len(row) - 1))
    return np.array(stages)


def returned(tables, choice):
    found = [tables[table].detections(index) for index, table in enumerate(choice)]
    return Boxes.from_detections(tables[0].images, tables[0].classes, found)


@pytest.mark.parametrize("seed", range(6))
def test_the_map_is_that_of_the_boxes_that_each_image_returns(seed):
    pair, rng = awkward_pair(seed, images=30), np.random.default_rng(seed)
    tables = pair.weak, pair.strong, pair.strong.where(rng.random(len(pair.strong)) < 0.6)
    scores, folds, metric = rng.random((30, 3)), rng.integers(0, 2, 30), Metric(("coco", "yolov5")[seed % 2])
    ranking = CascadeRanking(pair.labels, *tables[:2], metric, Early(scores, tables[2]), folds)
    masks = offload_top(scores.max(axis=1), folds, pair.labels.id_rank, (0, 0.3, 0.7, 1))
    kept = np.flatnonzero(rng.random(30) < 0.7)
    in_part = ranking.mean_ap(masks, np.isin(np.arange(30), kept))
    for mask, got, part in zip(masks, ranking.mean_ap(masks), in_part, strict=True):
        stages = one_by_one(scores, folds, mask)
        assert (deciding_stage(scores, folds, mask) == stages).all()
        boxes = returned(tables, np.where(stages < 2, 2, mask))
        assert got == pytest.approx(mean_average_precision(boxes, pair.labels, metric))
        assert part == pytest.approx(mean_average_precision(boxes.take(kept), pair.labels.take(kept), metric))


def test_images_leave_at_the_exit_that_knows(run):
    result = run.result
    assert result.scores == pytest.approx(result.early.scores.max(axis=1), abs=1e-6)
    (mask,) = offload_top(result.scores, result.folds, run.pair.labels.id_rank, [0.5])
    noise, telling, _ = np.bincount(deciding_stage(result.early.scores, result.folds, mask), minlength=3)
    assert telling > 100 and noise < telling / 4
    assert run.figures()["left_early"]["0.5"] == (noise + telling) / len(mask)
    assert run.figures()["realised_ratio"]["0.5"] == pytest.approx(0.5, abs=0.1)


def test_the_system_does_not_merge_an_image_that_left_early(run):
    result = run.result
    assert any("merge" in model.refiner.steps for model in result.models)
    assert result.early.boxes.counts.tolist() == run.pair.strong.counts.tolist()
    (mask,) = offload_top(result.scores, result.folds, run.pair.labels.id_rank, [0.5])
    early = one_by_one(result.early.scores, result.folds, mask) < 2
    boxes = returned((result.local, result.offloaded, result.early.boxes), np.where(early, 2, mask))
    expected = mean_average_precision(boxes, run.pair.labels)
    assert run.evaluation.curves["system"].mean_ap[50] == pytest.approx(expected)


def test_the_default_policy_is_replayed_through_the_exits(run):
    result, outcome = run.result, np.zeros(len(run.pair), int)
    policies = [Budget(ratio=0.5).build(*model.calibration[1:]) for model in result.models]
    for image in np.argsort(run.pair.labels.images):
        policy = policies[result.folds[image]]
        early = any(policy.leave("exit", score) for score in result.early.scores[image, :-1])
        outcome[image] = 2 if early else policy.decide(result.scores[image])
    boxes = returned((result.local, result.offloaded, result.early.boxes), outcome)
    expected = mean_average_precision(boxes, run.pair.labels)
    assert set(outcome) == {0, 1, 2}
    assert run.figures()["default_policy"]["map"]["0.5"] == pytest.approx(expected)


def test_a_test_folds_labels_change_no_exit(data, run):
    pair, maps = data
    tested = run.result.folds == 0
    labels, strong = scrambled(pair.labels, tested), scrambled(pair.strong, tested)
    method = cascade_method(rescore=False, merge=False)
    changed = cross_validate(replace(pair, labels=labels, strong=strong), method, PROTOCOL, maps, final=False)
    assert (changed.early.scores[tested] == run.result.early.scores[tested]).all()
    assert (changed.early.scores[~tested] != run.result.early.scores[~tested]).any()


def test_an_exit_is_as_sure_as_it_says(data, run):
    module, observations = run.result.final.estimator.module, Observations.of(data[0].weak, data[1])
    first, second = (
        list(map(module.scorer.encoded, observed(observations.take(np.arange(250) + start), 8)))
        for start in (0, 250)
    )
    for certainty in (0.6, 0.9):
        copy = module.make_network(module.network.spec, certainty=certainty).requires_grad_(False).eval()
        copy.load_state_dict(module.network.state_dict())
        copy.calibrate(first)
        stages = torch.cat(list(map(copy.stages, second)))
        assert (stages[:, -1] >= stages[:, 1]).float().mean() == pytest.approx(certainty, abs=0.12)
        assert copy.weights.tolist() == pytest.approx([0, 0.4])


def test_the_checkpoint_holds_the_cascade(data, run, tmp_path):
    pair, maps = data
    save_checkpoint(run.result.final, pair, {}, tmp_path / "model.ckpt")
    expected = run.result.final.estimator.score(Observations.of(pair.weak, maps))
    assert (load_checkpoint(tmp_path / "model.ckpt").score(pair.weak, maps) == expected).all()


def test_without_a_certainty_the_boxes_and_the_map_decide_together(data, run):
    method = cascade_method(None, rescore=False, merge=False)
    joint = cross_validate(data[0], method, PROTOCOL, data[1], final=False)
    assert joint.early is None
    torch.testing.assert_close(joint.scores, run.result.early.scores[:, -1])


def test_a_certainty_out_of_range_is_refused():
    with pytest.raises(InputError, match="certainty"):
        cascade_method(70)


def test_the_totals_weigh_objects_by_rarity_and_by_who_found_them():
    names, box, elsewhere = (["a", "b", "c", "d"], ["common", "rare"]), [0, 0, 0.5, 0.5], [0.6, 0.6, 1, 1]
    labels = Boxes.from_rows(*names, [0, 1, 2, 2], [box] * 4, [0, 0, 0, 1])
    weak = Boxes.from_rows(*names, [3, 0], [elsewhere, box], [0, 0], [0.9, 0.8])
    strong = Boxes.from_rows(*names, [0, 2], [box] * 2, [0, 1], [0.9, 0.9])
    fold = cascade_method().training_fold(Pair(labels, weak, strong), Observations.of(weak), 0.5, 0)
    # The median class has 2 objects. The weak detector's one hit follows a false box, so it counts half.
    common, rare = 2 / 3, 2
    expected = [[common / 2] * 3 + [common], [0, common, 0, 0], [rare, common + rare, 0, rare], [0] * 4]
    assert object_totals(fold) == pytest.approx(np.array(expected))
