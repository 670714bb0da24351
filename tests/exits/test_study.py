import csv
from dataclasses import replace

import numpy as np
import pytest
from lxml import html

from oric_lightning.cli.main import main
from oric_lightning.experiment.crossval import Protocol
from oric_lightning.experiment.evaluation import evaluate
from oric_lightning.experiment.report.bootstrap import Interval
from oric_lightning.experiment.yardstick import Yardstick
from oric_lightning.metrics import Ranking
from oric_lightning.studies.exit_comparison import compare
from oric_lightning.studies.exit_page import pareto_front, pareto_plot, write_study
from oric_lightning.studies.exits import Costs, train_exits
from tests.exits.methods import cascade_method, data_with_maps
from tests.exits.test_cascade import one_by_one, returned
from tests.oracles import pycocotools_map

STEP = np.ones(2)
COSTS = Costs(
    {(): 9 * STEP[None], ("noise",): np.outer([2, 9], STEP), ("telling",): np.outer([5, 9], STEP)},
    {"noise": STEP, "telling": STEP},
    STEP,
    {"noise": 100, "telling": 100},
    np.full(500, 1000),
)


@pytest.fixture(scope="module")
def trained():
    pair, maps = data_with_maps()
    return train_exits(pair, cascade_method(), Protocol(folds=2, holdout=0.3, workers=1), maps, ["telling"])


@pytest.fixture(scope="module")
def study(trained):
    return compare(trained, COSTS, [0.5])


def upper_half(scores, folds):
    return scores > np.array([np.median(scores[folds == fold]) for fold in (0, 1)])[folds]


def read(path):
    with path.open() as file:
        return {
            row.pop("decision"): {k: float(v or 0) for k, v in row.items()} for row in csv.DictReader(file)
        }


def test_the_study_compares_every_way(tmp_path, cache):
    quick = "data.count=160 protocol.folds=2 protocol.workers=1 refine.rescore=false refine.merge=false"
    taps = "input=backbone study.taps=[head_large,pixels] study.ratios=[0.5] logger.mode=disabled"
    main(["study", "exits", f"run_dir={tmp_path}", f"cache_dir={cache}", *quick.split(), *taps.split()])
    rows = read(tmp_path / "exits.csv")
    assert list(rows) == ["pixels", "backbone", "head_large", "boxes", "boxes and map", "cascade"]
    gflops = [rows[name]["gflops"] for name in ("pixels", "backbone", "head_large", "boxes", "boxes and map")]
    assert gflops == sorted(gflops) and gflops[0] == pytest.approx(gflops[3] / 2, rel=0.1)
    assert [rows[name]["left_early"] for name in ("pixels", "boxes")] == [0.5, 0]
    # The demo's weak detector has 32, 64 and 64 channels at its backbone's three scales.
    assert rows["backbone"]["tensor_kb"] == pytest.approx(0.5 * (28 + 32 * 264 + 64 * 72 + 64 * 24) / 1e3)
    assert all(row["ms"] > 0 for row in rows.values())
    assert (tmp_path / "pareto-0.5.png").read_bytes().startswith(b"\x89PNG")
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"exits.csv", "exits.html", "pareto-0.5.png"}


def test_each_gain_is_that_of_the_boxes_that_its_way_returns(trained, study):
    pair, result = trained.run.pair, trained.run.result
    assert all("merge" in model.refiner.steps for model in result.models)
    weak, strong = (pycocotools_map(boxes, pair.labels) for boxes in (pair.weak, pair.strong))

    def gain(tables, choice):
        return 100 * (pycocotools_map(returned(tables, choice), pair.labels) - weak) / (strong - weak)

    stages = {tap: np.column_stack((scores, scores - 1e9)) for tap, scores in trained.taps.items()}
    stages |= {"boxes": trained.boxes[:, None], "boxes and map": result.early.scores[:, -1:]}
    stages["cascade"] = result.early.scores
    refined = result.local, result.offloaded, result.early.boxes
    for row in study.rows:
        scores = stages.pop(row["decision"])
        sent = upper_half(scores.max(axis=1), result.folds)
        early = one_by_one(scores, result.folds, sent) < scores.shape[1] - 1
        assert row["gain"].value == pytest.approx(gain((pair.weak, pair.strong), sent.astype(int)))
        assert row["system_gain"].value == pytest.approx(gain(refined, np.where(early, 2, sent)))
        assert abs(row["system_gain"].value - row["gain"].value) > 1
        assert row["left_early"] == early.mean()
    assert not stages
    assert row["system_at_0"].value == pytest.approx(gain(refined, np.zeros(len(pair), int)))


