"""LabelMe: a JSON file per image."""

from __future__ import annotations

import math

import msgspec
import numpy as np

from oric_lightning.boxes.folders import image_ids
from oric_lightning.boxes.formats.documents import bounds, load_json
from oric_lightning.boxes.formats.source import Source
from oric_lightning.boxes.rows import Rows, in_order, skipped_shapes, stated_sizes
from oric_lightning.runtime.errors import InputError

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct, gc=False):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None


class _Image(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: float | None = None
    image_height: float | None = None


def read_labels(source: Source) -> Rows:
    sizes, places, names, corners, skipped = [], [], [], [], []
    for index, file in enumerate(source.files):
        image = load_json(file, _Image, "LabelMe")
        sizes.append((image.image_width or 0, image.image_height or 0))
        for number, shape in enumerate(image.shapes, 1):
            if shape.shape_type in _WITHOUT_AREA:
                skipped.append(str(shape.shape_type))
                continue
            if len(shape.points) < 2 or not shape.label.strip():
                raise InputError(f"{file}, shape {number}: expected a label and at least two points.")
            places.append((index, number))
            names.append(shape.label)
            corners.append(_corners(shape))
    classes, class_id = in_order(names)
    return Rows(
        source.path,
        "LabelMe JSON",
        "points in pixels",
        lambda row: f"{source.files[places[row][0]]}, shape {places[row][1]}",
        image_ids(source.files),
        np.array([index for index, _ in places], np.int64),
        class_id,
        np.array(corners, float).reshape(-1, 4),
        in_pixels=True,
        names=classes,
        paths=source.files,
        sizes=stated_sizes(sizes),
        notes=skipped_shapes(skipped),
    )


def _corners(shape: _Shape) -> list[float]:
    if shape.shape_type != "circle":
        return bounds(shape.points)
    (x, y), radius = shape.points[0], math.dist(*shape.points[:2])
    return [x - radius, y - radius, x + radius, y + radius]
