"""One class's average precision, from the ranks of its true positives."""

from __future__ import annotations

import numpy as np

from oric_lightning.kernels import kernel

_RECALLS = np.linspace(0, 1, 101)


@kernel(error_model="numpy")
def average_precision(ranks: np.ndarray, found: int, listed: int, objects: int, coco: bool) -> float:
    """AP of a list of `listed` boxes whose true positives stand at `ranks[:found]`, counted from 1.

    Both conventions sample the precision envelope at 101 recalls. COCO averages the samples. YOLOv5
    reads each just past its recall, continues in a straight line from the list's last point to
    (recall 1, precision 0), and integrates by the trapezoid rule.
    """
    if found == 0:
        return 0.0
    reached = found / objects
    total, envelope, hit = 0.0, 0.0, found
    for point in range(100, -1, -1):
        recall = _RECALLS[point]
        if coco:
            while hit > 0 and hit / objects >= recall:
                envelope = max(envelope, hit / ranks[hit - 1])
                hit -= 1
            total += envelope
        elif recall < reached:
            while hit > 0 and hit / objects > recall:
                envelope = max(envelope, hit / ranks[hit - 1])
                hit -= 1
            total += envelope if point > 0 else envelope / 2
        elif point < 100:
            total += found / listed * (1 - recall) / (1 - reached)
    return total / (101 if coco else 100)
