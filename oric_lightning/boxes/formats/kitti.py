"""KITTI: a text file per image. Only the class and the 2D box are read."""

from __future__ import annotations

import numpy as np

from oric_lightning.boxes.folders import image_ids
from oric_lightning.boxes.formats.source import Source
from oric_lightning.boxes.formats.text import Lines
from oric_lightning.boxes.rows import EVERY_CLASS, Rows, in_order
from oric_lightning.runtime.errors import InputError

ROW = "class truncated occluded alpha x1 y1 x2 y2, seven numbers for 3D, and any confidence"


def read_labels(source: Source) -> Rows:
    return _rows(source, scored=False)


def read_outputs(source: Source) -> Rows:
    return _rows(source, scored=True)


def _rows(source: Source, scored: bool) -> Rows:
    lines = Lines(source.files)
    names, values = lines.words_among_numbers(0, (14, 15), ROW)
    if scored and np.isnan(values[:, -1]).any():
        raise InputError(f"{lines.where(int(np.isnan(values[:, -1]).argmax()))}: the confidence is missing.")
    classes, class_id = in_order(names)
    return Rows(
        source.path,
        "KITTI",
        "`x1 y1 x2 y2` in pixels",
        lines.where,
        image_ids(source.files),
        lines.file_index,
        class_id,
        values[:, 3:7],
        in_pixels=True,
        names=classes,
        paths=source.files,
        score=values[:, -1] if scored else None,
        regions={name: EVERY_CLASS for name in classes if name.lower() == "dontcare"},
    )
