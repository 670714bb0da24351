"""The search for tiling's alpha and beta."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice, product

from oric_lightning.boxes.frames import Frames
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.tiled import TiledDetector
from oric_lightning.progress import progress

GRID = (0.1, 0.3, 0.5, 0.7, 0.9)


def search_thresholds(
    detector: TiledDetector,
    frames: Frames,
    measure: Callable[[Boxes], float],
    alphas: Sequence[float] = GRID,
    betas: Sequence[float] = GRID,
) -> tuple[float, dict[tuple[float, float], float]]:
    """`measure` (such as mAP) of the whole images alone, and of tiling by (alpha, beta).

    The detector runs once. The boxes that `measure` gets are in its own classes.
    """
    images, views = frames.images(), []
    with progress("Detecting", total=len(frames), unit=" images") as bar:
        while batch := list(islice(images, detector.batch_size)):
            views += detector.look(batch)[0]
            bar.update(len(views) - bar.n)

    ids, classes = frames.ids, detector.classes
    tiled = {}
    for alpha, beta in progress("Searching", list(product(alphas, betas)), unit=" pairs"):
        combine = replace(detector.combination, alpha=alpha, beta=beta)
        tiled[alpha, beta] = measure(Boxes.from_detections(ids, classes, list(map(combine, views))))
    return measure(Boxes.from_detections(ids, classes, [view.whole for view in views])), tiled
