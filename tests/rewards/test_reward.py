import csv

import numpy as np
import pytest

from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.metrics import Metric, Ranking
from oric_lightning.rewards import Reward, moric, oric
from tests.builders import awkward_pair, learnable_pair
from tests.oracles import plain_oric


def ranked(pair, convention="coco"):
    return Ranking(pair.labels, pair.weak, pair.strong, Metric(convention))


@pytest.mark.parametrize("metric", [Metric("coco"), Metric("yolov5"), Metric("coco", "0.5:0.95")], ids=str)
@pytest.mark.parametrize("size", [0, 2, 9])
def test_rewards_equal_two_map_passes(metric, size):
    for seed in range(5):
        pair = awkward_pair(seed)
        *context, spare = np.random.default_rng(seed).permutation(len(pair))[: size + 1]
        ours = oric(Ranking(pair.labels, pair.weak, pair.strong, metric), np.array(context, int), spare)
        expected = [
            plain_oric(pair, image, [spare if other == image else other for other in context], metric)
            for image in range(len(pair))
        ]
        assert ours == pytest.approx(expected, abs=1e-9), seed


def test_a_context_larger_than_the_data_is_all_the_other_images():
    pair = awkward_pair(0)
    everyone = np.arange(len(pair))
    expected = [plain_oric(pair, image, everyone[everyone != image], Metric()) for image in everyone]
    assert Reward(context=1000)(ranked(pair), seed=0) == pytest.approx(expected, abs=1e-9)


def test_contexts_follow_the_seed_and_not_the_order_of_the_images():
    pair, reward = learnable_pair(), Reward(context=50, contexts=3)
    rewards = reward(ranked(pair), seed=0)
    order = np.random.default_rng(0).permutation(len(pair))
    assert reward(ranked(pair.take(order)), seed=0) == pytest.approx(rewards[order], abs=1e-12)
    assert not np.allclose(reward(ranked(pair), seed=1), rewards)


def test_averaging_contexts_steadies_the_rewards():
    ranking = ranked(learnable_pair())
    one, many = (np.std(Reward(50, count)(ranking, 0) - Reward(50, count)(ranking, 1)) for count in (1, 16))
    assert many < one / 2


def test_tied_rewards_share_a_rank():
    assert moric(np.array([0.0, -1.0, 0.0, 3.0])).tolist() == [0.75, 0.25, 0.75, 1.0]


def test_the_authors_rewards(real_data):
    dataset = read_labels(real_data / "photos/labels")
    weak, strong = (read_outputs(real_data / "photos" / role, dataset).boxes for role in ("weak", "strong"))
    ranking = Ranking(dataset.labels, weak, strong, Metric("yolov5"))
    expected = list(csv.DictReader((real_data / "photos/expected-rewards.csv").read_text().splitlines()))
    images = [dataset.labels.images.index(row["image"]) for row in expected]
    for column, context, tolerance in (("ori", 0, 1e-7), ("oric", 1000, 1e-3)):
        ours = oric(ranking, np.arange(context))[images]
        assert ours == pytest.approx([float(row[column]) for row in expected], abs=tolerance)
