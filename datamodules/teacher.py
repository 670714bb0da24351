"""The strong detector standing in for labels."""

from __future__ import annotations

import zlib
from dataclasses import replace

import numpy as np

from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.runtime.rules import blend

DRAWS = 8  # one draw is noisy, so what trains is the mean of several


def draw_labels(strong: Boxes, seed: int = 0) -> Boxes:
    """Give each strong box two chances of its confidence to become a label.

    A threshold would make the strong detector look perfect. One chance would make it look worse than it is:
    a detector's confident boxes are right more often than it says.
    """
    kept = strong.where(_luck(strong, seed) < 1 - (1 - strong.score.clip(0, 1)) ** 2)
    return replace(kept, score=np.ones(len(kept)))


def reward_draws(pair: Pair) -> list[Pair]:
    """The pair with each of the draws that rewards are measured on.

    They come from both detectors' vote, so that losing a weak box which the teacher lacks has a price.
    """
    voted = Boxes.by_image(blend, pair.weak, pair.strong)
    return [replace(pair, labels=draw_labels(voted, seed)) for seed in range(DRAWS)]


def _luck(boxes: Boxes, seed: int) -> np.ndarray:
    """A uniform number for each box, from its image's id and its place there: no other image can sway it."""
    image = np.array([zlib.crc32(f"{seed} {name!a}".encode()) for name in boxes.images], np.uint64)
    place = np.arange(len(boxes)) - boxes.offsets[boxes.image_index]
    bits = image[boxes.image_index] << np.uint64(32) | place.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):  # SplitMix64's mixer
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits / 2.0**64
