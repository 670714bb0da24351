"""The reward, shared out among the weak boxes: many targets an image instead of one noisy sum."""

from __future__ import annotations

import numpy as np

from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.kernels import kernel
from oric_lightning.metrics.matching import overlap
from oric_lightning.metrics.ranking import Ranking


def box_shares(pair: Pair, ranking: Ranking) -> np.ndarray:
    """For each weak box, what offloading changes around it: in its class's AP, times the class's objects.

    Every strong box adds its worth and every weak box takes its own away, at the weak box that stands
    for the same object. What lies in a class with no weak box in the image goes to none.
    """
    weak = pair.weak
    own_rows = np.concatenate((np.arange(len(weak)), _stand_ins(pair.strong, weak)))
    label_rows = _stand_ins(pair.labels, weak)
    shares = np.zeros(len(weak))
    for level, rows, matches in zip(ranking.levels, ranking.rows, ranking.matches, strict=True):
        owner = own_rows[rows]
        owner[level.hit] = label_rows[matches[rows[level.hit]]]
        change = _worth(level.class_offsets, level.offloaded, level.hit) * np.where(level.offloaded, 1, -1)
        shares += np.bincount(owner[owner >= 0], change[owner >= 0], len(weak))
    return shares / len(ranking.levels)


def _stand_ins(boxes: Boxes, weak: Boxes) -> np.ndarray:
    return _nearest(boxes.offsets, boxes.xyxy, boxes.class_id, weak.offsets, weak.xyxy, weak.class_id)


@kernel()
def _nearest(
    offsets: np.ndarray,
    xyxy: np.ndarray,
    class_id: np.ndarray,
    weak_offsets: np.ndarray,
    weak_xyxy: np.ndarray,
    weak_class: np.ndarray,
) -> np.ndarray:
    """For each box, a weak box of its class: the first on it, else the nearest, else the first; or -1."""
    result = np.full(len(class_id), -1)
    for image in range(len(offsets) - 1):
        for row in range(offsets[image], offsets[image + 1]):
            best = 0.0
            for weak in range(weak_offsets[image], weak_offsets[image + 1]):
                if weak_class[weak] == class_id[row]:
                    closeness = min(max(overlap(weak_xyxy[weak], xyxy[row], False), 0.1), 0.5)
                    if closeness > best:
                        best, result[row] = closeness, weak
    return result


@kernel()
def _worth(class_offsets: np.ndarray, offloaded: np.ndarray, hit: np.ndarray) -> np.ndarray:
    """What inserting each box into the weak list adds to the sum of the precisions at its true positives."""
    worth = np.empty(len(hit))
    for class_id in range(len(class_offsets) - 1):
        start, stop = class_offsets[class_id], class_offsets[class_id + 1]
        listed = np.count_nonzero(~offloaded[start:stop])
        found = np.count_nonzero(~offloaded[start:stop] & hit[start:stop])
        lift, cost = 0.0, 0.0  # for the true positives further down: of one more hit, and of one more box
        for row in range(stop - 1, start - 1, -1):
            if not offloaded[row]:
                listed -= 1
                found -= hit[row]
            worth[row] = (found + 1) / (listed + 1) + lift - cost if hit[row] else -cost
            if hit[row] and not offloaded[row]:
                lift += 1 / (listed + 2)
                cost += (found + 1) / ((listed + 1) * (listed + 2))
    return worth
