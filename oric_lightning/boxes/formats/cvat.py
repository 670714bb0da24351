"""CVAT's XML: one file for the images of a task or project, or one for the tracks of each video."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from oric_lightning.boxes.folders import image_ids, stem
from oric_lightning.boxes.formats.documents import bounds, load_xml, xml_line
from oric_lightning.boxes.formats.source import Source
from oric_lightning.boxes.formats.tracks import MAX_FRAMES, clip_path, in_clips
from oric_lightning.boxes.rows import ListedClip, Rows, in_order, skipped_shapes, stated_sizes
from oric_lightning.runtime.errors import InputError

_WITH_AREA = ("box", "polygon", "ellipse", "mask")


def read_labels(source: Source) -> Rows:
    roots = [load_xml(file, "annotations", "CVAT XML") for file in source.files]
    images = [image for root in roots for image in root.findall("image")]
    if images:
        source.only_file()
        shapes = [(0, at, shape, shape) for at, image in enumerate(images) for shape in image]
    else:
        tracks = [(file, track) for file, root in enumerate(roots) for track in root.findall("track")]
        shapes = [(file, file, shape, track) for file, track in tracks for shape in track]
    # Each entry is a file, an image or clip, a shape, and the element that has its label.
    kept = [entry for entry in shapes if entry[2].tag in _WITH_AREA and entry[2].get("outside") != "1"]

    def where(row: int) -> str:
        file, _, shape, _ = kept[row]
        return xml_line(source.files[file], list(roots[file].iter()).index(shape))

    corners, numbers, names = [], [], []
    for row, (_, _, shape, labelled) in enumerate(kept):
        try:
            corners.append(_corners(shape))
            numbers.append(0 if images else float(shape.attrib["frame"]))
            names.append(labelled.attrib["label"].strip())
        except (KeyError, ValueError):
            names.append("")
        if not names[-1]:
            raise InputError(f"{where(row)}: expected a <{shape.tag}> with a label and its coordinates.")
    owner = np.array([entry[1] for entry in kept], np.int64)
    if images:
        places: dict[str, Any] = {**_in_images(images), "image_index": owner}
    else:
        clips = [_clip(file, root) for file, root in zip(source.files, roots, strict=True)]
        places = in_clips(clips, owner, np.array(numbers), where)
    listed = [name.text or "" for root in roots for name in root.iterfind("meta/*/labels/label/name")]
    classes, class_id = in_order(names, listed)
    return Rows(
        source.path,
        "CVAT XML",
        "xtl, ytl, xbr and ybr in pixels",
        where,
        class_id=class_id,
        xyxy=np.array(corners, float).reshape(-1, 4),
        in_pixels=True,
        names=classes,
        notes=skipped_shapes([shape.tag for _, _, shape, _ in shapes if shape.tag not in _WITH_AREA]),
        **places,
    )


def _in_images(images: list[Element]) -> dict[str, Any]:
    subsets = [image.get("subset", "") for image in images]
    paths = [image.get("name", "").replace("\\", "/") for image in images]
    if len(set(subsets)) > 1:
        paths = [f"{subset}/{path}" for subset, path in zip(subsets, paths, strict=True)]
    return {
        "images": image_ids(paths),
        "paths": paths,
        "sizes": stated_sizes([(image.get("width"), image.get("height")) for image in images]),
        "splits": subsets if any(subsets) else None,
    }


def _clip(file: str, root: Element) -> ListedClip:
    def stated(tag: str) -> str:
        return root.findtext(f"meta//{tag}", "").strip()

    if len(root.findall("meta//task")) > 1:
        raise InputError(f"{file} holds the tracks of several CVAT tasks. Export each task on its own.")
    path = clip_path(Path(file).absolute().with_suffix(""))
    if stem(file) in ("annotations", "labels") and stated("source"):
        path = (*path, stem(stated("source")))
    numbers = (
        stated("start_frame") or "0",
        stated("stop_frame"),
        stated("frame_filter").removeprefix("step=") or "1",
    )
    labelled = None
    if all(re.fullmatch(r"[0-9]{1,9}", number) for number in numbers):
        start, stop, step = map(int, numbers)
        labelled = range(start, min(stop + 1, MAX_FRAMES), step or 1)
    elif re.fullmatch(r"[0-9]{1,7}", stated("size")):
        labelled = range(int(stated("size")))
    [size] = stated_sizes([(stated("original_size/width"), stated("original_size/height"))])
    return ListedClip(path, 0, labelled[-1] + 1 if labelled else 0, None, tuple(size), labelled)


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
