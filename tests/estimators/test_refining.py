from dataclasses import replace

import numpy as np
import pytest

from datamodules.observations import Observations
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.refining.calibration import fit_knots
from oric_lightning.estimators.refining.refiner import Refining
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.calibration import calibrate
from tests.builders import in_clips, learnable_pair, taught
from tests.methods import quick_method


def fitted(pair, method, relabel=None):
    """A refiner for the pair; `relabel` gives the images that it trains on other labels."""
    fold = method.training_fold(pair, Observations.of(pair.weak), 0.3, seed=0)
    if relabel:
        fold = replace(fold, pair=replace(pair, labels=relabel(fold)))
    scores = np.random.default_rng(0).random(len(fold.holdout))
    return method.refining.fit(fold, method.refining.prepare(pair), scores)


def test_rescoring_raises_the_weak_map_on_other_images():
    method, other = quick_method(), learnable_pair(seed=1)
    local = fitted(learnable_pair(images=600), method).local(method.refining.prepare(other))
    assert np.array_equal(local.counts, other.weak.counts)
    assert (
        mean_average_precision(local, other.labels) > mean_average_precision(other.weak, other.labels) + 0.02
    )


def test_steps_that_hurt_the_held_out_images_are_left_out():
    pair = learnable_pair(images=600)

    def misleading(fold):
        # On the training images, only each detector's faint boxes are right.
        weak, strong, labels = pair.weak, pair.strong, pair.labels
        faint = [weak.where(weak.score < 0.15), strong.where(strong.score < 0.35)]
        parts = [part.where(np.isin(part.image_index, fold.fit)) for part in faint]
        parts.append(labels.where(np.isin(labels.image_index, fold.holdout)))
        columns = zip(*((part.image_index, part.xyxy, part.class_id) for part in parts), strict=True)
        return Boxes.from_rows(labels.images, labels.classes, *map(np.concatenate, columns))

    refiner = fitted(pair, quick_method(), misleading)
    outputs = quick_method().refining.prepare(pair)
    assert refiner.steps == []
    assert refiner.local(outputs) is pair.weak and refiner.offloaded(outputs) is pair.strong


@pytest.mark.parametrize(("rescore", "merge"), [(True, False), (False, True), (False, False)])
def test_each_step_has_a_switch(rescore, merge):
    steps = fitted(learnable_pair(), quick_method(rescore=rescore, merge=merge)).steps
    assert set(steps) <= {name for name, on in (("rescore", rescore), ("merge", merge)) if on}
    assert ("rescore" in steps) == rescore


def test_merging_keeps_the_strong_boxes_and_the_weak_ones_that_none_covers():
    here, there = [0.125, 0.125, 0.5, 0.5], [0.625, 0.625, 1, 1]
    names = (["a"], ["cat", "dog"])
    strong = Boxes.from_rows(*names, [0], [here], [0], [0.9])
    weak = Boxes.from_rows(*names, [0, 0, 0], [here, here, there], [0, 1, 0], [0.8, 0.7, 0.6])
    merged = Refining().prepare(Pair(strong, weak, strong)).merged.boxes
    assert merged.class_id.tolist() == [0, 1, 0]
    assert merged.xyxy == pytest.approx(np.array([here, here, there]))


def test_the_calibration_keeps_the_order_and_finds_the_probability():
    rng = np.random.default_rng(0)
    confidence = np.sort(rng.random(20_000))
    calibrated = calibrate(confidence, fit_knots(confidence, rng.random(20_000) < confidence**2))
    assert (np.diff(calibrated) > 0).all()
    assert calibrated == pytest.approx(confidence**2, abs=0.06)


@pytest.mark.parametrize("move", [True, False])
def test_a_detectors_habit_of_drawing_boxes_too_far_left_is_corrected(move):
    def biased(pair):
        width = np.maximum(pair.weak.xyxy[:, 2:3] - pair.weak.xyxy[:, :1], 0)
        return replace(pair, weak=replace(pair.weak, xyxy=pair.weak.xyxy - 0.2 * width * [1, 0, 1, 0]))

    method, other = quick_method(merge=False), learnable_pair(seed=1)
    method = replace(method, refining=replace(method.refining, move=move, top_boxes=10))
    local = fitted(biased(learnable_pair(images=600)), method).local(method.refining.prepare(biased(other)))
    before, after = (
        (boxes.xyxy.mean(0) - other.weak.xyxy.mean(0))[0] for boxes in (biased(other).weak, local)
    )
    assert abs(after) < abs(before) / 3 if move else after == pytest.approx(before)


def shifted(pair, shift):
    """Weak boxes that are off by `shift` of their width, given for each image."""
    width = np.maximum(pair.weak.xyxy[:, 2:3] - pair.weak.xyxy[:, :1], 0)
    moved = pair.weak.xyxy + shift[pair.weak.image_index, None] * width * [1, 0, 1, 0]
    return replace(pair, weak=replace(pair.weak, xyxy=moved))


def test_a_few_scenes_teach_no_network_unless_asked():
    pair, method = (
        in_clips(shifted(learnable_pair(images=600), np.full(600, 0.25)), [150] * 4),
        quick_method(),
    )
    refiner = fitted(pair, method)
    assert refiner.rules and refiner.steps == list(refiner.rules)
    assert "rescore" in fitted(pair, replace(method, refining=replace(method.refining, min_scenes=1))).steps


@pytest.mark.parametrize("carries_over", [True, False])
def test_a_network_ships_only_if_it_helps_on_clips_that_it_did_not_train_on(carries_over):
    pair, method = in_clips(learnable_pair(images=600), [15] * 40), quick_method(merge=False)
    shift = np.full(600, 0.25)
    if not carries_over:
        shift[method.training_fold(pair, Observations.of(pair.weak), 0.3, seed=0).holdout] = 0
    assert (fitted(shifted(pair, shift), method).rescorer is not None) == carries_over


def test_a_rule_that_hurts_is_left_out():
    # Two people stand close together, and a false box elsewhere is less sure than either.
    images, boxes = np.repeat(np.arange(60), 3), [[0, 0, 0.4, 0.4], [0, 0, 0.4, 0.28], [0.6, 0.6, 1, 1]] * 60
    weak = Boxes.from_rows(
        list(map(str, range(60))), ["person"], images, boxes, 0 * images, [0.9, 0.6, 0.5] * 60
    )
    labels = weak.where(weak.score > 0.5)
    assert fitted(in_clips(Pair(labels, weak, labels), [20] * 3), quick_method(merge=False)).steps == []


def test_a_teacher_teaches_rescoring_that_the_true_labels_confirm():
    method, other = quick_method(), shifted(learnable_pair(seed=1), np.full(300, 0.15))
    refiner = fitted(taught(shifted(learnable_pair(images=600), np.full(600, 0.15))), method)
    after, before = refiner.local(method.refining.prepare(other)), other.weak
    assert refiner.steps == ["rescore", "blend"]
    assert mean_average_precision(after, other.labels) > mean_average_precision(before, other.labels) + 0.02


def test_merging_without_labels_keeps_what_the_teacher_overlooks():
    method, pair = quick_method(rescore=False), learnable_pair(overlooked_from=0.3)
    merged = fitted(taught(pair), method).offloaded(method.refining.prepare(pair))
    assert (
        mean_average_precision(merged, pair.labels) > mean_average_precision(pair.strong, pair.labels) + 0.1
    )
