"""Launchers and DDP. Each starts processes that import torch, so there are few."""

import os
import pickle
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from datamodules.demo import demo_detector
from datamodules.observations import Observations
from datamodules.offload import OffloadDataModule
from datamodules.sources import Demo
from oric_lightning.estimators.cnn import CNN
from oric_lightning.estimators.fitting import Fitting
from oric_lightning.estimators.refining.refiner import Refining
from oric_lightning.estimators.training import Schedule
from oric_lightning.experiment.crossval import Protocol, cross_validate
from oric_lightning.experiment.model import Method
from oric_lightning.runtime.errors import InputError
from tests.builders import learnable_pair
from tests.methods import neural
from tests.sweeps import slurm
from tests.sweeps.commands import MLP, RATE, table, train
from tests.sweeps.doubles import WatchedCNN

ROOT = Path(__file__).parents[2]
GRID = ["-m", *MLP, f"{RATE}=0.01,0.02", "logger=none"]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
slow = pytest.mark.skipif(not os.environ.get("ORIC_SLOW"), reason="set ORIC_SLOW=1 to start more processes")


def scores(folder):
    return [table(path) for path in sorted(folder.glob("*/scores.csv"))]


def cnn_method(network, **trainer):
    schedule = Schedule(epochs=2, batch_size=8)
    return Method(neural(network, schedule), refining=Refining(False, False), fitting=Fitting(trainer))


@pytest.fixture
def maps(tmp_path):
    values = np.random.default_rng(0).random((62, 4, 4, 4)).astype(np.float16)
    values[:, 0, 0, 0] = np.arange(62) / 128
    np.save(tmp_path / "maps.npy", values)
    return {"tap": np.load(tmp_path / "maps.npy", mmap_mode="r")}


def test_concurrent_trials_on_a_cold_cache_run_the_detector_once(live, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    log = tmp_path / "batches.txt"
    counting = ["weak._target_=tests.sweeps.doubles.CountingDetector", f"+weak.log={log}"]
    arguments = [*live, *GRID, *counting, f"cache_dir={tmp_path}/cache"]
    together = train(tmp_path / "together", *arguments, *JOBLIB)
    assert sum(map(int, log.read_text().split())) == 40
    assert len(scores(together)) == 2
    assert scores(together) == scores(train(tmp_path / "in turn", *arguments))


def test_two_ddp_processes_split_the_training_and_every_image_is_scored_once(maps, tmp_path):
    (log := tmp_path / "seen").mkdir()
    pair = learnable_pair(images=62)
    method = cnn_method(partial(WatchedCNN, log=str(log)), devices=2)
    result = cross_validate(pair, method, Protocol(folds=2, workers=1), maps, final=False)

    assert result.local.images == pair.labels.images
    for fold, model in enumerate(result.models):
        test = np.flatnonzero(result.folds == fold)
        assert np.array_equal(
            result.scores[test], model.estimator.score(Observations.of(pair.weak, maps).take(test))
        )
        # It starts at 0.7, so the trained weights came back from the processes.
        assert model.estimator.module.network.heads[0].logit.bias.item() != pytest.approx(0.7)
    seen = [Counter(map(int, path.read_text().split())) for path in log.iterdir()]
    held_out = {int(image) for model in result.models for image in model.calibration.images}
    assert [len(images) for images in seen] == [14] * 4
    assert sum(seen, Counter()) == dict.fromkeys(set(range(62)) - held_out, 2)


def test_a_ddp_process_opens_the_maps_and_gets_no_copy(cache_dir):
    data = OffloadDataModule(
        Demo(40), demo_detector("weak"), demo_detector("strong"), input="backbone", cache_dir=cache_dir
    )
    maps = data.observations.maps["backbone"][np.arange(40)]
    assert maps[0].tobytes() not in (content := pickle.dumps(data))
    assert np.array_equal(pickle.loads(content).observations.maps["backbone"][np.arange(40)], maps)


def test_mixed_precision_stays_close_to_full_precision(maps):
    pair, protocol = learnable_pair(images=62), Protocol(folds=2, workers=1)
    full, mixed = (
        cross_validate(pair, cnn_method(partial(CNN), precision=precision), protocol, maps, False).scores
        for precision in ("32-true", "bf16-mixed")
    )
    assert 0 < np.abs(full - mixed).max() < 0.05


@pytest.mark.parametrize("trainer", [{"strategy": "fsdp"}, {"precision": "13"}, {"devicse": 2}])
def test_a_faulty_trainer_setting_is_refused(maps, trainer):
    with pytest.raises(InputError, match="trainer"):
        cross_validate(
            learnable_pair(images=62), cnn_method(partial(CNN), **trainer), Protocol(2, workers=1), maps
        )


@slow
def test_a_worker_that_dies_loses_only_its_own_trial(saved, tmp_path):
    dying = ["estimator.network._target_=tests.sweeps.doubles.DyingMLP", "estimator.network.dropout=0,0.1"]
    train(tmp_path, "-m", *saved, *MLP, *dying, "logger=none", *JOBLIB)
    assert [row["folders"] for row in table(tmp_path / "leaderboard.csv")] == ["1"]
    assert "TerminatedWorkerError" in (tmp_path / "0/error.txt").read_text()


@slow
@pytest.mark.parametrize(
    ("launcher", "plugin"), [("submitit_local", "submitit"), ("submitit_slurm", "submitit"), ("ray", "ray")]
)
def test_a_cluster_gives_the_scores_of_one_process_and_listens_on_loopback(
    saved, tmp_path, monkeypatch, launcher, plugin
):
    slurm.install(tmp_path / "slurm", monkeypatch)
    pytest.importorskip(f"hydra_plugins.hydra_{plugin}_launcher")
    arguments = [*saved, *GRID, f"hydra/launcher={launcher}", f"run_dir={tmp_path}/cluster"]
    sweep, addresses = psutil.Popen([sys.executable, "train.py", *arguments], cwd=ROOT), set()
    while sweep.poll() is None:
        family = {process.pid for process in (sweep, *sweep.children(recursive=True))}
        sockets = [one for one in psutil.net_connections() if one.pid in family and one.status == "LISTEN"]
        addresses |= {one.laddr.ip.removeprefix("::ffff:") for one in sockets}
        time.sleep(1)
    assert sweep.returncode == 0
    assert addresses == ({"127.0.0.1"} if launcher == "ray" else set())
    assert len(scores(tmp_path / "cluster")) == 2
    assert scores(tmp_path / "cluster") == scores(train(tmp_path / "here", *saved, *GRID))
