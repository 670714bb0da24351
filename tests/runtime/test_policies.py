import numpy as np
import pytest

from oric_lightning.runtime.budget import Budget
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.policies import Bucket, FixedRatio, TokenBucket, TrackingRatio
from oric_lightning.runtime.prices import DISCOUNT, expected_rewards, level_values


def sample(count, seed):
    """Scores, and noisy, heavy-tailed rewards that rise with them."""
    rng = np.random.default_rng(seed)
    scores = rng.beta(4, 3, count)
    return scores, scores**4 * rng.lognormal(0, 1, count) + 0.1 * rng.standard_t(3, count)


def decisions(policy, scores, sizes=None):
    sizes = np.ones(len(scores)) if sizes is None else sizes
    return np.array([policy.decide(scores[at], sizes[at]) for at in range(len(scores))])


def behind_bucket(calibration, scores, costs, ratio, rate, depth):
    fixed, bucket = FixedRatio(calibration, ratio), Bucket(rate, depth)
    return np.array([bucket.step(costs[at], fixed.decide(scores[at])) for at in range(len(scores))])


def test_a_fixed_ratio_is_the_calibration_quantile_and_can_change():
    calibration, scores = sample(2000, 0)[0], np.append(sample(2000, 1)[0], [-9, 9])
    policy = FixedRatio(calibration, 0.5)
    for ratio in (0.2, 0.7):
        policy.ratio = ratio
        assert (decisions(policy, scores) == (scores > np.quantile(calibration, 1 - ratio))).mean() > 0.998


@pytest.mark.parametrize("kind", [FixedRatio, TrackingRatio])
@pytest.mark.parametrize("ratio", [0, 1])
def test_the_ends_send_none_or_all(kind, ratio):
    policy, scores = kind(sample(300, 0)[0], 0.5), np.linspace(-9, 9, 500)
    decisions(policy, scores)
    policy.ratio = ratio
    assert decisions(policy, scores).mean() == ratio


@pytest.mark.parametrize("kind", [FixedRatio, TrackingRatio])
@pytest.mark.parametrize("tied", [0.3, 0.9, 1])
@pytest.mark.parametrize("device_type", [np.float64, np.float16])
def test_ties_keep_the_ratio_even_when_the_device_rounds_them(kind, tied, device_type):
    calibration, scores = sample(4000, 0)[0], sample(4000, 1)[0]
    calibration[: int(4000 * tied)] = scores[: int(4000 * tied)] = 0.6543
    scores = np.random.default_rng(0).permutation(scores).astype(device_type)
    for ratio in (0.1, 0.4, 0.8):
        assert decisions(kind(calibration, ratio), scores).mean() == pytest.approx(ratio, abs=0.02)


def within_slack(sent, ratios):
    """The default's promise, after every frame."""
    budget, count = np.cumsum(np.broadcast_to(ratios, len(sent))), np.cumsum(sent)
    slack = np.minimum(2 + budget / 10, 20)
    return ((count <= budget + slack) & (count >= np.maximum(0.8 * budget - slack, budget - 20))).all()


ORDERS = {
    "rising": np.sort,
    "falling": lambda s: np.sort(s)[::-1],
    "all high": lambda s: s + 5,
    "all low": lambda s: s - 5,
    "equal": np.zeros_like,
    "one noisy scene": lambda s: 0.9 + 1e-3 * s,
    "sawtooth": lambda s: np.arange(len(s)) % 700,
    "night, then day": lambda s: np.where(np.arange(len(s)) < 1000, -np.arange(len(s)), np.arange(len(s))),
}


@pytest.mark.parametrize("ratio", [0.001, 0.01, 0.05, 0.2, 0.5, 0.97])
@pytest.mark.parametrize("order", ORDERS)
def test_the_default_keeps_its_promise_at_every_frame(ratio, order):
    policy = Budget(ratio=ratio).build(*sample(300, 0))
    assert within_slack(decisions(policy, ORDERS[order](sample(2000, 1)[0])), ratio)


