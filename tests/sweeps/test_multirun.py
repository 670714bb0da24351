import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml

from oric_lightning import code_digest
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.cli import train as train_command
from oric_lightning.estimators.baselines.confidence import ConfidenceRule
from oric_lightning.estimators.refining.refiner import Refining
from oric_lightning.experiment.checkpoint import load_checkpoint
from oric_lightning.experiment.crossval import Protocol
from oric_lightning.experiment.model import Method
from oric_lightning.metrics import Ranking, mean_average_precision
from oric_lightning.rewards import Reward
from oric_lightning.sweeps.trial import SharedReward, run_trial
from tests.builders import grouped, learnable_pair
from tests.failures import contents
from tests.sweeps.commands import MLP, RATE, ROUTING, figures, saved_overrides, settings, table, train
from tests.sweeps.recorded import recorded_runs

GRID = ["-m", *MLP, f"{RATE}=0.00001,0.02", "logger=none"]


@pytest.fixture(scope="module")
def grid(saved, tmp_path_factory):
    return train(tmp_path_factory.mktemp("grid"), *saved, *GRID)


def test_the_winner_is_ranked_first_and_its_command_retrains_it_whole(grid, tmp_path):
    rows = table(grid / "leaderboard.csv")
    areas = {row["folders"]: figures(grid / row["folders"])["area"]["routing"] for row in rows}
    assert [float(row["area"]) for row in rows] == sorted(areas.values(), reverse=True)
    assert figures(grid / "0")["steps"]["folds"] == [[], [], []]

    _, _, *arguments = shlex.split((grid / "leaderboard.txt").read_text().splitlines()[-1])
    train(tmp_path, *arguments, "refine.schedule.epochs=1")
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert config["estimator"]["schedule"]["learning_rate"] == float(rows[0][RATE])
    assert config["refine"]["rescore"] and config["refine"]["merge"]
    assert figures(tmp_path)["images"] == 100


def test_the_headline_is_the_winners_checkpoint_on_the_reserved_images(grid):
    winner = grid / table(grid / "leaderboard.csv")[0]["folders"]
    reserved = figures(winner)["reserved"]
    assert len(reserved["images"]) == 20
    assert not set(reserved["images"]) & {row["image"] for row in table(winner / "scores.csv")}
    assert f"area {reserved['area']:.1f} (" in (grid / "leaderboard.txt").read_text()

    pair = learnable_pair(images=100).take(np.array([int(image) for image in reserved["images"]]))
    sent = np.argsort(-load_checkpoint(winner / "model.ckpt").score(pair.weak), kind="stable")[:10]
    parts = [(pair.strong if index in sent else pair.weak).detections(index) for index in range(20)]
    mixed = type(pair.weak).from_detections(pair.labels.images, pair.labels.classes, parts)
    weak, both, strong = (mean_average_precision(b, pair.labels) for b in (pair.weak, mixed, pair.strong))
    assert reserved["gain"]["0.5"] == pytest.approx(100 * (both - weak) / (strong - weak))


def test_the_reserved_labels_reach_neither_a_trial_nor_the_choice(grid, tmp_path, cache_dir):
    pair = learnable_pair(images=100)
    reserved = np.isin(pair.labels.images, figures(grid / "0")["reserved"]["images"])
    wrong = (pair.labels.class_id + reserved[pair.labels.image_index]) % 4
    pair = replace(pair, labels=replace(pair.labels, class_id=wrong.astype(np.int32)))
    again = train(tmp_path / "again", *saved_overrides(pair, tmp_path, cache_dir), *GRID)
    for name in ("leaderboard.csv", "0/scores.csv", "1/scores.csv"):
        assert (again / name).read_text() == (grid / name).read_text()
    assert figures(again / "0")["reserved"] != figures(grid / "0")["reserved"]


def test_repeating_a_videos_frames_does_not_narrow_the_headlines_error(tmp_path):
    pair, errors = learnable_pair(images=400), []
    for frames in (1, 9):
        tables = [
            Boxes.from_detections(
                [f"{image}_{frame}" for image in boxes.images for frame in range(frames)],
                boxes.classes,
                [boxes.detections(index) for index in range(len(pair)) for _ in range(frames)],
            )
            for boxes in (pair.labels, pair.weak, pair.strong)
        ]
        videos = grouped(Pair(*tables), np.arange(len(pair)).repeat(frames))
        method = Method(ConfidenceRule("doubt"), Reward(0), Refining(rescore=False, merge=False))
        run = run_trial(videos, method, Protocol(folds=2, workers=1), {}, 0.2, tmp_path)
        errors.append(run.reserved["area_error"])
    assert errors[1] == pytest.approx(errors[0], rel=0.25)


