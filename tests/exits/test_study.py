import csv

import pytest

from oric_lightning.cli.main import main
from oric_lightning.studies.exits import pareto_front


def test_the_study_compares_every_way(tmp_path, cache):
    quick = "data.count=160 protocol.folds=2 protocol.workers=1 refine.rescore=false refine.merge=false"
    taps = "input=backbone study.taps=[head_large,pixels] study.ratios=[0.5] logger.mode=disabled"
    main(["study", "exits", f"run_dir={tmp_path}", f"cache_dir={cache}", *quick.split(), *taps.split()])
    with (tmp_path / "exits.csv").open() as file:
        rows = {
            row.pop("decision"): {k: float(v or 0) for k, v in row.items()} for row in csv.DictReader(file)
        }
    assert list(rows) == ["pixels", "backbone", "head_large", "boxes", "boxes and map", "cascade"]
    gflops = [rows[name]["gflops"] for name in ("pixels", "backbone", "head_large", "boxes", "boxes and map")]
    assert gflops == sorted(gflops) and gflops[0] == pytest.approx(gflops[3] / 2, rel=0.1)
    assert [rows[name]["left_early"] for name in ("pixels", "boxes")] == [0.5, 0]
    # The demo's weak detector has 32, 64 and 64 channels at its backbone's three scales.
    assert rows["backbone"]["tensor_kb"] == pytest.approx(0.5 * (28 + 32 * 264 + 64 * 72 + 64 * 24) / 1e3)
    for row in rows.values():
        assert row["system_gain"] == pytest.approx(row["gain"]) and row["ms"] > 0
        assert row["system_at_0"] == pytest.approx(0, abs=1e-9) and 35 < row["system_random"] < 65
    assert (tmp_path / "pareto-0.5.png").read_bytes().startswith(b"\x89PNG")


def test_the_front_holds_what_nothing_beats_on_both_counts():
    rows = [{"ms": ms, "gain": gain} for ms, gain in ((3, 9), (1, 2), (2, 1), (1, 5), (4, 9))]
    assert pareto_front(rows) == [{"ms": 1, "gain": 5}, {"ms": 3, "gain": 9}]
