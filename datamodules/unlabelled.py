"""With no labels, the detectors must say what the classes are and, with no pixels either, the images."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from oric_lightning.boxes.classes import ClassMap, map_classes, numbered
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.frames import Frames
from oric_lightning.boxes.image_index import ImageIndex
from oric_lightning.boxes.rows import Rows, furthest_reach
from oric_lightning.boxes.tabulate import MAX_CLASSES


def images_of(outputs: Mapping[str, Rows], classes: Sequence[str]) -> Dataset:
    """Every image that either detector's saved outputs mention."""
    strong, weak = outputs["strong"], outputs["weak"]
    known = np.full(len(weak.images), -1)  # a clip's frames have one spelling
    if strong.frames is None or strong.frames.complete:
        known = ImageIndex(strong.images, strong.paths or strong.images).find(weak.images, weak.paths)
    ids = sorted({*strong.images, *compress(weak.images, known < 0)})
    if not (in_pixels := [rows for rows in outputs.values() if rows.in_pixels and len(rows)]):
        return Dataset.unlabelled(Frames.of(ids), classes)
    size, note = furthest_reach(in_pixels)
    frames = Frames.of(ids, stated_sizes=np.tile(size, (len(ids), 1)))
    return replace(Dataset.unlabelled(frames, classes, (f"frames: {note}",)), sizes_guessed=True)


def with_targets(classes: Sequence[str], class_map: ClassMap | None) -> tuple[str, ...]:
    """The classes, and the new ones that `class_map` maps to."""
    targets = list(dict.fromkeys(str(name) for name in (class_map or {}).values() if name is not None))
    new = [name for name in targets if map_classes([name], classes)[0] < 0]
    return (*classes, *new)


def numbers_of(outputs: Mapping[str, Rows]) -> tuple[str, ...]:
    """Classes for outputs that name none."""
    for rows in outputs.values():
        rows.refuse(rows.class_id >= MAX_CLASSES, f"the class number is past the limit of {MAX_CLASSES:,}")
    return numbered(1 + max(rows.class_id.max(initial=0) for rows in outputs.values()))