def test_trials_share_the_data_and_the_rewards(grid, saved, tmp_path, monkeypatch, capsys):
    computed, compute = [], Reward.__call__
    monkeypatch.setattr(Reward, "__call__", lambda *arguments: computed.append(1) or compute(*arguments))
    train(tmp_path / "cold", *saved, *GRID, f"cache_dir={tmp_path}/cache")
    assert len(computed) == 4  # three folds, and all the images
    assert capsys.readouterr().err.count("objects of 4 classes") == 1
    assert (tmp_path / "cold/1/scores.csv").read_text() == (grid / "1/scores.csv").read_text()


def test_seeds_alone_give_ordinary_runs_in_one_row(saved, tmp_path, capsys):
    train(tmp_path, "-m", *saved, *MLP, *ROUTING, "seed=0,1")
    runs = [figures(tmp_path / number) for number in "01"]
    assert [run["images"] for run in runs] == [100, 100]
    assert (tmp_path / "1/report.html").is_file()
    assert len(recorded_runs(tmp_path)) == 2
    (row,) = table(tmp_path / "leaderboard.csv")
    areas = [run["area"]["routing"] for run in runs]
    assert (float(row["area"]), float(row["spread"])) == pytest.approx(
        (np.mean(areas), np.std(areas, ddof=1))
    )
    assert "winner" not in capsys.readouterr().out


def test_the_whole_system_stands_beside_its_gain_at_zero_and_random_routing(saved, tmp_path):
    train(tmp_path, "-m", *saved, "estimator=confidence", "protocol.holdout=0.4", "logger=none")
    (row,), run = table(tmp_path / "leaderboard.csv"), figures(tmp_path / "0")
    assert [float(row[name]) for name in ("system_area", "system_at_0", "system_random_area")] == [
        run["area"]["system"],
        run["gain"]["system"]["0.0"],
        run["area"]["system_random"],
    ]


def test_the_oracle_is_listed_but_cannot_win(saved, tmp_path):
    train(tmp_path, "-m", *saved, "estimator=oracle,confidence", "logger=none")
    assert [row["estimator"] for row in table(tmp_path / "leaderboard.csv")] == ["oracle", "confidence"]
    assert "estimator=confidence" in (tmp_path / "leaderboard.txt").read_text().splitlines()[-1]


def test_gain_against_a_teacher_is_called_agreement(grid, live, tmp_path):
    train(tmp_path, "-m", *live, "data.labels=teacher", "estimator=confidence,random", "logger=none")
    said = ["agreement" in (folder / "leaderboard.txt").read_text() for folder in (tmp_path, grid)]
    assert said == [True, False]


def test_a_failed_trial_loses_no_other(saved, tmp_path, capsys):
    train(tmp_path, "-m", *saved, *MLP, f"{RATE}=-1,0.01", "logger=none")
    assert [row["folders"] for row in table(tmp_path / "leaderboard.csv")] == ["1"]
    assert "Failed: 0. Expected at least 1 epoch" in capsys.readouterr().out


