"""Every box that the system might return, with its features. Nothing here is learned or reads a label."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from datamodules.modules import CHUNK, packed
from oric_lightning.boxes.table import Boxes
from oric_lightning.estimators.refining.networks import (
    MERGE_FEATURES,
    RESCORE_FEATURES,
    merge_candidates,
    rescore_features,
)
from oric_lightning.runtime.packing import CLASS, top_rows

# Decides which of two boxes on one object is trained as the duplicate: nearly always the weak one.
_WEAK_PRIORITY = 0.3
_PIECE = 2048


@dataclass(frozen=True, eq=False)
class Candidates:
    boxes: Boxes
    feature_rows: np.ndarray  # each box's row in `features`, or -1 for a box past the graph's size
    features: Tensor

    def features_of(self, rows: np.ndarray) -> Tensor:
        return self.features.index_select(0, torch.from_numpy(self.feature_rows[rows]))

    def judged(self, every: int = 1) -> Iterator[tuple[np.ndarray, Tensor]]:
        """The rows that have features, with those features, in pieces that fit the processor's cache."""
        rows = np.flatnonzero(self.feature_rows >= 0)[::every]
        for start in range(0, len(rows), _PIECE):
            yield rows[start : start + _PIECE], self.features_of(rows[start : start + _PIECE])

    def take(self, images: np.ndarray) -> Candidates:
        return Candidates(
            self.boxes.take(images), self.feature_rows[self.boxes.rows_of(images)], self.features
        )


def describe(weak: Boxes, strong: Boxes, size: int, merge: bool) -> tuple[Candidates, Candidates | None]:
    """The candidates of a kept image and, to `merge`, of an offloaded one, for graphs of `size` boxes."""
    weak_rows, weak_filled = top_rows(weak.offsets, size)
    strong_rows, strong_filled = top_rows(strong.offsets, size)
    weak_boxes, strong_boxes = packed(weak, size), packed(strong, size)
    weak_features = torch.zeros(len(weak.images), size, RESCORE_FEATURES)
    merged_features = torch.zeros(len(weak.images) if merge else 0, 2 * size, MERGE_FEATURES)
    uncovered = torch.zeros(weak_filled.shape, dtype=torch.bool)

    # The cost is quadratic in the boxes, so images with about as many go together and skip the padding.
    by_count = np.lexsort((strong.counts, np.minimum(weak.counts, size) // 8))
    for images in torch.from_numpy(by_count).split(CHUNK):
        weak_count, strong_count = (
            int(np.clip(boxes.counts[images.numpy()].max(), 1, size)) for boxes in (weak, strong)
        )
        chunk = weak_boxes[images, :weak_count]
        weak_features[images, :weak_count] = own = rescore_features(chunk)
        if merge:
            boxes, features = merge_candidates(chunk, strong_boxes[images, :strong_count], own)
            merged_features[images, :strong_count] = features[:, :strong_count]
            merged_features[images, size : size + weak_count] = features[:, strong_count:]
            uncovered[images, :weak_count] = boxes[:, strong_count:, CLASS] >= 0

    local = Candidates(weak, _numbered(weak_rows, len(weak)), weak_features[weak_filled])
    if not merge:
        return local, None
    extra = weak_rows[uncovered.numpy()[weak_filled]]
    owner = np.concatenate((strong.image_index, weak.image_index[extra]))
    priority = np.concatenate((strong.score, _WEAK_PRIORITY * weak.score[extra]))
    xyxy = np.concatenate((strong.xyxy, weak.xyxy[extra]))
    class_id = np.concatenate((strong.class_id, weak.class_id[extra]))
    judged = np.concatenate((strong_rows, len(strong) + np.arange(len(extra))))
    return local, Candidates(
        Boxes.from_rows(weak.images, weak.classes, owner, xyxy, class_id, priority),
        _numbered(judged, len(owner))[np.lexsort((-priority, owner))],
        torch.cat((merged_features[:, :size][strong_filled], merged_features[:, size:][uncovered])),
    )


def _numbered(rows: np.ndarray, count: int) -> np.ndarray:
    numbers = np.full(count, -1)
    numbers[rows] = np.arange(len(rows))
    return numbers
