import csv

import numpy as np
import pytest
import torch
from pytorch_lightning.plugins import MixedPrecision
from scipy.stats import spearmanr

from oric_lightning.cli.main import main
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.runtime.images import read_image

ESTIMATORS = {"boxset": [], "mlp": [], "cnn": ["input=backbone"], "exits": ["input=backbone"]}
ROUTING_ALONE = ["refine.rescore=false", "refine.merge=false"]


@pytest.fixture
def trained_in():
    """The device and number type of each layer's output that a gradient was wanted for."""
    seen = set()

    def note(layer, inputs, output):
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and output.requires_grad:
            seen.add((output.device.type, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield seen


def skill(run):
    """How well the out-of-fold scores rank the rewards."""
    with (run / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    return spearmanr(*([float(row[name]) for row in rows] for name in ("score", "reward"))).statistic


@pytest.fixture(scope="module", params=ESTIMATORS)
def estimator(request, oric, device):
    """Its settings, and its skill when the CPU trains it in float32."""
    settings = [
        f"estimator={request.param}",
        *ESTIMATORS[request.param],
        f"weak.device={device}",
        *ROUTING_ALONE,
    ]
    return settings, skill(oric("train", *settings))


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_it_learns_as_well_as_on_the_cpu(
    estimator, precision, oric, trainer_gpu, device, trained_in, monkeypatch
):
    if (device, precision) == ("cpu", "16-mixed"):  # Lightning would take bfloat16, which cannot overflow
        monkeypatch.setattr(
            MixedPrecision, "autocast_context_manager", lambda _: torch.autocast("cpu", torch.half)
        )
    if (device, precision) == ("cuda", "bf16-mixed") and not torch.cuda.is_bf16_supported():
        pytest.skip("this GPU has no bfloat16")
    settings, on_cpu = estimator
    run = oric("train", *settings, *trainer_gpu, f"trainer.precision={precision}")
    dtype = {"32-true": torch.float32, "16-mixed": torch.float16, "bf16-mixed": torch.bfloat16}[precision]
    assert (device, dtype) in trained_in
    assert skill(run) > max(on_cpu - 0.1, 0.1)
    main(["export", str(run), "--out", str(run / "bundle")])  # which checks it on the CPU


def test_several_devices_train_together(oric, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("DDP needs two GPUs")
    stand_in = ["trainer.accelerator=cpu", "trainer.devices=2", "trainer.precision=32-true"]
    settings = [f"weak.device={device}", *ROUTING_ALONE, *(stand_in if device == "cpu" else [])]
    assert skill(oric("train", "trainer=ddp", *settings)) > 0.1


def test_a_detection_exit_trains(oric, trainer_gpu, device, trained_in, frames):
    run = oric("partition", *trainer_gpu, "head.schedule.epochs=8", "data.strict=false", *ROUTING_ALONE)
    assert {kind for kind, dtype in trained_in if dtype != torch.float32} == {device}
    exit = YoloDetector(run / "exit.safetensors", device=device)
    found = exit.detect([read_image(file) for file in frames.iterdir()]).detections
    assert np.concatenate([boxes.score for boxes in found]).max() > 0.1
