from dataclasses import replace

import hydra
import numpy as np
import pytest
from scipy.stats import spearmanr

from datamodules.observations import Observations
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.cli.building import build_method
from oric_lightning.estimators.baselines.adaptive_feeding import AdaptiveFeeding
from oric_lightning.estimators.baselines.confidence import RULES, ConfidenceRule
from oric_lightning.estimators.baselines.dcsb import DCSB
from oric_lightning.experiment.crossval import Protocol, cross_validate
from oric_lightning.experiment.model import Method
from oric_lightning.experiment.run import run_experiment
from oric_lightning.runtime.errors import InputError
from tests.builders import awkward_pair, learnable_pair

PAIR = learnable_pair(images=400)
PROTOCOL = Protocol(folds=2, workers=1)
LEARNED = ["confidence", "adaptive_feeding", "dcsb", "trees"]


def shipped(override):
    with hydra.initialize_config_module("conf", version_base="1.3"):
        overrides = [override, "refine.rescore=false", "refine.merge=false", "run_dir=unused"]
        return build_method(hydra.compose("train", overrides))


def fold_of(pair):
    return Method(DCSB()).training_fold(pair, Observations.of(pair.weak), 0.1, 0)


@pytest.mark.parametrize("name", LEARNED)
def test_it_beats_random_routing_and_never_sees_its_test_fold(name):
    method = shipped(f"estimator={name}")
    run = run_experiment(PAIR, method, PROTOCOL, final=False)
    assert run.evaluation.curves["routing"].gain[50] > run.evaluation.curves["random"].gain[50] + 5

    tested = run.result.folds == 0
    labels, strong = (boxes.where(~tested[boxes.image_index]) for boxes in (PAIR.labels, PAIR.strong))
    blind = cross_validate(Pair(labels, PAIR.weak, strong), method, replace(PROTOCOL, workers=2), final=False)
    assert np.array_equal(blind.scores[tested], run.result.scores[tested])


@pytest.mark.parametrize("name", [*LEARNED, "random", "oracle"])
@pytest.mark.parametrize("blind", [False, True])
def test_scores_are_finite_on_awkward_boxes_and_on_none(name, blind):
    pair = awkward_pair(0, images=30)
    pair = replace(pair, weak=pair.weak.where(np.full(len(pair.weak), not blind)))
    assert np.isfinite(run_experiment(pair, shipped(f"estimator={name}"), PROTOCOL).result.scores).all()


def test_the_oracle_is_the_bound_and_says_so():
    method = shipped("estimator=oracle")
    run = run_experiment(PAIR, method, PROTOCOL)
    assert np.array_equal(run.result.scores, run.rewards)
    assert any("bound" in note for note in run.notes)
    with pytest.raises(ValueError, match="needs every image's reward"):
        cross_validate(PAIR, method, PROTOCOL)


def test_random_scores_follow_the_seed_and_the_id_alone():
    def scores(pair, seed):
        return cross_validate(pair, shipped("estimator=random"), replace(PROTOCOL, seed=seed)).scores

    first = scores(PAIR, 0)
    assert np.array_equal(scores(PAIR.take(np.arange(len(PAIR))[::-1]), 0)[::-1], first)
    assert abs(np.corrcoef(first, scores(PAIR, 1))[0, 1]) < 0.2
    assert np.histogram(first, 4, (0, 1))[0].min() > 70


@pytest.mark.parametrize("name", RULES)
def test_the_confidence_rule_is_chosen_by_rank_correlation(name):
    rule, fold = ConfidenceRule(), fold_of(PAIR)
    rewards = RULES[name](PAIR.weak) ** 3
    rule.fit(replace(fold, rewards=rewards))
    assert spearmanr(rule.score(fold.observations), rewards).statistic == pytest.approx(1)


def test_a_heavier_hard_class_offloads_more_and_the_score_holds_each_svms_ratio():
    fold, ratios = fold_of(PAIR), []
    for weights in ([0.25], [1], [4], [0.25, 1, 4]):
        estimator = AdaptiveFeeding(weights)
        estimator.fit(fold)
        scores = estimator.score(fold.observations)
        ratios.append(np.mean(scores >= 1))
    assert ratios[0] < ratios[1] < ratios[2]
    assert [np.mean(scores >= votes) for votes in (3, 2, 1)] == pytest.approx(ratios[:3], abs=0.02)


def test_dcsb_recovers_a_planted_rule():
    rng = np.random.default_rng(0)
    counts, sides = rng.integers(1, 8, 300), rng.choice([0.2, 0.6], 300)
    hard = (counts > 4) | (sides < 0.4)
    owner = np.repeat(np.arange(300), counts)

    def boxes(score=None):
        xyxy = sides[owner, None] * [0, 0, 1, 1]
        return Boxes.from_rows([f"{i:03}" for i in range(300)], ["a"], owner, xyxy, 0 * owner, score)

    fold = fold_of(Pair(boxes(), boxes(np.full(len(owner), 0.3)), boxes(np.where(hard[owner], 0.9, 0.1))))
    rule = DCSB()
    rule.fit(fold)
    assert np.array_equal(rule.score(fold.observations), hard)
    assert not rule.score(Observations.of(boxes())).any()  # every object is detected already


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ori", (0, "reward", False)),
        ("mori", (0, "rank", True)),
        ("unweighted_oric", (1000, "reward", False)),
    ],
)
def test_the_regression_baselines(name, expected):
    method = shipped(f"experiment={name}")
    loss = method.estimator.module.loss
    assert (method.reward.context, loss.target, loss.weighted) == expected


def test_bad_settings_are_named():
    with pytest.raises(InputError, match=r"estimator\.rule"):
        ConfidenceRule("lowest")
    with pytest.raises(InputError, match=r"estimator\.class_weights"):
        AdaptiveFeeding([0])
