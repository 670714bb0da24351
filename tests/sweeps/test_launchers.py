"""Dead jobs, GPUs and interruptions."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from oric_lightning.cli import train as train_command
from oric_lightning.cli.config import run_dir
from oric_lightning.experiment.origin import Origin
from tests.sweeps import slurm
from tests.sweeps.commands import MLP, least_figures, table, train

submitit = pytest.importorskip("submitit")
ROOT = Path(__file__).parents[2]
SLURM = ["-m", "seed=0,1", "logger=none", "hydra/launcher=submitit_slurm"]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    submitit.SlurmJob.watcher.clear()
    return slurm.install(tmp_path / "slurm", monkeypatch)


def test_a_dead_slurm_job_has_no_other_submitted_again(cluster, tmp_path, monkeypatch, capsys):
    figures = least_figures(60, Origin(10, "data", "code"))

    def first_dies(config):
        if config.seed == 0:
            os._exit(9)
        while not (run_dir().parent / "0/error.txt").exists():  # still running when the sweep finds out
            time.sleep(0.05)
        (run_dir() / "metrics.json").write_text(figures)

    monkeypatch.setattr(train_command, "train", first_dies)
    folder = train(tmp_path / "sweep", *SLURM)
    (script,) = cluster.glob("*.sh")
    assert "gpus" not in script.read_text()
    assert [row["folders"] for row in table(folder / "leaderboard.csv")] == ["1"]
    assert "Failed: 0. Job 1_0 died (FAILED)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        (["trainer=gpu"], "--gpus-per-node=1"),
        (["trainer=ddp", "trainer.devices=4"], "--gpus-per-node=4"),
        (["weak.device=cuda"], "--gpus-per-node=1"),
        (["trainer=gpu", "hydra.launcher.gres=gpu:2"], "--gres=gpu:2"),
    ],
)
def test_slurm_is_asked_for_the_gpus_and_ctrl_c_cancels_the_jobs(
    cluster, tmp_path, monkeypatch, settings, asked
):
    monkeypatch.setattr(submitit.SlurmJob, "wait", lambda job: signal.raise_signal(signal.SIGINT))
    with pytest.raises(SystemExit, match="130"):
        train(tmp_path / "sweep", *SLURM, "hydra.launcher.partition=busy", *settings)
    options = [line.split()[1] for line in (cluster / "1.sh").read_text().splitlines() if "#SBATCH" in line]
    assert [option for option in options if option.startswith(("--gpus", "--gres"))] == [asked]
    assert [path.read_text() for path in cluster.glob("*.state")] == ["CANCELLED\n"] * 2


def test_what_sbatch_refuses_is_said_once(cluster, tmp_path):
    with pytest.raises(SystemExit, match=r"could not be submitted\. sbatch: error: invalid partition"):
        train(tmp_path / "sweep", *SLURM, "hydra.launcher.partition=unknown")


def test_hydras_callbacks_see_each_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(train_command, "train", lambda config: None)
    pickling = "+hydra.callbacks.keep._target_=hydra.experimental.callbacks.PickleJobInfoCallback"
    with pytest.raises(SystemExit, match="No trial finished"):
        train(tmp_path, "-m", "seed=0,1", pickling, "hydra.output_subdir=job")
    assert {path.name for path in (tmp_path / "1/job").glob("*.pickle")} == {
        "config.pickle",
        "job_return.pickle",
    }


@pytest.mark.skipif(not os.environ.get("ORIC_SLOW"), reason="set ORIC_SLOW=1 to start more processes")
@pytest.mark.parametrize("stop", ["SIGTERM", "Ctrl-C"])
@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local", "ray"])
def test_no_process_outlives_a_stopped_sweep(saved, tmp_path, monkeypatch, launcher, stop):
    if launcher == "ray":
        pytest.importorskip("hydra_plugins.hydra_ray_launcher")
    endless = [
        "estimator.network._target_=tests.sweeps.doubles.EndlessMLP",
        f"+estimator.network.log={tmp_path}/log",
    ]
    arguments = ["-m", *saved, *MLP, *endless, "seed=0,1", "protocol.workers=2", f"hydra/launcher={launcher}"]
    command = [sys.executable, "train.py", *arguments, f"run_dir={tmp_path}/sweep"]
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    sweep = psutil.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, start_new_session=True)
    while not (tmp_path / "log").exists():
        assert sweep.poll() is None
        time.sleep(0.1)
    family, start = [sweep, *sweep.children(recursive=True)], time.monotonic()
    sweep.terminate() if stop == "SIGTERM" else os.killpg(sweep.pid, signal.SIGINT)
    while (left := [process for process in family if is_alive(process)]) and time.monotonic() < start + 20:
        time.sleep(0.02)
    print(f"{launcher}, {stop}: {len(family)} processes ended in {time.monotonic() - start:.1f} s")
    for process in left:
        process.kill()
    assert len(family) > 2 and not left
    said = sweep.stderr.read().decode()
    assert "To resume" in said and "Traceback" not in said, said


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