@pytest.mark.parametrize("seed", range(20))
def test_the_promise_holds_against_scores_that_watch_the_policy(seed):
    """Each run of frames pushes the policy to one limit, through exits too, while the ratio changes."""
    rng = np.random.default_rng(seed)
    policy, sent, ratios, extreme = Budget().build(*sample(rng.integers(1, 300), seed)), [], [], 1.0
    for _ in range(8):
        policy.ratio, sign = rng.choice([0, 0.01, 0.1, rng.random(), 1]), rng.choice([-1, 1])
        for _ in range(rng.integers(1, 400)):
            extreme += not (sent and sent[-1] == (sign > 0))  # go further whenever it resists
            sent.append(policy.leave("exit", sign * extreme) or policy.decide(sign * extreme))
            ratios.append(policy.ratio)
    assert within_slack(sent, ratios)


@pytest.mark.parametrize("ratio", [0.05, 0.2])
def test_the_default_earns_nearly_what_the_top_scores_do(ratio):
    earned = best = 0.0
    for seed in range(10):
        scores = sample(600, 100 + seed)[0]
        sent, worth = decisions(Budget(ratio=ratio).build(*sample(250, seed)), scores), scores**4
        earned, best = earned + worth[sent].sum(), best + np.sort(worth)[-sent.sum() :].sum()
    assert earned > 0.97 * best


def test_tracking_still_picks_the_best_after_a_shift():
    scores = sample(4000, 1)[0] + 5
    sent = decisions(TrackingRatio(sample(300, 0)[0], 0.2), scores)
    assert (sent == (scores > np.quantile(scores, 0.8)))[1000:].mean() > 0.96


@pytest.mark.parametrize("seed", range(12))
def test_no_run_of_frames_exceeds_the_bucket(seed):
    rng = np.random.default_rng(seed)
    unit = 5e4 if seed % 2 else 1
    rate, depth = unit * rng.uniform(0, 0.6), unit * rng.uniform(1, 12)
    sizes = unit * rng.lognormal(0, seed % 2, 1500)
    policy = TokenBucket(*sample(300, seed), rate, depth, unit if seed % 2 else None)
    spent = sizes * decisions(policy, sample(1500, 99)[0] + rng.choice([0, 9]), sizes)
    excess = np.append(0, np.cumsum(spent - rate))
    assert (excess[1:] - np.minimum.accumulate(excess[:-1])).max() <= depth - rate + 1e-6
    assert spent.sum() > 0.6 * rate * 1500


