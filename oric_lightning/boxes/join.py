"""Joining a detector's rows to the labels' images and classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oric_lightning.boxes import numbering as numberings
from oric_lightning.boxes.classes import ClassMap, is_numbered, map_classes
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.image_index import ImageIndex
from oric_lightning.boxes.overlap import labels_under
from oric_lightning.boxes.rows import Rows, some
from oric_lightning.boxes.table import Boxes
from oric_lightning.boxes.tabulate import tabulate
from oric_lightning.runtime.errors import InputError


class Outputs(NamedTuple):
    boxes: Boxes  # over the labels' images and classes
    notes: tuple[str, ...]


def join(
    rows: Rows,
    dataset: Dataset,
    role: str = "detector",
    class_map: ClassMap | None = None,
    classes: Sequence[str] | None = None,
    numbering: str | None = None,
) -> Outputs:
    """`classes` names the rows' class numbers where they are not the labels'; `role` is weak or strong."""
    labels = dataset.labels
    found = _find_images(rows, dataset, role)
    rows = _normalised(rows, dataset, found)
    image_index = found[rows.image_index]
    if rows.names is None:
        class_id, class_notes = _by_number(rows, dataset, image_index, role, class_map, classes, numbering)
    else:
        rows.refuse(rows.class_id >= len(rows.names), f"expected a class number below {len(rows.names)}")
        class_id, class_notes = _by_name(rows.names, rows.class_id, labels.classes, role, class_map)
    boxes, repeat_notes = tabulate(rows, labels.images, labels.classes, image_index, class_id)

    notes = [f"{len(boxes):,} boxes from {rows.source} ({rows.format})", *class_notes, *repeat_notes]
    if len(unknown := np.flatnonzero(found < 0)):
        notes.append(
            f"{len(unknown):,} images are not in the data set and are left out ({some(rows.images[i] for i in unknown)})"
            + "; set data.images to keep images without a label file as backgrounds"
            * (not dataset.has_pixels)
        )
    return _outputs(boxes, role, notes)


def join_table(
    boxes: Boxes, dataset: Dataset, role: str = "detector", class_map: ClassMap | None = None
) -> Outputs:
    """A table over the data set's images, in a detector's own classes, moved to the labels' classes."""
    classes = dataset.labels.classes
    class_id, notes = _by_name(boxes.classes, boxes.class_id, classes, role, class_map)
    mapped = replace(
        boxes.where(class_id >= 0), classes=classes, class_id=class_id[class_id >= 0].astype(np.int32)
    )
    return _outputs(mapped, role, [f"{len(mapped):,} boxes from the detector", *notes])


def _outputs(boxes: Boxes, role: str, notes: list[str]) -> Outputs:
    if empty := np.count_nonzero(boxes.counts == 0):
        notes.append(f"{empty:,} of {len(boxes.images):,} images have no detections")
    if flat := np.count_nonzero(
        (boxes.xyxy[:, 2] <= boxes.xyxy[:, 0]) | (boxes.xyxy[:, 3] <= boxes.xyxy[:, 1])
    ):
        notes.append(f"{flat:,} boxes have zero or negative size, and match nothing")
    return Outputs(boxes, tuple(f"{role}: {note}" for note in notes))


def _find_images(rows: Rows, dataset: Dataset, role: str) -> np.ndarray:
    """For each of the rows' images, its index in the data set, or -1."""
    ours: Sequence[str] = dataset.labels.images
    found = ImageIndex(ours, dataset.paths).find(rows.images)
    if rows.by_number and dataset.image_numbers is not None and len(rows):
        by_stem, ours = found, dataset.image_numbers
        found = ImageIndex(ours, ours).find(rows.images)
        if ((by_stem >= 0) & (by_stem != found)).any() and _stems_fit_better(rows, dataset, found, by_stem):
            row = int(np.argmax((by_stem >= 0) & (by_stem != found)))
            raise InputError(
                f"{rows.source}: image_id {rows.images[row]} seems to mean {dataset.paths[by_stem[row]]}, whose id "
                f"in the labels is {ours[by_stem[row]]}. Give each result a `file_name`, or the labels' image id."
            )
    if len(found) and (found < 0).all():
        raise InputError(
            f"{rows.source}: no {role} output matches an image. The outputs have the ids {some(rows.images)}; "
            f"the labels have {some(ours)}. Check {role}.path and data.split."
        )
    return found


