"""The search for tiling's alpha and beta."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.tiled import TiledDetector
from oric_lightning.progress import progress
from oric_lightning.runtime.images import read_image

GRID = (0.1, 0.3, 0.5, 0.7, 0.9)


def search_thresholds(
    detector: TiledDetector,
    images: Mapping[str, Path],
    measure: Callable[[Boxes], float],
    alphas: Sequence[float] = GRID,
    betas: Sequence[float] = GRID,
) -> tuple[float, dict[tuple[float, float], float]]:
    """`measure` (such as mAP) of the whole images alone, and of tiling by (alpha, beta).

    The detector runs once. The boxes that `measure` gets are in its own classes.
    """
    files, views = list(images.values()), []
    with progress("Detecting", total=len(files), unit=" images") as bar:
        for start in range(0, len(files), detector.batch_size):
            batch = [read_image(file) for file in files[start : start + detector.batch_size]]
            views += detector.look(batch)[0]
            bar.update(len(views) - bar.n)

    ids, classes = list(images), detector.classes
    tiled = {}
    for alpha, beta in progress("Searching", list(product(alphas, betas)), unit=" pairs"):
        combine = replace(detector.combination, alpha=alpha, beta=beta)
        tiled[alpha, beta] = measure(Boxes.from_detections(ids, classes, list(map(combine, views))))
    return measure(Boxes.from_detections(ids, classes, [view.whole for view in views])), tiled
