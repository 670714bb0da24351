"""CVAT's XML: one file for a whole task or project."""

from __future__ import annotations

import math
from xml.etree.ElementTree import Element

import numpy as np

from oric_lightning.boxes.folders import image_ids
from oric_lightning.boxes.formats.documents import bounds, load_xml, xml_line
from oric_lightning.boxes.formats.source import Source
from oric_lightning.boxes.rows import Rows, in_order, skipped_shapes, stated_sizes
from oric_lightning.runtime.errors import InputError

_WITH_AREA = ("box", "polygon", "ellipse", "mask")


def read_labels(source: Source) -> Rows:
    file = source.only_file()
    root = load_xml(file, "annotations", "CVAT XML")
    images = root.findall("image")
    shapes = [(index, shape) for index, image in enumerate(images) for shape in image]
    kept = [(index, shape) for index, shape in shapes if shape.tag in _WITH_AREA]

    def line(element: Element) -> str:
        return xml_line(file, list(root.iter()).index(element))

    corners = []
    for _, shape in kept:
        try:
            corners.append(_corners(shape))
        except (KeyError, ValueError):
            raise InputError(f"{line(shape)}: expected a <{shape.tag}> with its coordinates.") from None
        if not shape.get("label", "").strip():
            raise InputError(f"{line(shape)}: expected a <{shape.tag}> with a label.")
    listed = [name.text or "" for name in root.iterfind("meta/*/labels/label/name")]
    classes, class_id = in_order([shape.get("label", "").strip() for _, shape in kept], listed)
    subsets = [image.get("subset", "") for image in images]
    folders = [f"{subset}/" if len(set(subsets)) > 1 else "" for subset in subsets]
    paths = [
        folder + image.get("name", "").replace("\\", "/")
        for folder, image in zip(folders, images, strict=True)
    ]
    return Rows(
        source.path,
        "CVAT XML",
        "xtl, ytl, xbr and ybr in pixels",
        lambda row: line(kept[row][1]),
        image_ids(paths),
        np.array([index for index, _ in kept], np.int64),
        class_id,
        np.array(corners, float).reshape(-1, 4),
        in_pixels=True,
        names=classes,
        paths=paths,
        sizes=stated_sizes([(image.get("width"), image.get("height")) for image in images]),
        splits=subsets if any(subsets) else None,
        notes=skipped_shapes([shape.tag for _, shape in shapes if shape.tag not in _WITH_AREA]),
    )


def _corners(shape: Element) -> list[float]:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    if shape.tag == "polygon":
        return bounds([list(map(float, point.split(","))) for point in shape.attrib["points"].split(";")])
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    angle = math.radians(float(shape.get("rotation", 0)))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        across, down = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    else:
        left, top, right, bottom = box = numbers("xtl", "ytl", "xbr", "ybr")
        if not angle:
            return box
        x, y, across, down = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
        across, down = across * cos + down * sin, across * sin + down * cos
    return [x - across, y - down, x + across, y + down]
