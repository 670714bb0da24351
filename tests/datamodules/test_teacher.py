from dataclasses import replace

import numpy as np
import pytest

from datamodules.teacher import draw_labels
from tests.builders import learnable_pair

STRONG = learnable_pair(images=2000).strong


@pytest.mark.parametrize(("confidence", "share"), [(0, 0), (0.1, 0.19), (0.5, 0.75), (1, 1), (80, 1)])
def test_a_box_gets_two_chances_of_its_confidence(confidence, share):
    labels = draw_labels(replace(STRONG, score=np.full(len(STRONG), float(confidence))))
    assert len(labels) / len(STRONG) == pytest.approx(share, abs=0.015) and (labels.score == 1).all()


def test_draws_are_independent():
    even = replace(STRONG, score=np.full(len(STRONG), 1 - 0.5**0.5))
    first, second = (np.isin(even.xyxy[:, 0], draw_labels(even, seed).xyxy[:, 0]) for seed in (0, 1))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.03


def test_no_other_image_sways_an_images_labels():
    some = np.random.default_rng(0).permutation(2000)[:300]
    assert np.array_equal(draw_labels(STRONG.take(some)).xyxy, draw_labels(STRONG).take(some).xyxy)
