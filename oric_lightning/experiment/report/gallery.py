"""The images most and least worth offloading, with what each detector found."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from oric_lightning.boxes.table import Boxes
from oric_lightning.experiment.run import Run
from oric_lightning.metrics import Metric
from oric_lightning.metrics.matching import IGNORED, counted, match
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import encode_jpeg

EXAMPLES = 3
MIN_CONFIDENCE = 0.2
MAX_BOXES = 12
SIDE = 560


class Drawn(NamedTuple):
    xyxy: list[float]  # normalised
    name: str
    confidence: float
    right: bool


class Example(NamedTuple):
    image: str
    reward: float
    place: float  # the smallest ratio at which the estimator offloads it
    jpeg: bytes  # empty if the file cannot be read
    size: tuple[int, int]
    labels: list[list[float]]
    boxes: dict[str, list[Drawn]]  # by detector


def pick_examples(run: Run) -> dict[str, list[Example]]:
    """The `most` and the `least` rewarding images; nothing without pixels."""
    if not run.pair.frames.has_pixels:
        return {}
    order = np.lexsort((run.pair.labels.id_rank, -run.rewards))
    ends = {"most": order[:EXAMPLES], "least": order[::-1][:EXAMPLES]}
    return {name: [_example(run, index) for index in indices] for name, indices in ends.items()}


def _example(run: Run, index: int) -> Example:
    pair, metric = run.pair.take(np.array([index])), run.method.metric
    scores, folds = run.result.scores, run.result.folds
    try:
        pixels = pair.frames.image(0)
    except InputError:  # a run on saved outputs never opened it, and its figures stand
        jpeg, size = b"", (SIDE, SIDE)
    else:
        scale = SIDE / max(pixels.shape[:2])
        size = max(1, round(scale * pixels.shape[1])), max(1, round(scale * pixels.shape[0]))
        small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        jpeg = encode_jpeg(small, quality=80)
    return Example(
        image=pair.labels.images[0],
        reward=float(run.rewards[index]),
        place=float(np.mean(scores[folds == folds[index]] >= scores[index])),
        jpeg=jpeg,
        size=size,
        labels=pair.labels.xyxy[counted(pair.labels, metric)].clip(0, 1).tolist(),
        boxes={role: _drawn(getattr(pair, role), pair.labels, metric) for role in ("weak", "strong")},
    )


def _drawn(boxes: Boxes, labels: Boxes, metric: Metric) -> list[Drawn]:
    """The confident boxes, and the right ones at any confidence: a faint hit on a rare class earns much."""
    found = match(boxes, labels, metric)[0]
    shown = np.flatnonzero((found >= 0) | ((boxes.score >= MIN_CONFIDENCE) & (found != IGNORED)))
    return [
        Drawn(
            boxes.xyxy[row].clip(0, 1).tolist(),
            boxes.classes[boxes.class_id[row]],
            float(boxes.score[row]),
            bool(found[row] >= 0),
        )
        for row in shown[:MAX_BOXES]
    ]
