"""The strong detector standing in for labels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oric_lightning.boxes.table import Boxes


def draw_labels(strong: Boxes, seed: int = 0) -> Boxes:
    """Keep each strong box with a probability equal to its confidence, whatever the order of the frames."""
    chance = np.empty(len(strong))
    chance[strong.rows_of(np.argsort(strong.id_rank))] = np.random.default_rng(seed).random(len(strong))
    kept = strong.where(chance < strong.score)
    return replace(kept, score=np.ones(len(kept)))
