"""A sweep's folder, with trials that only write their figures."""

import shutil

import pytest

from oric_lightning.experiment.origin import Origin
from oric_lightning.output_folder import OutputFolder
from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.space import Space
from oric_lightning.sweeps.sweep import Sweep, attempt
from tests.failures import at_each_write, contents
from tests.sweeps.commands import least_figures, table

BOARD = ("leaderboard.csv", "leaderboard.txt")


class Runner:
    def __init__(self):
        self.started = []

    def fingerprint(self, settings):
        return settings["area"]

    def origin(self, settings):
        return Origin(10, "data", "code")

    def launch(self, trials):
        for trial in trials:
            attempt(trial.folder, self.train)

    def train(self, trial):
        self.started.append(trial.number)
        figures = least_figures(float(trial.settings["area"]), self.origin(trial.settings))
        folder = OutputFolder(trial.folder, "run_dir")
        with folder.claimed(), folder.replacing() as draft:
            (draft / "metrics.json").write_text(figures)
            (draft / "scores.csv").write_text(trial.settings["area"])


def sweep(folder, *areas):
    """Returns the trials that it trained."""
    runner = Runner()
    with Sweep.opened(folder, Space({"area": list(map(str, areas))}), runner) as opened:
        opened.run()
        opened.conclude(str)
    return runner.started


def results(folder):
    return {name: content for name, content in contents(folder).items() if "/." not in name}


@pytest.mark.parametrize("kill", [False, True])
def test_a_failure_at_any_write_keeps_the_earlier_results_and_the_retry_works(tmp_path, kill):
    start, whole, folder = (tmp_path / name for name in ("start", "whole", "sweep"))
    sweep(start, 60)
    (start / "notes.txt").write_text("mine")
    sweep(shutil.copytree(start, whole), 60, 70)
    earlier, later = results(start), results(whole)
    kept = {name: content for name, content in earlier.items() if name not in (*BOARD, "trials.json")}

    for _ in at_each_write(lambda: sweep(folder, 60, 70), shutil.copytree(start, folder), kill):
        OutputFolder(folder, "run_dir").settle()
        found = results(folder)
        assert found.items() >= kept.items()
        ranked = len(table(folder / "leaderboard.csv"))
        assert found["leaderboard.csv"] == (earlier, later)[ranked - 1]["leaderboard.csv"]
        assert found["leaderboard.txt"].startswith((earlier, later)[ranked - 1]["leaderboard.txt"])
        assert sweep(folder, 60, 70) in ([], [1])
        assert results(folder) == later
        shutil.rmtree(folder)
        shutil.copytree(start, folder)


@pytest.mark.parametrize("name", [*BOARD, "trials.json", "1/notes.txt"])
def test_a_file_of_the_users_stops_the_sweep_before_any_trial(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("[1, 2]")
    with pytest.raises(InputError, match=f"run_dir: .*{name.partition('/')[0]} .* Move it"):
        sweep(tmp_path, 60, 70)
    assert contents(tmp_path) == {name: b"[1, 2]"}


def test_a_run_in_the_same_folder_is_left_alone(tmp_path):
    run = OutputFolder(tmp_path, "run_dir")
    with run.claimed(), run.replacing() as draft:
        (draft / "model.ckpt").write_text("weights")
    sweep(tmp_path, 60)
    assert (tmp_path / "model.ckpt").read_text() == "weights"


def test_two_sweeps_cannot_share_a_folder(tmp_path):
    first = Sweep.opened(tmp_path, Space({"area": ["60"]}), Runner())
    with first, pytest.raises(InputError, match="another command is writing"):
        sweep(tmp_path, 60)


def test_trials_that_read_different_data_are_not_ranked(tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "origin", lambda self, settings: Origin(10, settings["area"], "code"))
    with pytest.raises(InputError, match="Trials 0 and 1 cannot be compared: the images, their labels"):
        sweep(tmp_path, 60, 70)
    assert not (tmp_path / "leaderboard.csv").exists()
