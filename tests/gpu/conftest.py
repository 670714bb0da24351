"""`.ci/gpu` runs these. ORIC_GPU is cuda, or cpu to let the CPU stand in."""

import os

import pytest

from datamodules.demo import write_demo
from oric_lightning.cli.main import main
from tests.server.conftest import server  # noqa: F401

COUNT = 400


@pytest.fixture(scope="session", autouse=True)
def device():
    if not os.environ.get("ORIC_GPU"):
        pytest.skip("needs a GPU: run .ci/gpu")
    return os.environ["ORIC_GPU"]


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def frames(cache):
    """A folder of scenes that no run here trains on."""
    return write_demo(cache, 32, 1) / "images"


@pytest.fixture(scope="session")
def oric(tmp_path_factory, cache, device):
    """Runs a training command on the demo, with the detectors on the device, and returns its folder."""

    def run(command, *settings):
        folder = tmp_path_factory.mktemp("run")
        small = [f"data.count={COUNT}", "protocol.folds=2", "protocol.workers=1", "logger=none"]
        places = [f"cache_dir={cache}", f"run_dir={folder}", f"strong.device={device}"]
        main([command, *small, *places, *settings])
        return folder

    return run


@pytest.fixture(scope="session")
def trainer_gpu(device):
    return ["trainer=gpu", *(["trainer.accelerator=cpu"] if device == "cpu" else [])]


@pytest.fixture(scope="session")
def bundle(oric, trainer_gpu, device, tmp_path_factory):
    """Of a cascade that was trained on the device, so it has several stages and reads maps."""
    run = oric("train", *trainer_gpu, f"weak.device={device}", "estimator=exits", "input=backbone")
    main(["export", str(run), "--out", str(out := tmp_path_factory.mktemp("bundle"))])
    return out
