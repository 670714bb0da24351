import numpy as np
import pytest

from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.metrics import Ranking
from oric_lightning.metrics.matching import match
from oric_lightning.rewards.shares import box_shares
from tests.builders import learnable_pair
from tests.oracles import mixed


def shares_of(pair):
    return box_shares(pair, Ranking(pair.labels, pair.weak, pair.strong))


def summed_precision(boxes, labels):
    """AP without interpolation, times the number of objects."""
    hits = (match(boxes, labels)[0] >= 0)[np.argsort(-boxes.score)]
    return (np.cumsum(hits) / np.arange(1, len(hits) + 1))[hits].sum()


def test_an_images_shares_add_up_to_its_change_in_ap():
    pair = learnable_pair(images=200, classes=1)
    totals = np.bincount(pair.weak.image_index, shares_of(pair), len(pair))
    kept = summed_precision(pair.weak, pair.labels)
    expected = [
        summed_precision(mixed(pair.weak, pair.strong, np.arange(len(pair)) == image), pair.labels) - kept
        for image in range(40)
    ]
    assert np.abs(expected).max() > 2
    assert totals[:40] == pytest.approx(expected, abs=0.15)


def test_the_box_that_the_strong_detector_corrects_gets_the_share():
    left, right, astray = [0, 0, 0.2, 0.2], [0.5, 0.5, 0.9, 0.9], [0.7, 0.7, 1, 1]
    labels, weak, strong = (
        Boxes.from_rows(["a"], ["cat"], [0, 0], [left, second], [0, 0], [0.9, 0.8])
        for second in (right, astray, right)
    )
    assert shares_of(Pair(labels, weak, strong)) == pytest.approx([0, 2 / 3], abs=0.01)