def _stems_fit_better(rows: Rows, dataset: Dataset, by_id: np.ndarray, by_stem: np.ndarray) -> bool:
    """Whether results that should hold annotation ids hold the numbers in the file names instead."""

    def hits(found: np.ndarray) -> int:
        xyxy = _normalised(rows, dataset, found).xyxy
        assert rows.score is not None
        return np.count_nonzero(
            labels_under(dataset.labels, found[rows.image_index], xyxy, rows.score)[1] >= 0
        )

    return (
        np.count_nonzero(by_stem >= 0) > np.count_nonzero(by_id >= 0) or hits(by_stem) > 2 * hits(by_id) + 1
    )


def _normalised(rows: Rows, dataset: Dataset, found: np.ndarray) -> Rows:
    if not rows.in_pixels:
        return rows
    return rows.normalised(dataset.sizes[found]) if len(rows) else replace(rows, in_pixels=False)


def _by_name(
    names: Sequence[str], class_id: np.ndarray, labelled: Sequence[str], role: str, class_map: ClassMap | None
) -> tuple[np.ndarray, list[str]]:
    mapping = map_classes(names, labelled, class_map)
    if len(names) and (mapping < 0).all():
        raise InputError(
            f"None of the {role} detector's classes ({some(names, 10)}) is among the labels' ({some(labelled, 10)}). "
            f"Map them with data.class_map={{{names[0]}:{labelled[0]}}}, or name the labels' with data.classes."
        )
    pairs = list(zip(names, mapping.tolist(), strict=True))
    renamed = [
        f"{name} -> {labelled[index]}" for name, index in pairs if index >= 0 and name != labelled[index]
    ]
    lists = {
        "classes mapped": renamed,
        "classes with no match in the labels, left out (see data.class_map)": [
            name for name, index in pairs if index < 0
        ],
        "labelled classes that it never gives": [
            labelled[i] for i in np.setdiff1d(range(len(labelled)), mapping)
        ],
    }
    notes = [
        f"{len(items)} {what}: {', '.join(items[:100])}{', ...' * (len(items) > 100)}"
        for what, items in lists.items()
        if items
    ]
    return mapping[class_id], notes


def _by_number(
    rows: Rows,
    dataset: Dataset,
    image_index: np.ndarray,
    role: str,
    class_map: ClassMap | None,
    classes: Sequence[str] | None,
    numbering: str | None,
) -> tuple[np.ndarray, list[str]]:
    if not len(rows):
        return rows.class_id, []
    labelled = dataset.labels.classes
    names = classes or labelled
    open_ended = classes is None and dataset.category_ids is None and is_numbered(labelled)
    numbers, number_index = np.unique(rows.class_id, return_inverse=True)
    readings = numberings.read_numbers(numbers, names, None if classes else dataset.category_ids)
    # COCO results use the labels' own ids, if the labels have any. Every other format counts from 0.
    default = "from0" if not rows.keeps_order else "labels" if "labels" in readings else None
    if numbering is None:
        assert rows.score is not None
        sample, under = labels_under(dataset.labels, image_index, rows.xyxy, rows.score)
        to_labels = np.append(map_classes(names, labelled, class_map), -1)
        voters, truth = number_index[sample[under >= 0]], under[under >= 0]
        votes = {
            name: np.count_nonzero(to_labels[index][voters] == truth) for name, index in readings.items()
        }
        numbering = numberings.choose_numbering(numbers, readings, votes, len(truth), default, open_ended)
        if numbering is None:
            outside = np.flatnonzero(readings[default or "from0"][number_index] < 0)
            place = rows.where(int(outside[0])) if len(outside) else str(rows.source)
            raise numberings.unsettled(role, place, numbers, names, list(readings))
    elif numbering not in readings:
        raise InputError(
            f"{role}.numbering is {numbering!r}; with these classes it can be: {', '.join(readings)}."
        )
    class_id = readings[numbering][number_index]
    notes = [] if numbering == default else [f"classes are numbered {numberings.DESCRIPTIONS[numbering]}"]
    if (class_id < 0).any():
        unknown = numbers[readings[numbering] < 0].tolist()
        notes.append(
            f"{len(unknown)} class numbers have no match in the labels, and are left out ({some(unknown, 20)})"
        )
    mapped, name_notes = _by_name(names, class_id, labelled, role, class_map)
    return np.where(class_id < 0, -1, mapped), notes + name_notes
