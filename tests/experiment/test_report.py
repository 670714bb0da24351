from dataclasses import replace

import cv2
import numpy as np
import pytest
from lxml import html

from oric_lightning.boxes.pair import Pair
from oric_lightning.estimators.baselines.confidence import ConfidenceRule
from oric_lightning.experiment.crossval import Protocol
from oric_lightning.experiment.report.bootstrap import bootstrap
from oric_lightning.experiment.report.page import class_effects, write_report
from oric_lightning.experiment.report.plots import Line, save_gain_plot
from oric_lightning.experiment.run import run_experiment
from oric_lightning.metrics import Ranking
from oric_lightning.metrics.gain import RATIOS, offload_top
from oric_lightning.rewards import Reward
from tests.builders import grouped, learnable_pair
from tests.methods import quick_method
from tests.oracles import mixed, pycocotools_map

PAIR = learnable_pair()
ONE_IMAGE = np.arange(len(PAIR)) == Reward()(Ranking(PAIR.labels, PAIR.weak, PAIR.strong), 0).argmax()


def run_on(pair, refine=False):
    method = replace(quick_method(rescore=refine, merge=refine), estimator=ConfidenceRule("doubt"))
    return run_experiment(pair, method, Protocol(folds=2, workers=1), final=False)


def page_of(run, folder, config=None):
    write_report(run, config or {}, folder / "report.html")
    return html.parse(folder / "report.html").getroot()


def cells(page, label):
    return [cell.text.strip() for cell in page.xpath("//tr[th=$label]/td", label=label)]


def test_the_page_holds_the_runs_figures_with_the_two_systems_apart(tmp_path):
    run = run_on(PAIR, refine=True)
    page, figures = page_of(run, tmp_path), run.figures()
    rows = {"Routing alone": "routing", "Random routing": "random", "Oracle (a bound)": "oracle"}
    for label, name in (rows | {"Whole system": "system", "Routed at random": "system_random"}).items():
        *gains, half, most = cells(page, label)
        expected = [figures["gain"][name][at] for at in ("0.0", "0.05", "0.1", "0.2", "0.3", "0.5")]
        shown = [float(text.replace("\N{MINUS SIGN}", "-")) for text in gains]
        assert shown == pytest.approx([*expected, figures["area"][name]], abs=0.051)
        assert [half, most] == [f"{ratio:.0%}" for ratio in figures["ratio_needed"][name].values()]
    realised, _, on_device, top = cells(page, "20%")
    assert realised == f"{figures['realised_ratio']['0.2']:.1%}"
    assert float(on_device) == pytest.approx(figures["default_policy"]["gain"]["0.2"], abs=0.051)
    assert float(top) == pytest.approx(figures["gain"]["system"]["0.2"], abs=0.051)
    assert "no pixels" in page.text_content()


def test_names_stay_text_and_the_pixels_are_inside_the_page(tmp_path):
    name = '<b id="name">"猫" & $x$</b>'
    names = {
        "images": tuple(name + i for i in PAIR.labels.images),
        "classes": tuple(name + c for c in "abcd"),
    }
    tables = [replace(boxes, **names) for boxes in (PAIR.labels, PAIR.weak, PAIR.strong)]
    run = run_on(Pair(*tables, notes=(name,)))
    photo, broken = tmp_path / "photo.png", tmp_path / "broken.png"
    cv2.imwrite(str(photo), np.zeros((30, 40, 3), np.uint8))
    broken.write_text("not an image")
    files = tuple(broken if index == run.rewards.argmin() else photo for index in range(len(PAIR)))
    frames = replace(run.pair.frames, paths=files, has_pixels=True)

    page = page_of(replace(run, pair=replace(run.pair, frames=frames)), tmp_path, {"weak": {"path": name}})
    assert not page.xpath("//*[@id='name'] | //script | //link")
    assert name + "a" in page.xpath("//th/text()")
    assert all(link.startswith(("data:", "#")) for link in page.xpath("//@src | //@href"))
    shown = page.xpath("//figure[@class='example']/figcaption/b/text()")
    assert (shown[0], shown[3]) == tuple(
        names["images"][i] for i in (run.rewards.argmax(), run.rewards.argmin())
    )
    assert len(page.xpath("//image")) == 5
    assert page.text_content().count("could not be read") == 1


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        (Pair(PAIR.labels, PAIR.strong, PAIR.weak), "Gain is undefined"),
        (Pair(PAIR.labels, PAIR.weak, PAIR.weak), "Gain is undefined"),
        (Pair(PAIR.labels, PAIR.weak, mixed(PAIR.weak, PAIR.strong, ONE_IMAGE)), "too uncertain"),
    ],
)
def test_without_a_gain_it_says_so_and_shows_map(pair, words, tmp_path):
    run = run_on(pair)
    page = page_of(run, tmp_path)
    assert words in page.text_content()
    assert cells(page, "Routing alone")[0] == f"{100 * run.evaluation.weak:.1f}"
    assert not any("nan" in cell.text_content() for cell in page.xpath("//td | //strong"))


def test_margins_match_the_spread_between_fresh_data_sets():
    runs = [run_on(learnable_pair(seed)) for seed in range(30)]
    bands = [bootstrap(run, run.evaluation.curves) for run in runs[:3]]
    margin = np.mean([band["routing"].at(0.2).margin for band in bands])
    spread = 1.96 * np.std([run.evaluation.curves["routing"].gain[20] for run in runs], ddof=1)
    assert 0.8 * spread < margin < 2 * spread  # wider, because a resample's ratio varies too
    assert not (bands[0]["routing"] - bands[0]["system"]).margin.any()  # paired: the same curve twice


def test_repeated_frames_of_a_group_do_not_narrow_the_intervals():
    def repeated(boxes):
        found = [boxes.detections(index) for index in range(60) for _ in range(9)]
        return boxes.from_detections([f"{index:03}" for index in range(540)], boxes.classes, found)

    frames = Pair(*map(repeated, (PAIR.labels, PAIR.weak, PAIR.strong)))
    runs = run_on(frames), run_on(grouped(frames, np.arange(540) // 9))
    alone, together = (bootstrap(run, run.evaluation.curves).advantage.margin for run in runs)
    assert together / alone == pytest.approx(3, rel=0.3)


def test_class_effects_equal_pycocotools():
    run = run_on(PAIR)
    offload = offload_top(run.result.scores, run.result.folds, PAIR.labels.id_rank, [0.2])[0]
    systems = {"weak": PAIR.weak, "strong": PAIR.strong, "routing": mixed(PAIR.weak, PAIR.strong, offload)}
    effect = class_effects(run, 0.2)[0]
    labels = PAIR.labels.where(PAIR.labels.class_id == PAIR.labels.classes.index(effect["name"]))
    assert effect["objects"] == len(labels)
    for name, boxes in systems.items():
        assert effect[name] == pytest.approx(100 * pycocotools_map(boxes, labels))


@pytest.mark.parametrize(("suffix", "start"), [("svg", b"<?xml"), ("png", b"\x89PNG")])
def test_the_gain_plot_is_saved_in_the_suffixs_format(suffix, start, tmp_path):
    save_gain_plot(tmp_path / f"gain.{suffix}", [Line("Random", 100 * RATIOS)], "A title")
    assert (tmp_path / f"gain.{suffix}").read_bytes().startswith(start)
