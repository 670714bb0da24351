import numpy as np
import pytest

from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.rules import blend, demote
from tests.builders import awkward_pair

HERE, NEAR, THERE = [0, 0, 0.4, 0.4], [0, 0, 0.4, 0.3], [0.6, 0.6, 1, 1]  # the first two at IoU 0.75


def found(*rows):
    return Detections(*map(np.array, zip(*rows, strict=True)))


def test_only_a_box_under_a_surer_one_of_its_class_is_demoted():
    result = demote(found((HERE, 0, 0.9), (NEAR, 0, 0.8), (NEAR, 1, 0.7), (THERE, 0, 0.6)))
    assert result.score == pytest.approx([0.9, 0.7, 0.6, 0.8 * np.exp(-1.5 * 0.75**2)])
    assert result.xyxy.tolist() == [HERE, NEAR, THERE, NEAR]


def test_a_weak_box_votes_for_the_surest_strong_box_on_it_or_stands_alone():
    strong = found((HERE, 0, 0.5), (NEAR, 0, 0.25))
    result = blend(found((NEAR, 0, 0.5), (NEAR, 1, 0.4), (THERE, 0, 0.3)), strong)
    assert result.class_id.tolist() == [0, 0, 1, 0]
    assert result.score == pytest.approx([0.5, 0.2, 0.08, 0.06])
    assert result.xyxy == pytest.approx(np.array([[0, 0, 0.4, 0.38], NEAR, NEAR, THERE]))


@pytest.mark.parametrize("seed", range(5))
def test_empty_images_and_boxes_of_no_size_give_finite_confidences_of_at_most_1(seed):
    pair = awkward_pair(seed)
    for index in range(len(pair)):
        weak, strong = pair.weak.detections(index), pair.strong.detections(index)
        for result in (demote(weak), blend(weak, strong), blend(Detections.empty(), strong)):
            assert np.isfinite(result.xyxy).all() and ((result.score >= 0) & (result.score <= 1)).all()
        assert len(blend(weak, Detections.empty()).score) == len(weak.score)