def test_an_interrupted_search_resumes_as_if_it_never_stopped(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("oric_lightning.sweeps.space.RANDOM_TRIALS", 1)
    arguments = ["sweep=mlp_bayes", "sweep.trials=3", *saved, "estimator.schedule.epochs=1", "logger=none"]
    whole = train(tmp_path / "whole", *arguments)
    started, run = [], train_command.train

    def interrupt_the_second(config):
        started.append(config.estimator.schedule.learning_rate)
        if len(started) == 2:
            raise KeyboardInterrupt
        run(config)

    monkeypatch.setattr(train_command, "train", interrupt_the_second)
    with pytest.raises(SystemExit, match="130"):
        train(tmp_path / "broken off", *arguments)
    command = capsys.readouterr().err.partition("To resume the sweep:\n")[2].splitlines()[0]
    train_command.main(shlex.split(command)[2:])
    assert started == [float(settings(whole)[number][RATE]) for number in (0, 1, 1, 2)]
    assert table(tmp_path / "broken off/leaderboard.csv") == table(whole / "leaderboard.csv")


def test_a_folder_is_not_resumed_with_other_settings(grid, saved):
    before = (grid / "trials.json").read_text()
    with pytest.raises(SystemExit, match="other settings"):
        train(grid, *saved, *GRID, "metric=yolov5")
    assert (grid / "trials.json").read_text() == before


def test_a_folder_is_not_resumed_on_other_data(tmp_path, cache_dir):
    pair, folder = learnable_pair(images=100), tmp_path / "sweep"

    def sweep(pair, estimators):
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        (tmp_path / "data").mkdir()
        train(folder, "-m", *saved_overrides(pair, tmp_path / "data", cache_dir), estimators, "logger=none")

    sweep(pair, "estimator=oracle,random")
    before, more = contents(folder), "estimator=oracle,random,confidence"
    with pytest.raises(SystemExit, match="from 100 images to 90 since its trials in 0/, 1/ ran"):
        sweep(pair.take(np.arange(90)), more)
    reserved = np.isin(pair.labels.images, figures(folder / "1")["reserved"]["images"])
    fewer_labels = replace(pair, labels=pair.labels.where(~reserved[pair.labels.image_index]))
    with pytest.raises(SystemExit, match="their labels or a detector's boxes have changed"):
        sweep(fewer_labels, more)
    assert contents(folder) == before
    sweep(pair, more)  # the same content, in new files
    assert len(table(folder / "leaderboard.csv")) == 3


def test_an_edit_to_the_metric_ends_a_sweep_and_its_cached_rewards(grid, saved, tmp_path, monkeypatch):
    pair = learnable_pair(images=30)
    ranking, reward = Ranking(pair.labels, pair.weak, pair.strong), SharedReward(5, 1, tmp_path)
    reward(ranking, 0)
    monkeypatch.setattr(Reward, "__call__", lambda *arguments: np.zeros(30))
    assert reward(ranking, 0).any()

    read = code_digest._read
    edited = {"oric_lightning.metrics.precision": (b"edited", [])}
    monkeypatch.setattr(code_digest, "_read", lambda module: edited.get(module) or read(module))
    code_digest.code_digest.cache_clear()
    try:
        assert not reward(ranking, 0).any()
        with pytest.raises(SystemExit, match="the code of the metric or the reward has changed"):
            train(grid, *saved, *GRID)
    finally:
        code_digest.code_digest.cache_clear()


def test_a_users_own_estimator_file_is_found_and_named_in_the_command(saved, tmp_path):
    (tmp_path / "estimator").mkdir()
    (tmp_path / "estimator/mine.yaml").write_text("defaults: [confidence]")
    arguments = ["-m", "estimator=mine,random", "--config-dir", str(tmp_path), *saved, "logger=none"]
    folder = train(tmp_path / "sweep", *arguments)
    assert len(table(folder / "leaderboard.csv")) == 2
    assert (folder / "leaderboard.txt").read_text().endswith(f"--config-dir {tmp_path}\n")


def test_editing_a_file_of_settings_during_a_sweep_mixes_no_results(saved, tmp_path, monkeypatch, capsys):
    (tmp_path / "estimator").mkdir()
    (mine := tmp_path / "estimator/mine.yaml").write_text("defaults: [confidence]")
    run = train_command.train
    monkeypatch.setattr(
        train_command, "train", lambda config: (run(config), mine.write_text("defaults: [random]"))
    )
    arguments = ["-m", "estimator=mine", "reward.contexts=1,2", "--config-dir", str(tmp_path), *saved]
    train(tmp_path / "sweep", *arguments, "logger=none")
    assert "Failed: 1. A file of settings changed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sweep=mlp"], "mlp_grid"),
        (["sweep=mlp_grid", "sweep.trials=many"], "whole number"),
        (["sweep=mlp_bayes", "seed=0,1"], "luckiest"),
        (["sweep=mlp_grid", "metric=coco,yolov5"], "same data"),
        (["-m", "estimator.wdith=1,2"], "wdith"),
        (["-m", f"{RATE}=interval(0,1)"], "list the values"),
        (["-m", "seed=0,1", "data=files"], "No trial finished.\nFailed: 0, 1. Set data.labels"),
    ],
)
def test_a_faulty_request_is_refused_with_its_cause(tmp_path, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        train(tmp_path, *arguments)
