"""Darknet's `result.json`, which `darknet detector test -out` writes."""

from __future__ import annotations

import msgspec
import numpy as np

from oric_lightning.boxes.folders import image_ids
from oric_lightning.boxes.formats.documents import load_json
from oric_lightning.boxes.formats.source import Source
from oric_lightning.boxes.formats.yolo import corners
from oric_lightning.boxes.rows import Rows, factorise


class _Place(msgspec.Struct, gc=False):
    center_x: float
    center_y: float
    width: float
    height: float


class _Object(msgspec.Struct, gc=False):
    class_id: int
    relative_coordinates: _Place
    confidence: float
    name: str = ""


class _Image(msgspec.Struct, gc=False):
    filename: str
    objects: list[_Object]


def read_outputs(source: Source) -> Rows:
    images = load_json(source.path, list[_Image], "Darknet")
    paths, path_index = factorise([image.filename.replace("\\", "/") for image in images])
    entry = np.repeat(np.arange(len(images)), [len(image.objects) for image in images])
    found = [each for image in images for each in image.objects]
    places = np.array([msgspec.structs.astuple(each.relative_coordinates) for each in found]).reshape(-1, 4)
    return Rows(
        source.path,
        "Darknet results",
        "`relative_coordinates` from 0 to 1",
        lambda row: f"{source.path}, entry {entry[row] + 1}",
        image_ids(paths),
        path_index[entry],
        np.array([each.class_id for each in found], float),
        corners(places),
        in_pixels=False,
        paths=paths,
        score=np.array([each.confidence for each in found], float),
        also_named=factorise([each.name for each in found]),
    )
