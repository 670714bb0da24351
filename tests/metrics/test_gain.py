import numpy as np

from oric_lightning.metrics.gain import RATIOS, area_under, gain, offload_top, ratio_needed


def test_the_top_of_each_fold_is_offloaded_with_ties_broken_by_id():
    rng = np.random.default_rng(0)
    scores, folds, id_rank = rng.integers(0, 5, 83) / 4, rng.integers(0, 3, 83), rng.permutation(83)
    for ratio, mask in zip(RATIOS, offload_top(scores, folds, id_rank, RATIOS), strict=True):
        expected = set()
        for fold in range(3):
            members = sorted(np.flatnonzero(folds == fold), key=lambda i: (-scores[i], id_rank[i]))
            expected |= set(members[: round(float(ratio) * len(members))])
        assert set(np.flatnonzero(mask)) == expected


def test_gain_is_undefined_when_the_strong_detector_is_no_better():
    assert gain(np.array([0.5]), 0.25, 0.75) == 50
    assert np.isnan(gain(np.array([0.5]), 0.4, 0.4)) and np.isnan(gain(np.array([0.5]), 0.4, 0.3))


def test_summaries_of_a_straight_curve():
    line = np.arange(101.0)
    assert np.isclose(area_under(line), 50)
    assert ratio_needed(line, 80) == 0.8
    assert ratio_needed(line, 101) is None
