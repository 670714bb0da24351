"""A data set's labels with what its two detectors found."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oric_lightning.boxes.table import Boxes
from oric_lightning.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Pair:
    """Three tables over the same images and classes."""

    labels: Boxes
    weak: Boxes
    strong: Boxes
    files: tuple[Path, ...] | None = None  # each image's file, when there are pixels
    groups: np.ndarray | None = None  # each image's video or camera; a group stays in one fold
    notes: tuple[str, ...] = ()  # what was read and joined, and anything suspicious

    def __post_init__(self) -> None:
        for name, boxes in (("weak", self.weak), ("strong", self.strong)):
            if boxes.images != self.labels.images or boxes.classes != self.labels.classes:
                raise InputError(
                    f"The {name} boxes must list the labels' images and classes, in their order."
                )

    def __len__(self) -> int:
        """The number of images."""
        return len(self.labels.images)

    def take(self, indices: np.ndarray) -> Pair:
        """The pair over the images at `indices`."""
        return Pair(
            self.labels.take(indices),
            self.weak.take(indices),
            self.strong.take(indices),
            None if self.files is None else tuple(self.files[index] for index in indices),
            None if self.groups is None else self.groups[indices],
            self.notes,
        )
