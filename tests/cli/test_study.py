import csv
import json

import numpy as np
import pytest
from lxml import html

from oric_lightning.boxes.pair import Pair
from oric_lightning.cli.main import main
from oric_lightning.cli.study_paper import METHODS
from oric_lightning.estimators.baselines.dcsb import DCSB
from oric_lightning.experiment.crossval import Protocol
from oric_lightning.experiment.model import Method
from oric_lightning.metrics import Metric
from oric_lightning.studies.folders import PAPER_FILES
from oric_lightning.studies.paper.study import study_paper, write_study
from tests.boxes import writers
from tests.builders import learnable_pair
from tests.methods import maps_for, quick_method
from tests.oracles import plain_oric, pycocotools_map

PAIR = learnable_pair(images=80)


def read(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    found = ["data=files", f"data.labels={writers.yolo_labels(PAIR.labels, root)}", "logger.mode=disabled"]
    for role in ("weak", "strong"):
        found += [f"{role}=saved", f"{role}.path={writers.pixel_outputs(getattr(PAIR, role), root / role)}"]
    return [*found, "protocol.folds=2", "protocol.workers=1", "reward.context=30", "seed=3"]


@pytest.fixture(scope="module")
def studied(arguments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    main(["study", "paper", *arguments, "estimator=random", "study.draws=3", f"run_dir={folder}"])
    return folder


def test_every_figure_is_written_and_fig_7_says_what_it_needs(studied):
    for suffix, extra in (("csv", {"table2"}), ("svg", set())):
        written = {path.name.split("-")[0] for path in studied.glob(f"*-*.{suffix}")}
        assert written == {"fig05", "fig06", "fig08", "fig09", "fig10", "fig11"} | extra
    assert "live weak detector" in html.parse(studied / "study.html").getroot().text_content()
    assert {row["method"] for row in read(studied / "fig10-methods.csv")} > {*METHODS, "estimator=random"}
    contexts = read(studied / "fig05-context.csv")
    assert [row["context"] for row in contexts] == ["0", "10", "30", "79"]
    assert [float(row["mAP at 0.5 margin"]) > 1e-9 for row in contexts] == [False, True, True, False]


@pytest.mark.parametrize("name", ["MORI", "Boosted trees"])
def test_a_method_gets_what_oric_train_gives_it(studied, arguments, name, tmp_path, capsys):
    settings = [setting for setting in arguments if name != "MORI" or "context" not in setting]
    main(
        [
            "train",
            *settings,
            METHODS[name],
            "refine.rescore=false",
            "refine.merge=false",
            f"run_dir={tmp_path}",
        ]
    )
    expected = json.loads((tmp_path / "metrics.json").read_text())["gain"]["routing"]["0.2"]
    assert (tmp_path / "report.html").is_file()
    row = next(row for row in read(studied / "fig10-methods.csv") if row["method"] == name)
    assert float(row["gain at 0.2"]) == pytest.approx(expected, abs=1e-3)

    main(["study", "policies", str(tmp_path), "--ratios", "0.3", "--repeats", "1"])
    assert capsys.readouterr().out.count("|   0.3 | token bucket") == 2


def test_table_2_equals_the_plain_definition(studied):
    positive = np.array([plain_oric(PAIR, image, [], Metric()) > 1e-9 for image in range(len(PAIR))])
    part, row = PAIR.take(np.flatnonzero(positive)), read(studied / "table2-signs.csv")[3]
    assert (row["reward"], float(row["images (%)"])) == ("ORI > 0", pytest.approx(100 * positive.mean()))
    for role in ("weak", "strong"):
        expected = 100 * pycocotools_map(getattr(part, role), part.labels)
        assert float(row[f"{role} mAP"]) == pytest.approx(expected, abs=1e-3)


def test_maps_are_compared_in_map_when_gain_is_undefined(tmp_path):
    pair, methods = Pair(PAIR.labels, PAIR.strong, PAIR.weak), dict.fromkeys(METHODS, Method(DCSB()))
    study = study_paper(
        pair, methods, quick_method("cnn"), maps_for("cnn", pair), Protocol(2, workers=1), [10], 2
    )
    write_study(study, {}, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == set(PAPER_FILES)
    rows = read(tmp_path / "fig07-inputs.csv")
    assert [row["method"] for row in rows] == ["output", "backbone"]
    assert float(rows[1]["mAP at 0.2"]) == pytest.approx(100 * study.curves["backbone"].mean_ap[20], abs=1e-3)
    assert {row["gain"] for row in read(tmp_path / "curves.csv")} == {""}
    verdicts = {row["claim"]: row["verdict"] for row in read(tmp_path / "findings.csv")}
    assert verdicts["MORIC beats ORIC"] == "unclear"  # they are the same method here
    assert verdicts["The oracle beats the strong detector"] == "held"


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("study.draws=1", "at least 2"),
        ("study.inputs=backbone", "expected a list"),
        ("study.contexts=[-1]", "numbers of images"),
        ("reward=ori", "above 0"),
    ],
)
def test_bad_settings_stop_it_before_it_reads_anything(setting, words, tmp_path):
    with pytest.raises(SystemExit, match=words):
        main(["study", "paper", setting, f"run_dir={tmp_path / 'run'}"])
