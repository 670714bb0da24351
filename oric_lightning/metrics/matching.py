"""Which label each box finds."""

from __future__ import annotations

import numpy as np

from oric_lightning.boxes.table import Boxes, Kind
from oric_lightning.kernels import kernel
from oric_lightning.metrics.metric import COCO, Metric

FALSE_POSITIVE = -1
IGNORED = -2

COCO_BOXES_PER_CLASS = 100
# Normalising pixel boxes rounds them, so an IoU of exactly 0.5 may arrive a hair below it.
_SLACK = 1e-11
_NORMAL, _CROWD = int(Kind.NORMAL), int(Kind.CROWD)


def match(boxes: Boxes, labels: Boxes, metric: Metric = COCO) -> np.ndarray:
    """(thresholds, boxes): the row of the label that each box finds, FALSE_POSITIVE or IGNORED."""
    if boxes.images != labels.images or boxes.classes != labels.classes:
        raise ValueError("The boxes must list the labels' images and classes, in their order.")
    found = (boxes.offsets, boxes.xyxy, boxes.class_id)
    truth = (labels.offsets, labels.xyxy, labels.class_id)
    if metric.is_coco:
        rows = [_match_coco(*found, *truth, labels.kind, len(labels.classes), at) for at in metric.thresholds]
    else:
        rows = [_match_yolov5(*found, *truth, counted(labels, metric), at) for at in metric.thresholds]
    return np.stack(rows)


def counted(labels: Boxes, metric: Metric = COCO) -> np.ndarray:
    """The labels that a detector must find. The authors drop difficult objects and count crowds."""
    return labels.kind == Kind.NORMAL if metric.is_coco else labels.kind != Kind.DIFFICULT


@kernel(inline="always")
def overlap(box: np.ndarray, label: np.ndarray, crowd: bool) -> float:
    """IoU; against a crowd, the share of the box that lies inside it."""
    width = min(box[2], label[2]) - max(box[0], label[0])
    height = min(box[3], label[3]) - max(box[1], label[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    area = (box[2] - box[0]) * (box[3] - box[1])
    return shared / (area if crowd else area + (label[2] - label[0]) * (label[3] - label[1]) - shared)


@kernel()
def _match_coco(
    offsets: np.ndarray,
    xyxy: np.ndarray,
    class_id: np.ndarray,
    label_offsets: np.ndarray,
    label_xyxy: np.ndarray,
    label_class: np.ndarray,
    label_kind: np.ndarray,
    classes: int,
    threshold: float,
) -> np.ndarray:
    """Each box in turn takes its best free label, and an ignored one only if no other fits."""
    result = np.empty(len(class_id), np.int32)
    taken = np.zeros(len(label_class), np.bool_)
    seen = np.zeros(classes, np.int64)
    for image in range(len(offsets) - 1):
        for row in range(offsets[image], offsets[image + 1]):
            seen[class_id[row]] += 1
            if seen[class_id[row]] > COCO_BOXES_PER_CLASS:
                result[row] = IGNORED
                continue
            best, best_iou, best_ignored, best_ignored_iou = -1, threshold, -1, threshold
            for label in range(label_offsets[image], label_offsets[image + 1]):
                crowd = label_kind[label] == _CROWD
                if label_class[label] != class_id[row] or (taken[label] and not crowd):
                    continue
                iou = overlap(xyxy[row], label_xyxy[label], crowd)
                if label_kind[label] == _NORMAL:
                    if iou >= best_iou - _SLACK:
                        best, best_iou = label, iou
                elif iou >= best_ignored_iou - _SLACK:
                    best_ignored, best_ignored_iou = label, iou
            if best >= 0:
                taken[best] = True
                result[row] = best
            elif best_ignored >= 0:
                taken[best_ignored] = True
                result[row] = IGNORED
            else:
                result[row] = FALSE_POSITIVE
        for row in range(offsets[image], offsets[image + 1]):
            seen[class_id[row]] = 0
    return result


@kernel()
def _match_yolov5(
    offsets: np.ndarray,
    xyxy: np.ndarray,
    class_id: np.ndarray,
    label_offsets: np.ndarray,
    label_xyxy: np.ndarray,
    label_class: np.ndarray,
    label_counted: np.ndarray,
    threshold: float,
) -> np.ndarray:
    """Each box asks for its best label only, and the most confident asker gets it."""
    result = np.full(len(class_id), FALSE_POSITIVE, np.int32)
    taken = np.zeros(len(label_class), np.bool_)
    for image in range(len(offsets) - 1):
        for row in range(offsets[image], offsets[image + 1]):
            best, best_iou = -1, threshold
            for label in range(label_offsets[image], label_offsets[image + 1]):
                if label_counted[label] and label_class[label] == class_id[row]:
                    iou = overlap(xyxy[row], label_xyxy[label], False)
                    if iou >= best_iou - _SLACK:
                        best, best_iou = label, iou
            if best >= 0 and not taken[best]:
                taken[best] = True
                result[row] = best
    return result
