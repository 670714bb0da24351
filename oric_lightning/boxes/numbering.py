"""Which class a saved output's number means: counted from 0, from 1, or with COCO's gaps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oric_lightning.boxes.classes import COCO, COCO_CATEGORY_IDS, map_classes
from oric_lightning.boxes.rows import some
from oric_lightning.runtime.errors import InputError

DESCRIPTIONS = {
    "labels": "as the labels' category ids",
    "from0": "from 0",
    "from1": "from 1",
    "coco": "with COCO's gaps",
}
_ENOUGH_VOTES = 5  # to overrule what the format itself says


def read_numbers(
    numbers: np.ndarray, classes: Sequence[str], category_ids: Sequence[int] | None
) -> dict[str, np.ndarray]:
    """For each numbering that could apply, the index in `classes` of each number, or -1."""
    count = len(classes)
    readings = {} if category_ids is None else {"labels": _places(numbers, category_ids)}
    readings["from0"] = np.where(numbers < count, numbers, -1)
    readings["from1"] = np.where(numbers <= count, numbers - 1, -1)
    coco = _places(numbers, COCO_CATEGORY_IDS)
    by_name = map_classes(COCO, classes)
    if (by_name >= 0).all():
        readings["coco"] = np.where(coco >= 0, by_name[coco], -1)
    elif count == len(COCO):
        readings["coco"] = coco
    return readings


def choose_numbering(
    numbers: np.ndarray,
    readings: dict[str, np.ndarray],
    votes: dict[str, int],
    voters: int,
    default: str | None,
    open_ended: bool,
) -> str | None:
    """The numbering that the files settle, or None.

    `voters` confident boxes lie on a label, and `votes` says how many of them each numbering gives that
    label's class. `default` is what the format itself says. With `open_ended` classes, numbers past the
    last one are classes that no label uses.
    """
    fitting = [
        name
        for name, index in readings.items()
        if (index >= 0).all()
        or (open_ended and name in ("from0", "from1") and (name == "from0" or numbers.min() > 0))
    ]
    if not fitting:
        return None
    best = max(fitting, key=votes.__getitem__)
    rivals = [name for name in fitting if not np.array_equal(readings[name], readings[best])]
    if default in fitting:
        overruled = votes[best] >= max(_ENOUGH_VOTES, voters / 2) and votes[best] > 2 * votes[default]
        if not overruled:
            return default
    if all(votes[best] > votes[rival] and (2 * votes[best] > voters) for rival in rivals):
        return best if 2 * votes[best] >= voters or (default is None and voters < _ENOUGH_VOTES) else None
    return None


def unsettled(
    role: str, place: str, numbers: np.ndarray, classes: Sequence[str], valid: Sequence[str]
) -> InputError:
    return InputError(
        f"{place}: the {role} outputs number their classes from {numbers.min()} to {numbers.max()}, and the "
        f"files do not settle which of the {len(classes)} classes ({some(classes)}) each number means. "
        f"Set {role}.numbering to one of: {', '.join(valid)}. If the detector has other classes than the labels, "
        f"set {role}.classes to coco, voc, a file of names or a list."
    )


def _places(numbers: np.ndarray, listed: Sequence[int]) -> np.ndarray:
    places = {number: place for place, number in enumerate(listed)}
    return np.array([places.get(number, -1) for number in numbers.tolist()], np.int64)