def test_a_margin_is_the_spread_of_the_gain_over_resampled_images(trained, study):
    pair, folds, rng = trained.run.pair, trained.run.result.folds, np.random.default_rng(1)
    ranking, scores = Ranking(pair.labels, pair.weak, pair.strong), trained.taps["noise"]
    sent = upper_half(scores, folds)
    choices = np.array([sent & False, sent, sent | True])
    draws = rng.multinomial(len(pair), np.full(len(pair), 1 / len(pair)), 400)
    weak, mixed, strong = np.transpose([ranking.mean_ap(choices, copies) for copies in draws])
    expected = 1.96 * np.std(100 * (mixed - weak) / (strong - weak))
    assert study.rows[0]["gain"].margin == pytest.approx(expected, rel=0.2)


def test_the_page_and_the_table_show_an_interval_beside_each_gain(study, tmp_path):
    write_study(study, {}, tmp_path)
    rows, page = read(tmp_path / "exits.csv"), html.parse(tmp_path / "exits.html")
    for (name, row), line in zip(rows.items(), page.xpath("//tbody/tr"), strict=True):
        assert all(
            row[f"{gain}_margin"] > 0 for gain in ("gain", "system_gain", "system_at_0", "system_random")
        )
        shown = [cell.text_content() for cell in line]
        expected = [f"{row[gain]:.1f} ±{row[f'{gain}_margin']:.1f}" for gain in ("gain", "system_gain")]
        assert [shown[0], shown[1], shown[3]] == [name, *expected]
    assert all(source.startswith("data:image/svg") for source in page.xpath("//@src"))


def test_map_stands_in_where_gain_is_undefined(trained, tmp_path):
    run = trained.run
    pair = replace(run.pair, weak=run.pair.strong, strong=run.pair.weak)
    evaluation = evaluate(Yardstick(pair, run.method.metric), run.rewards, run.result, 0)
    swapped = replace(trained, run=replace(run, pair=pair, evaluation=evaluation))
    write_study(compare(swapped, COSTS, [0.5]), {}, tmp_path)
    row = read(tmp_path / "exits.csv")["boxes"]
    assert not row["gain"] and row["map_margin"] > 0
    mixed = returned((pair.weak, pair.strong), upper_half(trained.boxes, run.result.folds).astype(int))
    assert row["map"] == pytest.approx(100 * pycocotools_map(mixed, pair.labels), abs=1e-3)
    assert f"{row['map']:.1f} ±" in html.parse(tmp_path / "exits.html").getroot().text_content()


def test_the_front_holds_what_nothing_beats_on_both_counts():
    rows = [{"ms": ms, "gain": Interval(gain, 1)} for ms, gain in ((3, 9), (1, 2), (2, 1), (1, 5), (4, 9))]
    assert pareto_front(rows, "gain") == [rows[3], rows[0]]


@pytest.mark.parametrize("count", [3, 30])
def test_the_legend_lies_beside_the_points_and_inside_the_picture(count):
    rows = [{"decision": f"model.22.cv{ms}", "ms": ms, "gain": Interval(-ms, 1)} for ms in range(count)]
    axes = pareto_plot(rows, "gain", "")
    legend, picture = axes.get_legend().get_window_extent(), axes.figure.bbox
    assert axes.bbox.x1 <= legend.x0 and legend.x1 <= picture.x1 and legend.y0 >= 0
