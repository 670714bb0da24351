"""Signs that part of a detector's saved outputs is damaged, which would lower its mAP and say nothing."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from datamodules.checks import PROBLEM, WARNING, Finding
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.overlap import class_under
from oric_lightning.boxes.table import Boxes
from oric_lightning.runtime.detections import iou

_IMAGES = 2000  # looked at, for either sign
_TOP, _SEARCHED = 3, 16  # an image's boxes that must have a twin, and those among which it is sought
_SHIFTS = (1, -1, 2, -2, 3, -3)


def check_saved(role: str, boxes: Boxes, dataset: Dataset) -> list[Finding]:
    if not len(boxes):
        return []
    return [*_second_run(role, boxes), *_shifted_images(role, boxes, dataset)]


def _second_run(role: str, boxes: Boxes) -> Iterator[Finding]:
    """NMS leaves no two boxes of a class nearly on top of each other, and two runs leave little else."""
    images = np.flatnonzero(boxes.counts)
    images = images[:: len(images) // _IMAGES + 1]
    present = np.arange(_SEARCHED) < boxes.counts[images, None]
    rows = np.where(present, boxes.offsets[images, None] + np.arange(_SEARCHED), 0)
    top, others = rows[:, :_TOP, None], rows[:, None, :]
    twins = (top != others) & present[:, None, :] & (boxes.class_id[top] == boxes.class_id[others])
    twins &= (iou(boxes.xyxy[top], boxes.xyxy[others]) >= 0.8) & (
        boxes.score[others] >= 0.7 * boxes.score[top]
    )
    score = boxes.score[rows[:, :_TOP]]
    doubled = (twins.any(2) | ~present[:, :_TOP] | (score < score[:, :1] / 2)).all(1)
    if doubled.sum() >= 3 and doubled.mean() >= 0.05:
        yield Finding(
            PROBLEM if doubled.sum() >= 5 and doubled.mean() >= 0.1 else WARNING,
            f"In {doubled.mean():.0%} of the images, such as {boxes.images[images[doubled][0]]!r}, the "
            f"{role} detector's best boxes each have a near duplicate. A second run seems to be appended to "
            "the same files, or they were saved before NMS. Save the outputs again, in an empty folder.",
        )


def _shifted_images(role: str, boxes: Boxes, dataset: Dataset) -> Iterator[Finding]:
    """A stretch of images whose best boxes miss their own labels, and fit those of other images."""
    labels, images = dataset.labels, np.flatnonzero((boxes.counts > 0) & dataset.labelled)

    def fit(owners: np.ndarray, others: np.ndarray) -> np.ndarray:
        best, exists = boxes.offsets[owners], (others >= 0) & (others < len(labels.images))
        return exists & (class_under(labels, others * exists, boxes.xyxy[best]) == boxes.class_id[best])

    right = fit(images, images)
    needed = 3 + 1.5 * np.log10(len(images) + 1)  # more images give luck more chances
    lead, stretch = _best_stretch(np.where(right, -2, 1))
    if lead < needed:
        return
    images, right = images[stretch][:_IMAGES], right[stretch][:_IMAGES]
    trials = [images + shift for shift in _SHIFTS]
    numbers = [dataset.image_numbers[image] for image in images.tolist()] if dataset.image_numbers else []
    if numbers and all(number.isdecimal() and len(number) < 10 for number in numbers):
        trials += [np.array(numbers, np.int64) - first for first in (0, 1)]  # the ids may be places in a list
    for others in trials:
        lead, stretch = _best_stretch(np.where(right, -2, np.where(fit(images, others), 1, -0.5)))
        if lead >= needed:
            ours, theirs = (labels.images[each[stretch][0]] for each in (images, others))
            yield Finding(
                PROBLEM,
                f"From image {ours!r} on, the {role} boxes seem to belong to other images: its own fit the "
                f"labels of {theirs!r}. The ids have shifted, as when outputs are numbered by position and "
                "the labels' ids have a gap. Save them with the labels' image ids, or with file names.",
            )
            return


def _best_stretch(gains: np.ndarray) -> tuple[float, slice]:
    """The largest sum of consecutive gains, and where they are."""
    sums = np.cumsum([0, *gains.tolist()])
    stop = int((sums - np.minimum.accumulate(sums)).argmax())
    start = stop - int(sums[stop::-1].argmin())
    return float(sums[stop] - sums[start]), slice(start, stop)
