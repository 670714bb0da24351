"""Which class a saved output's number means: counted from 0, from 1, or with COCO's gaps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oric_lightning.boxes.classes import COCO, COCO_CATEGORY_IDS, is_numbered, map_classes

DESCRIPTIONS = {
    "labels": "as the labels' category ids",
    "from0": "from 0",
    "from1": "from 1",
    "coco": "with COCO's gaps",
}
_WINS_TO_OVERRULE = 5  # boxes that must contradict what the format itself says


class Reading(NamedTuple):
    class_id: np.ndarray  # for each number, its index among the classes, or -1
    possible: bool  # whether every number is accounted for


def read_numbers(
    numbers: np.ndarray, classes: Sequence[str], category_ids: Sequence[int] | None
) -> dict[str, Reading]:
    """What the distinct `numbers` would mean under each numbering that applies to these classes."""
    count = len(classes)
    # Without names, the last labelled class need not be the detector's last.
    open_ended = category_ids is None and is_numbered(classes)
    in_coco = _places(numbers, COCO_CATEGORY_IDS)
    coco_to_classes = map_classes(COCO, classes)

    def reading(class_id: np.ndarray, allow_others: bool | np.bool_ = False) -> Reading:
        return Reading(class_id, bool(allow_others or (class_id >= 0).all()))

    readings = {}
    if category_ids is not None:
        kept = _places(np.array(category_ids[:count]), COCO_CATEGORY_IDS)
        part_of_coco = (kept >= 0).all() and (coco_to_classes[kept] == np.arange(count)).all()
        listed = _places(numbers, category_ids)  # those past the classes are roots, with no objects
        others = (listed >= 0).all() or (part_of_coco and (in_coco >= 0).all())
        readings["labels"] = reading(np.where(listed < count, listed, -1), others)
    readings["from0"] = reading(np.where(numbers < count, numbers, -1), open_ended)
    readings["from1"] = reading(np.where(numbers <= count, numbers - 1, -1), open_ended and numbers.min() > 0)
    if open_ended or (coco_to_classes >= 0).all():
        readings["coco"] = reading(np.where(in_coco >= 0, coco_to_classes[in_coco], -1), (in_coco >= 0).all())
    return readings


def choose_numbering(
    readings: dict[str, Reading], right: dict[str, np.ndarray], default: str | None
) -> str | None:
    """The numbering that the files settle, or None.

    Of the confident boxes that lie on a label, `right[numbering]` marks those that get the label's class.
    `default` is what the format itself says; it stands unless the boxes contradict it.
    """
    possible = [name for name, reading in readings.items() if reading.possible]
    if not possible:
        return None
    best = max(possible, key=lambda name: right[name].sum())
    convincing = 2 * right[best].sum() >= len(right[best])

    def lead_over(rival: str) -> int:
        """The boxes that only `best` gets right, if they far outnumber those that only the rival does."""
        wins, losses = (right[best] & ~right[rival]).sum(), (right[rival] & ~right[best]).sum()
        return int(wins) if convincing and wins > 3 * losses else 0

    if default in possible and lead_over(default) < _WINS_TO_OVERRULE:
        in_doubt = lead_over(default) > 1 and not right[default].any()
        return None if in_doubt else default
    rivals = [
        name for name in possible if not np.array_equal(readings[name].class_id, readings[best].class_id)
    ]
    return best if convincing and all(map(lead_over, rivals)) else None


def _places(numbers: np.ndarray, listed: Sequence[int]) -> np.ndarray:
    places = {number: place for place, number in enumerate(listed)}
    return np.array([places.get(number, -1) for number in numbers.tolist()], np.int64)
