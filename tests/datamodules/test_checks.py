from dataclasses import replace

import numpy as np
import pytest

from datamodules.checks import PROBLEM, WARNING, check_pair
from tests.builders import learnable_pair

PAIR = learnable_pair(images=200)
LOW, HIGH = PAIR.weak.xyxy[:, :2], PAIR.weak.xyxy[:, 2:]


def findings(**changes):
    return check_pair(replace(PAIR, weak=replace(PAIR.weak, **changes)))


def problems(**changes):
    return " ".join(text for level, text in findings(**changes) if level == PROBLEM)


@pytest.mark.parametrize("seed", range(5))
def test_sound_pairs_raise_no_alarm(seed):
    assert check_pair(learnable_pair(seed, images=100)) == []


def test_two_swapped_classes():
    text = problems(class_id=np.array([1, 0, 2, 3])[PAIR.weak.class_id])
    assert "'class0' on 'class1'" in text
    assert "weak.classes" in text


@pytest.mark.parametrize(
    ("xyxy", "message"),
    [
        (np.hstack((LOW, LOW + HIGH)), "seem to be `x1 y1 x2 y2` where the box format is `left top w h`"),
        (np.hstack(((LOW + HIGH) / 2, (3 * HIGH - LOW) / 2)), "`cx cy w h`"),
        (PAIR.weak.xyxy / 3, "0.3 times their original size"),
        (PAIR.weak.xyxy[:, [1, 0, 3, 2]], "x and y swapped"),
    ],
)
def test_boxes_in_another_format_or_scale(xyxy, message):
    assert message in problems(xyxy=xyxy)


def test_outputs_of_other_images():
    assert "mAP is 0.0" in " ".join(
        text for _, text in check_pair(replace(PAIR, weak=learnable_pair(1, 200).weak))
    )


def test_outputs_that_cover_one_split():
    weak, strong = (boxes.where(boxes.image_index < 40) for boxes in (PAIR.weak, PAIR.strong))
    [(level, text)] = check_pair(replace(PAIR, weak=weak, strong=strong))
    assert level == PROBLEM
    assert "data.split" in text


def test_a_detector_that_found_nothing_is_only_a_warning():
    [(level, text)] = check_pair(replace(PAIR, weak=PAIR.weak.where(PAIR.weak.score > 1)))
    assert (level, text) == (WARNING, "The weak detector found nothing, so its mAP is 0.")


def test_a_handful_of_misses_is_only_a_warning():
    few = PAIR.take(np.flatnonzero(PAIR.labels.counts == 1)[:2])
    [(level, text)] = check_pair(replace(few, weak=replace(few.weak, xyxy=few.weak.xyxy / 10)))
    assert level == WARNING
    assert "mAP is 0.000" in text


def test_labels_outside_their_images():
    moved = replace(PAIR.labels, xyxy=PAIR.labels.xyxy + 0.5)
    assert "reach well outside" in check_pair(replace(PAIR, labels=moved))[0].text


def test_classes_that_differ_only_in_case():
    tables = (
        replace(boxes, classes=("Cat", "cat", "dog", "cow"))
        for boxes in (PAIR.labels, PAIR.weak, PAIR.strong)
    )
    assert "count apart: 'Cat', 'cat'" in check_pair(type(PAIR)(*tables))[0].text


def test_one_detector_that_stopped_early():
    [(level, text)] = check_pair(replace(PAIR, strong=PAIR.strong.where(PAIR.strong.image_index < 120)))
    assert level == WARNING
    assert "strong detector has no box for" in text
