import numpy as np
import pytest

from oric_lightning.runtime.errors import InputError
from oric_lightning.studies.policies import as_table, compare_policies


def write_scores(folder, folds, rewards, scores):
    rows = [f'"a,{at}",{folds[at]},{rewards[at]},{scores[at]}' for at in range(len(folds))]
    (folder / "scores.csv").write_text("\n".join(["image,fold,reward,score", *rows]))
    return folder


def test_policies_are_compared_in_both_orders(tmp_path):
    scores = np.random.default_rng(0).random(3000)
    rows = compare_policies(write_scores(tmp_path, np.arange(3000) % 3, scores**3, scores), [0.2], repeats=2)
    by_name = {(row.order, row.policy): row for row in rows}
    assert by_name["random", "fixed"].reward == pytest.approx(np.sort(scores**3)[-600:].sum(), rel=0.01)
    for order in ("random", "drifting"):
        assert by_name[order, "tracking"].realised_ratio == pytest.approx(0.2, abs=0.02)
        assert by_name[order, "token bucket"].reward > by_name[order, "fixed behind bucket"].reward
    assert (
        by_name["drifting", "token bucket"].peak_ratio <= 0.25 < 0.4 < by_name["drifting", "fixed"].peak_ratio
    )
    assert len(as_table(rows).splitlines()) == 2 + 8


def test_a_fold_never_calibrates_itself(tmp_path):
    scores = np.arange(200)
    (fixed, *_) = compare_policies(write_scores(tmp_path, scores // 100, scores, scores), [0.2], repeats=1)
    assert (fixed.realised_ratio, fixed.reward) == (0.5, scores[100:].sum())


def test_bad_files_are_named(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        compare_policies(tmp_path)
    with pytest.raises(InputError, match="line 3"):
        compare_policies(write_scores(tmp_path, [0, 1], [1, "nan"], [1, 2]))
    with pytest.raises(InputError, match="two folds"):
        compare_policies(write_scores(tmp_path, [0, 0], [1, 1], [1, 2]))