@pytest.mark.parametrize("seed", range(12))
def test_late_refunds_never_let_a_burst_past_the_bucket(seed):
    rng, bucket, pending, spent = np.random.default_rng(seed), Bucket(0.5, 4), [], np.zeros(2000)
    for at in range(len(spent)):
        if bucket.step(1, rng.random() < (0.1, 1)[at // 15 % 2]):
            spent[at] = rng.random() < 0.5
            pending.append((at + rng.integers(25), bucket.receipt(), spent[at]))
        for due, settle, sent in pending:
            if due == at:
                settle(sent)
    excess = np.append(0, np.cumsum(spent - 0.5))
    assert (excess[1:] - np.minimum.accumulate(excess[:-1])).max() <= 4 - 0.5


@pytest.mark.parametrize("budget", [Budget(ratio=0.1), Budget("bucket", 0.1, 5), Budget("bytes", 0, 500, 10)])
def test_only_what_is_sent_is_spent(budget):
    rng, policy, sent = np.random.default_rng(0), budget.build(*sample(300, 0)), []
    for score in sample(3000, 1)[0]:
        chosen = policy.decide(score, 100)
        sent.append(chosen and rng.random() < 0.5)
        if chosen:
            policy.receipt()(sent[-1])
    assert 250 < sum(sent) <= 320 and (
        budget.depth or (np.cumsum(sent) <= 0.11 * np.arange(1, 3001) + 2).all()
    )


def test_an_outage_neither_chooses_every_frame_nor_saves_up_a_flood():
    policy, chosen = Budget(ratio=0.1).build(*sample(300, 0)), []
    for at, score in enumerate(sample(4000, 1)[0]):
        chosen.append(policy.decide(score))
        if chosen[-1]:
            policy.receipt()(at >= 3000)
    assert within_slack(chosen[:3000], 0.1) and 105 < sum(chosen[3000:]) <= 140


@pytest.mark.parametrize("budget", [Budget("bucket", 0.1, 50), Budget("bytes", 0, 5000, 10)])
def test_restarts_earn_no_budget(budget):
    sent = [decisions(budget.build(*sample(300, 0)), np.full(30, 9), np.full(30, 100)) for _ in range(10)]
    assert 0 < np.sum(sent) <= 0.1 * 300


def test_frames_that_never_fit_the_depth_are_named(caplog):
    policy = Budget("bytes", rate=10, depth=5).build(*sample(300, 0))
    with pytest.raises(InputError, match="None of the first 8 frames fits"):
        decisions(policy, np.ones(8), np.full(8, 5000))
    assert caplog.text.count("5,000 bytes is larger than the depth of 5") == 1


def test_ten_refills_of_a_tenth_buy_one_image():
    bucket = Bucket(0.1, 1)
    assert [bucket.step(1, True) for _ in range(1000)] == ([True] + [False] * 9) * 100


def test_the_table_is_what_plain_value_iteration_gives():
    expected, gain, cost, cap = expected_rewards(*sample(500, 0)), 1, 5, 15
    level, values = np.arange(cap + 1), np.zeros(cap + 1)
    for _ in range(2000):
        kept = DISCOUNT * values[np.minimum(level + gain, cap)]
        sent = np.where(level >= cost, DISCOUNT * values[np.maximum(level - cost + gain, 0)], -np.inf)
        values = np.maximum(kept[:, None], sent[:, None] + expected).mean(1)
    np.testing.assert_allclose(level_values(expected, 0.2, 3), DISCOUNT * (values - values[0]), atol=1e-9)


def test_thresholds_fall_as_tokens_grow():
    policy = TokenBucket(*sample(300, 0), 0.2, 6)
    thresholds = [policy.threshold(tokens) for tokens in (0.8, 1, 2, 4, 6)]
    assert thresholds[0] == 1 and (np.diff(thresholds) < 0).all()


@pytest.mark.parametrize(("rate", "depth"), [(0.1, 2), (0.2, 5), (0.37, 3.3)])
@pytest.mark.parametrize("in_bytes", [False, True])
def test_the_bucket_beats_a_fixed_threshold_behind_it(rate, depth, in_bytes):
    scores, unit = sample(4000, 99)[0], 5e4 if in_bytes else 1
    sizes = unit * (np.random.default_rng(0).gamma(4, 0.25, 4000) if in_bytes else np.ones(4000))
    worth, advantages = scores**4, []
    for seed in range(5):  # a single small calibration can favour either
        calibration = sample(300, seed)
        policy = TokenBucket(*calibration, rate * unit, depth * unit, unit if in_bytes else None)
        baseline = behind_bucket(calibration[0], scores, sizes, rate, rate * unit, depth * unit)
        advantages.append(worth[decisions(policy, scores, sizes)].sum() / worth[baseline].sum())
    assert np.mean(advantages) > 1.02


@pytest.mark.parametrize("rewards", [np.zeros(300), np.ones(300), -sample(300, 0)[0] + 1])
def test_rewards_that_say_nothing_leave_the_scores_in_charge(rewards):
    scores = sample(3000, 1)[0]
    sent = decisions(TokenBucket(sample(300, 0)[0], rewards, 0.2, 10), scores)
    assert sent.mean() == pytest.approx(0.2, abs=0.02)
    assert scores[sent].mean() > np.quantile(scores, 0.75)


def test_a_bucket_spends_its_budget_on_tied_scores():
    policy = TokenBucket(np.zeros(300), sample(300, 0)[1], 0.2, 5)
    assert decisions(policy, np.zeros(3000)).mean() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FixedRatio([0.5], 20), "0.2 for 20%"),
        (lambda: FixedRatio([], 0.2), "at least one"),
        (lambda: TrackingRatio([0.5], 0.2).decide(float("nan")), "finite score"),
        (lambda: TokenBucket([0.5], [1, 2], 0.2, 5), "a reward for each"),
        (lambda: TokenBucket([0.5], [1], 0.2, 0.5), "at least one frame"),
        (lambda: TokenBucket([0.5], [1], 10, 500, 100).decide(0.5), "size"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
