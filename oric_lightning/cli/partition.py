"""`oric partition`: train a detection exit in the strong detector, and then train with it as the weak one."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, open_dict

from oric_lightning.cli.config import build, plain, run_dir, run_task, taps_of
from oric_lightning.cli.train import train
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.runtime.errors import InputError

YOLO = f"{YoloDetector.__module__}.{YoloDetector.__qualname__}"


def main(arguments: Sequence[str]) -> None:
    run_task(partition, arguments, "partition")


def partition(config: DictConfig) -> None:
    taps_of(config)
    whole = build(config.strong)
    if (
        not isinstance(whole, YoloDetector)
        or whole.rect
        or HydraConfig.get().runtime.choices["weak"] != "demo"
    ):
        raise InputError(
            "One Ultralytics model gives both detectors here. Name it as strong=yolo strong.weights=FILE, "
            "with rect=false, and leave `weak` out."
        )
    from oric_lightning.detectors.stages import layer_of
    from oric_lightning.experiment.partition import HEAD_IMAGES, WEIGHTS, Remainder, train_head
    from oric_lightning.server.tail import describe_cut

    data, head, folder = build(config.data), build(config.head), run_dir()
    cut = describe_cut(whole, layer_of(whole.model, head.cut))
    print(f"Training a head after layer {cut['layer']}", file=sys.stderr)
    train_head(data, whole, head, config.share, config.seed, Path(str(config.cache_dir)).expanduser(), folder)

    running = {name: getattr(whole, name) for name in ("device", "precision", "batch_size")}
    with open_dict(config):
        config.cut = cut
        config.strong = {"_target_": YOLO, "weights": str(whole.weights_file), **cut["whole"], **running}
        config.weak = {**config.strong, "weights": str(folder / WEIGHTS)}
        config.data = {
            "_target_": f"{Remainder.__module__}.{Remainder.__qualname__}",
            "data": plain(config)["data"],
            "without": str(folder / HEAD_IMAGES),
            "class_map": data.class_map,
            "strict": data.strict,
        }
    train(config)
