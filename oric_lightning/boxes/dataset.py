"""A labelled data set, and how other files may refer to its images and classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from oric_lightning.boxes.image_files import upright_size
from oric_lightning.boxes.table import Boxes
from oric_lightning.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    """Every sequence is in the order of `labels.images` or `labels.classes`."""

    labels: Boxes
    paths: Sequence[str]  # each image's file or, without pixels, the name that the labels give it
    has_pixels: bool
    stated_sizes: np.ndarray  # (images, 2) width and height; NaN where the labels give none
    groups: np.ndarray | None = None  # each image's video or camera, as an integer
    notes: tuple[str, ...] = ()
    image_numbers: Sequence[str] | None = None  # COCO's image ids
    category_ids: Sequence[int] | None = None  # COCO's class numbers

    @cached_property
    def files(self) -> tuple[Path, ...] | None:
        """Each image's file, when there are pixels."""
        return tuple(map(Path, self.paths)) if self.has_pixels else None

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each image's (width, height): as the labels state it, or else from its file."""
        return complete_sizes(self.stated_sizes, self.paths, self.has_pixels)


def complete_sizes(stated: np.ndarray, paths: Sequence[str], has_pixels: bool) -> np.ndarray:
    sizes = stated.copy()
    for index in np.flatnonzero(np.isnan(stated).any(1)).tolist():
        if not has_pixels:
            raise InputError(
                f"{paths[index]}: boxes in pixels need the image's width and height, and the labels "
                "state none (or 0). Set data.images to the folder of images."
            )
        sizes[index] = upright_size(paths[index])
    return sizes
