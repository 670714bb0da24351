"""A run that is stopped, fails or meets another keeps what was there, and goes on."""

import os
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from pytorch_lightning.loggers import CSVLogger

import oric_lightning as oric
from oric_lightning.cli.main import main
from oric_lightning.experiment.protocol import Protocol
from oric_lightning.experiment.run_folder import run_folder
from oric_lightning.rewards import Reward
from oric_lightning.runtime.errors import InputError
from tests.failures import at_each_write, contents
from tests.lightning.doubles import Diary, Epochs
from tests.lightning.runs import DIARY, epochs, quick
from tests.sweeps.commands import MLP, ROUTING, table, train

SCALE = 1  # a global that a loss reads


@pytest.mark.parametrize(("stop", "rest"), [(5, [1, 2, 0, 1, 2, 0, 1, 2]), (12, [2])], ids=["fold", "final"])
def test_an_interrupted_run_resumes_to_the_same_result(saved_data, monkeypatch, stop, rest):
    again = partial(quick, saved_data(), run_dir="run", callbacks=[Diary("diary")])
    monkeypatch.setenv("INTERRUPT_AT", str(stop))
    with pytest.raises(KeyboardInterrupt):
        again()
    resumed, unbroken = again(logger=(logger := CSVLogger("logs"))), quick(saved_data())
    assert epochs()[stop:] == rest
    assert np.array_equal(resumed.scores, unbroken.scores)
    assert np.array_equal(*(run.details.result.final.calibration.scores for run in (resumed, unbroken)))
    assert sum(bool(row["fold_0/fit/loss"]) for row in table(Path(logger.log_dir, "metrics.csv"))) == 3
    assert not (resumed.folder / ".oric/unfinished").exists()


@pytest.mark.parametrize("change", ["data", "schedule", "loss", "global", "nothing"])
def test_only_a_changed_run_starts_afresh(saved_data, monkeypatch, change):
    def run(changed):
        monkeypatch.setitem(globals(), "SCALE", 2 if changed and change == "global" else 1)
        power = 4 if changed and change == "loss" else 2
        module = oric.RewardRegressor(
            oric.MLP,
            lambda scores, batch: ((scores - batch["rank"]) ** power).mean() * SCALE,
            oric.Schedule(3, 16 if changed and change == "schedule" else 32),
        )
        data = saved_data()
        if changed and change == "data":
            data.pair.weak.score[:] /= 2
        quick(data, module, run_dir="run", callbacks=[Diary("diary")])

    monkeypatch.setenv("INTERRUPT_AT", "5")
    with pytest.raises(KeyboardInterrupt):
        run(changed=False)
    run(changed=True)
    assert len(epochs()) == 5 + (8 if change == "nothing" else 12)


@pytest.mark.parametrize("kill", [False, True], ids=["full disk", "killed"])
@pytest.mark.parametrize("command", ["train", "reward"])
def test_a_failure_at_any_write_leaves_the_earlier_results_and_the_retry_works(
    saved, saved_data, tmp_path, command, kill, request
):
    folder, data = tmp_path / "run", saved_data(reward=Reward(20, 1))
    module = oric.RewardRegressor(partial(oric.MLP, widths=[2]), schedule=oric.Schedule(1, 128))
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # OpenMP does not survive the forks

    def run(seed):
        if command == "reward":
            main(["reward", *saved, "reward.context=20", f"seed={seed}", f"run_dir={folder}"])
        else:  # as a trial, which spares the report's plots
            quick(data, module, run_dir=folder, protocol=Protocol(2, seed=seed, workers=1), reserve=0.2)

    def results():
        return {name: content for name, content in contents(folder).items() if name != "metrics.json"}

    run(1)
    later = results()
    run(0)
    (folder / "stages.csv").write_text("mine")
    earlier, backup = contents(folder), shutil.copytree(folder, tmp_path / "backup")
    later["stages.csv"] = b"mine"
    for step in at_each_write(partial(run, 1), folder, kill):
        if kill:
            run_folder(folder).settle()
        assert contents(folder) == earlier or results() == later
        if step % 8 == 0:
            run(1)
            assert results() == later
        shutil.rmtree(folder)
        shutil.copytree(backup, folder)


def test_neither_rewards_nor_a_baseline_replace_a_trained_run(saved, tmp_path):
    before = contents(train(tmp_path / "run", *saved, *ROUTING, *MLP, "logger=none"))
    with pytest.raises(SystemExit, match="holds a run"):
        main(["reward", *saved, "reward=ori", "run_dir=run"])
    with pytest.raises(SystemExit, match="holds a trained model"):
        train(tmp_path / "run", *saved, "estimator=random")
    assert contents("run") == before


def test_two_runs_cannot_share_a_folder(saved_data):
    class Second(Epochs):
        def on_fit_start(self, trainer, module):
            quick(saved_data(), run_dir="run")

    with pytest.raises(InputError, match="another command is writing"):
        quick(saved_data(), run_dir="run", callbacks=[Second()])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda one: one.name)
def test_a_signal_ends_the_stalled_workers_too(saved, number):
    arguments = [*saved, *MLP, *ROUTING, DIARY, "protocol.workers=2", "logger=none", "run_dir=run"]
    if (child := os.fork()) == 0:
        os.environ["STALL"] = "1"
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            main(["train", *arguments])
        except SystemExit as end:
            os._exit(end.code)
        finally:
            os._exit(1)
    while not Path("diary").exists() or len(epochs()) < 2:
        assert psutil.Process(child).status() != psutil.STATUS_ZOMBIE
        time.sleep(0.05)
    workers = psutil.Process(child).children(recursive=True)
    os.kill(child, number)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code == (-number if number == signal.SIGKILL else 128 + number)
    alive = psutil.wait_procs(workers, timeout=1 if number != signal.SIGKILL else 10)[1]
    assert len(workers) >= 2 and not [one for one in alive if one.status() != psutil.STATUS_ZOMBIE]
