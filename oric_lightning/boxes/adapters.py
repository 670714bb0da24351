"""Boxes to and from the objects of supervision and Ultralytics. Each library is imported only when needed.

`boxes.join.join_table` aligns the tables that come from here to a data set's labels.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oric_lightning.boxes.folders import image_ids
from oric_lightning.boxes.table import Boxes
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError

Sizes = Mapping[str, Sequence[float]]  # image id -> (width, height)


def from_supervision(detections: Mapping[str, Any], sizes: Sizes, classes: Sequence[str]) -> Boxes:
    """A table from a `supervision.Detections` per image id. Without confidences, the boxes are labels."""
    found = []
    for image, boxes in detections.items():
        if len(boxes) and boxes.class_id is None:
            raise InputError(f"The detections of image {image!r} have no class_id.")
        score = np.ones(len(boxes)) if boxes.confidence is None else boxes.confidence
        xyxy = boxes.xyxy / _scale(sizes, image)
        found.append(Detections(xyxy, boxes.class_id, score) if len(boxes) else Detections.empty())
    return Boxes.from_detections(list(detections), classes, found)


def to_supervision(boxes: Boxes, sizes: Sizes) -> dict[str, Any]:
    """A `supervision.Detections` per image id, in pixels and with class names."""
    import supervision

    names, converted = np.array(boxes.classes), {}
    for index, image in enumerate(boxes.images):
        xyxy, class_id, score = boxes.detections(index)
        converted[image] = supervision.Detections(
            xyxy * _scale(sizes, image),
            confidence=score.copy(),
            class_id=class_id.astype(int),
            data={"class_name": names[class_id]},
        )
    return converted


def from_ultralytics(results: Iterable[Any], images: Sequence[str] | None = None) -> Boxes:
    """A table from the results of `predict`, which may be a stream.

    The ids are the files' stems; give `images` for results of arrays or video frames.
    """
    paths, found, names = [], [], {}
    for result in results:
        if result.boxes is None:
            raise InputError(f"The result for {result.path} has no boxes; expected a detection model's.")
        boxes, (height, width) = result.boxes.cpu().numpy(), result.orig_shape
        found.append(Detections(boxes.xyxy / np.array([width, height] * 2), boxes.cls, boxes.conf))
        paths.append(str(result.path))
        names = result.names
    if images is not None and len(images) != len(found):
        raise InputError(f"Expected an id for each of the {len(found)} results, got {len(images)}.")
    classes = [str(names[index]) for index in range(len(names))]
    return Boxes.from_detections(image_ids(paths) if images is None else images, classes, found)


def to_ultralytics(boxes: Boxes, images: Mapping[str, np.ndarray]) -> list[Any]:
    """An Ultralytics `Results` for each of `images` (id -> BGR pixels), ready for `plot` or `save_txt`."""
    from ultralytics.engine.results import Results

    places, results = {image: index for index, image in enumerate(boxes.images)}, []
    for image, pixels in images.items():
        if image not in places:
            raise InputError(f"The table has no image {image!r}.")
        xyxy, class_id, score = boxes.detections(places[image])
        table: Any = np.column_stack((xyxy * np.tile(pixels.shape[1::-1], 2), score, class_id))
        results.append(Results(pixels, f"{image}.jpg", dict(enumerate(boxes.classes)), boxes=table))
    return results


def _scale(sizes: Sizes, image: str) -> np.ndarray:
    if image not in sizes:
        raise InputError(f"`sizes` has no (width, height) for image {image!r}.")
    return np.tile(np.asarray(sizes[image], float), 2)
