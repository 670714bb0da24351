"""VisDrone's detection set: a text file per image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oric_lightning.boxes.classes import map_classes
from oric_lightning.boxes.folders import image_ids
from oric_lightning.boxes.formats.source import Source
from oric_lightning.boxes.formats.text import Lines
from oric_lightning.boxes.rows import EVERY_CLASS, Rows, from_sizes
from oric_lightning.boxes.table import Kind

ROW = "left,top,width,height,score,class,truncation,occlusion"
# fmt: off
CLASSES = (
    "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor",
)
# fmt: on


def read_labels(source: Source) -> Rows:
    rows, score = _rows(source)
    return named(replace(rows, kind=np.where(score == 0, Kind.DIFFICULT, Kind.NORMAL)), source.classes)


def read_outputs(source: Source) -> Rows:
    rows, score = _rows(source)
    return named(replace(rows, score=score), None)


def named(rows: Rows, given: Sequence[str] | None) -> Rows:
    """Class 0 is a region to ignore, 1 to 10 are objects, and 11 is not measured."""
    own = given and (map_classes(given, CLASSES) < 0).any()
    names = ("ignored region", *(given if given and own else CLASSES), "others")
    rows.refuse(rows.class_id >= len(names), f"expected a class number from 0 to {len(names) - 1}")
    return replace(rows, names=names, regions={names[0]: EVERY_CLASS, names[-1]: ()})


def _rows(source: Source) -> tuple[Rows, np.ndarray]:
    lines = Lines(source.files)
    values = lines.table((8, 8), ROW)
    rows = Rows(
        source.path,
        "VisDrone",
        "`left,top,width,height` in pixels",
        lines.where,
        image_ids(source.files),
        lines.file_index,
        values[:, 5],
        from_sizes(values[:, :4]),
        in_pixels=True,
        paths=source.files,
    )
    return rows, values[:, 4]
