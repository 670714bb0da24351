"""The six error types of TIDE (Bolya et al., ECCV 2020): how many there are, and the mAP that each costs."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from oric_lightning.boxes.table import Boxes
from oric_lightning.kernels import kernel
from oric_lightning.metrics.matching import FALSE_POSITIVE, counted, match, overlap
from oric_lightning.metrics.metric import COCO, Metric
from oric_lightning.metrics.precision import average_precision

BACKGROUND_IOU = 0.1


class Error(IntEnum):
    CLASSIFICATION = 0  # on an object of another class
    LOCALISATION = 1  # near an object of its class
    BOTH = 2  # near an object of another class
    DUPLICATE = 3  # on an object that a more confident box found
    BACKGROUND = 4  # near no object
    MISSED = 5  # an object that no box finds, even with its class or its place put right


class Errors(NamedTuple):
    """Each array is in the order of `Error`."""

    counts: np.ndarray
    cost: np.ndarray  # what mAP would rise by if only that type were fixed; these do not add up


def error_types(boxes: Boxes, labels: Boxes, metric: Metric = COCO) -> Errors:
    """At the metric's lowest IoU threshold."""
    threshold = float(metric.thresholds[0])
    found = match(boxes, labels, Metric(metric.convention, threshold))[0]
    counts = counted(labels, metric)
    error, target = _classify(
        (boxes.offsets, boxes.xyxy, boxes.class_id),
        (labels.offsets, labels.xyxy, labels.class_id),
        counts,
        found == FALSE_POSITIVE,
        threshold,
    )
    unfound = counts.copy()
    unfound[found[found >= 0]] = False
    # An unfound object can be won by one fixed box: the most confident, which is its image's first.
    claims = np.flatnonzero(target >= 0)
    claims = claims[unfound[target[claims]]]
    winners = claims[np.unique(target[claims], return_index=True)[1]]
    missed = unfound.copy()
    missed[target[winners]] = False
    order = np.argsort(-boxes.score, kind="stable")

    def mean_ap(fixed: Error | None) -> float:
        won = winners[error[winners] == fixed]
        hit, class_id = found >= 0, boxes.class_id.copy()
        hit[won], class_id[won] = True, labels.class_id[target[won]]
        listed = hit | ((error >= 0) & (error != fixed))
        objects = counts & ~missed if fixed is Error.MISSED else counts
        rows = order[listed[order]]
        return _mean_ap(hit[rows], class_id[rows], np.bincount(labels.class_id[objects]), metric)

    return Errors(
        np.append(np.bincount(error[error >= 0], minlength=Error.MISSED), missed.sum()),
        np.maximum(np.array([mean_ap(fixed) for fixed in Error]) - mean_ap(None), 0),
    )


def _mean_ap(hit: np.ndarray, class_id: np.ndarray, objects: np.ndarray, metric: Metric) -> float:
    """Of a list that is in order of confidence."""
    aps = []
    for present in np.flatnonzero(objects):
        hits = hit[class_id == present]
        ranks = np.flatnonzero(hits).astype(np.int32) + 1
        aps.append(average_precision(ranks, len(ranks), len(hits), objects[present], metric.is_coco))
    return float(np.mean(aps)) if aps else 0.0


@kernel()
def _classify(
    boxes: tuple[np.ndarray, np.ndarray, np.ndarray],
    labels: tuple[np.ndarray, np.ndarray, np.ndarray],
    counts: np.ndarray,
    wrong: np.ndarray,
    threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each wrong box's error, and the label that fixing it would find. Both are -1 where there is none."""
    (offsets, xyxy, class_id), (label_offsets, label_xyxy, label_class) = boxes, labels
    error, target = np.full(len(wrong), -1), np.full(len(wrong), -1)
    for image in range(len(offsets) - 1):
        for row in range(offsets[image], offsets[image + 1]):
            if not wrong[row]:
                continue
            own, own_iou, other, other_iou = -1, 0.0, -1, 0.0
            for label in range(label_offsets[image], label_offsets[image + 1]):
                iou = overlap(xyxy[row], label_xyxy[label], False) if counts[label] else 0.0
                if label_class[label] == class_id[row]:
                    if iou > own_iou:
                        own, own_iou = label, iou
                elif iou > other_iou:
                    other, other_iou = label, iou
            if BACKGROUND_IOU <= own_iou <= threshold:
                error[row], target[row] = Error.LOCALISATION.value, own
            elif other_iou >= threshold:
                error[row], target[row] = Error.CLASSIFICATION.value, other
            elif own_iou >= threshold:
                error[row] = Error.DUPLICATE.value
            elif max(own_iou, other_iou) <= BACKGROUND_IOU:
                error[row] = Error.BACKGROUND.value
            else:
                error[row] = Error.BOTH.value
    return error, target
