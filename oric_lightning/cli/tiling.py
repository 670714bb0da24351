"""`oric tiling`: the mAP of a tiled detector for each alpha and beta."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig

from oric_lightning.cli.building import build
from oric_lightning.cli.config import run_dir, run_task
from oric_lightning.runtime.errors import InputError


def main(arguments: Sequence[str]) -> None:
    run_task(search, arguments)


def search(config: DictConfig) -> None:
    import numpy as np

    from datamodules.only import chosen_classes
    from oric_lightning.boxes.join import join_table
    from oric_lightning.boxes.table import Boxes
    from oric_lightning.detectors.tiled import TiledDetector
    from oric_lightning.detectors.tiled_search import GRID, search_thresholds
    from oric_lightning.metrics import mean_average_precision

    detector, data, metric = build(config.strong), build(config.data), build(config.metric)
    if not isinstance(detector, TiledDetector):
        raise InputError("Name the detector to search: strong=tiled strong.detector.weights=FILE.")
    dataset = data.read(Path(str(config.cache_dir)).expanduser(), pixels=True)
    if not dataset.labelled.any():
        raise InputError("The search measures the strong detector, so it needs true labels. Set data.labels.")
    if not dataset.frames.has_pixels:
        raise InputError("No images were found for these labels. Set data.images=FOLDER.")
    dataset, classes = dataset.take(np.flatnonzero(dataset.labelled)), dataset.labels.classes
    kept = range(len(classes)) if data.only is None else chosen_classes(data.only, classes)
    labels = dataset.labels.where(np.isin(dataset.labels.class_id, kept))  # mAP skips a class with none

    def measure(boxes: Boxes) -> float:
        joined = join_table(boxes, dataset, "strong", data.class_map)
        return mean_average_precision(joined.boxes, labels, metric)

    plain, tiled = search_thresholds(detector, dataset.frames, measure)

    path = run_dir() / "tiling.csv"
    path.write_text("alpha,beta,map\n" + "".join(f"{a},{b},{value}\n" for (a, b), value in tiled.items()))
    print(f"{metric} on {len(dataset.frames):,} images; without tiles {plain:.4f}")
    print("alpha \\ beta" + "".join(f"{beta:8}" for beta in GRID))
    for alpha in GRID:
        print(f"{alpha:12}" + "".join(f"{tiled[alpha, beta]:8.4f}" for beta in GRID))
    alpha, beta = max(tiled, key=tiled.__getitem__)
    print(f"Best: strong.alpha={alpha} strong.beta={beta}. All figures: {path}")
