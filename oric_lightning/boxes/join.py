"""Joining a detector's rows to the labels' images and classes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oric_lightning.boxes.classes import ClassMap, is_numbered, map_classes
from oric_lightning.boxes.clips import find_frames
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.image_index import ImageIndex
from oric_lightning.boxes.numbering import DESCRIPTIONS, choose_numbering, read_numbers
from oric_lightning.boxes.overlap import labels_under
from oric_lightning.boxes.rows import Rows, some
from oric_lightning.boxes.table import Boxes
from oric_lightning.boxes.tabulate import tabulate
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import writable


class Outputs(NamedTuple):
    boxes: Boxes  # over the labels' images and classes
    notes: tuple[str, ...]


def join_table(
    boxes: Boxes, dataset: Dataset, role: str = "detector", class_map: ClassMap | None = None
) -> Outputs:
    """Align a table that is in a detector's own classes, and over any of the images, to the labels."""
    rows = Rows(
        source="the detector",
        format=f"{len(boxes.classes):,} classes",
        box_format="`x1 y1 x2 y2`, normalised",
        where=lambda row: f"the {role} boxes of image {boxes.images[boxes.image_index[row]]!r}",
        images=boxes.images,
        image_index=boxes.image_index,
        class_id=boxes.class_id,
        xyxy=boxes.xyxy,
        in_pixels=False,
        names=boxes.classes,
        score=boxes.score,
    )
    return Join(dataset, role, class_map)(rows)


class Join:
    """One detector's join. `role` names the detector in messages."""

    def __init__(self, dataset: Dataset, role: str, class_map: ClassMap | None) -> None:
        self.dataset, self.labels, self.role, self.class_map = dataset, dataset.labels, role, class_map
        self.notes: list[str] = []

    def __call__(
        self, rows: Rows, classes: Sequence[str] | None = None, numbering: str | None = None
    ) -> Outputs:
        """`classes` names the rows' class numbers, where they are not the labels'."""
        found = self._find_images(rows)
        rows = self._normalised(rows, found)
        image_index = found[rows.image_index]
        if rows.also_named and rows.names is None and not (classes or numbering):
            rows = self._by_their_names(rows, *rows.also_named)
        if rows.names is not None:
            rows.refuse(rows.class_id >= len(rows.names), f"expected a class number below {len(rows.names)}")
            class_id = self._map_names(rows.names, rows.class_id, rows.regions)[rows.class_id]
        elif len(rows):
            class_id = self._map_numbers(rows, image_index, classes, numbering)
        else:
            class_id = rows.class_id
        boxes, repeats = tabulate(rows, self.labels.images, self.labels.classes, image_index, class_id)

        notes = [
            f"{len(boxes):,} boxes from {rows.source} ({rows.format})",
            *rows.notes,
            *self.notes,
            *repeats,
        ]
        if empty := np.count_nonzero(boxes.counts == 0):
            notes.append(f"{empty:,} of {len(boxes.images):,} images have no detections")
        left, top, right, bottom = boxes.xyxy.T
        if flat := np.count_nonzero((right <= left) | (bottom <= top)):
            notes.append(f"{flat:,} boxes have zero or negative size, and match nothing")
        return Outputs(boxes, tuple(writable(f"{self.role}: {note}") for note in notes))

    def _find_images(self, rows: Rows) -> np.ndarray:
        """For each of the rows' images, its index in the data set, or -1."""
        frames, numbers = self.dataset.frames, self.dataset.image_numbers
        ours: Sequence[str] = frames.ids
        by_name = ImageIndex(ours, frames.paths)
        # A video's frames have no file names, and nor have those of clips that only their labels describe.
        nameless = frames.in_video.any() or (bool(frames.clips) and not frames.has_pixels and not numbers)
        if not rows.by_number or numbers is None:
            by_position = nameless or (rows.frames is not None and not rows.frames.complete)
            if by_position and not set(rows.images) <= set(ours):
                found = find_frames(rows, frames)
            else:
                found = by_name.find(rows.images, rows.paths)
        else:
            stems, ours = ours, numbers
            found = ImageIndex(ours, ours).find(rows.images)
            agree = all(
                stem.lstrip("0") == number.lstrip("0") for stem, number in zip(stems, ours, strict=True)
            )
            by_stem = found if agree or nameless else by_name.find(rows.images)
            differs = np.flatnonzero((by_stem >= 0) & (by_stem != found))
            if len(differs) and self._stems_fit_better(rows, found, by_stem):
                found, ours = by_stem, stems
                self.notes.append("the image ids are the files' names, and not the labels' ids")
        unknown = [rows.images[index] for index in np.flatnonzero(found < 0).tolist()]
        if unknown and len(unknown) == len(found):
            raise InputError(
                f"{rows.source}: no {self.role} output matches an image. The outputs have the ids "
                f"{some(unknown)}; the labels have {some(ours)}. Check {self.role}.path and data.split."
            )
        if unknown:
            can_be_backgrounds = not (frames.has_pixels or numbers or nameless)
            self.notes.append(
                f"{len(unknown):,} images are not in the data set, and are left out ({some(unknown)})"
                + "; set data.images to keep them as backgrounds" * can_be_backgrounds
            )
        return found

    def _stems_fit_better(self, rows: Rows, by_id: np.ndarray, by_stem: np.ndarray) -> bool:
        """Whether results that should hold the labels' image ids hold the file names' numbers instead."""

        def hits(found: np.ndarray) -> int:
            _, under = self._labels_under(self._normalised(rows, found), found[rows.image_index])
            return int((under >= 0).sum())

        finds_more, lead = (by_stem >= 0).sum() > (by_id >= 0).sum(), hits(by_stem)
        return lead >= hits(by_id) if finds_more else lead > 2 * hits(by_id)

    def _normalised(self, rows: Rows, found: np.ndarray) -> Rows:
        return rows.normalised(self.dataset.sizes[found]) if rows.in_pixels and len(rows) else rows

    def _labels_under(self, rows: Rows, image_index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert rows.score is not None
        return labels_under(self.labels, image_index, rows.xyxy, rows.score)

    def _by_their_names(self, rows: Rows, names: Sequence[str], index: np.ndarray) -> Rows:
        """Rows that give both a number and a name go by the name, if the labels know any of them."""
        ours = self.labels.classes
        if is_numbered(ours) or (map_classes(names, ours, self.class_map) < 0).all():
            return rows
        return replace(rows, names=names, class_id=index)

    def _map_names(
        self, names: Sequence[str], class_id: np.ndarray | None = None, regions: Collection[str] = ()
    ) -> np.ndarray:
        """Each name's index among the labels' classes, or -1."""
        ours = self.labels.classes
        mapping = map_classes(names, ours, self.class_map)
        if len(names) and (mapping < 0).all():
            raise InputError(
                f"None of the {self.role} detector's classes ({some(names, 10)}) is among the labels' "
                f"({some(ours, 10)}). Map them, as in 'data.class_map={{{names[0]}:{ours[0]}}}'."
            )
        pairs = list(zip(names, mapping.tolist(), strict=True))
        renamed = [f"{name} -> {ours[index]}" for name, index in pairs if index >= 0 and name != ours[index]]
        self._list("classes are mapped", renamed, most=100)
        # Those with the most boxes are the ones worth mapping.
        order = (
            range(len(names))
            if class_id is None
            else np.argsort(-np.bincount(class_id, None, len(names)), kind="stable")
        )
        self._list(
            "classes are not in the labels, and are left out unless data.class_map maps them",
            [names[index] for index in order if mapping[index] < 0 and names[index] not in regions],
        )
        self._list(
            "labelled classes are never given", [ours[i] for i in np.setdiff1d(range(len(ours)), mapping)]
        )
        return mapping

    def _map_numbers(
        self, rows: Rows, image_index: np.ndarray, classes: Sequence[str] | None, numbering: str | None
    ) -> np.ndarray:
        """Each row's index among the labels' classes, or -1."""
        names = classes or self.labels.classes
        to_labels = np.append(
            self._map_names(names, rows.class_id[rows.class_id < len(names)]), -1
        )  # so that -1 stays -1
        numbers, number_index = np.unique(rows.class_id, return_inverse=True)
        readings = read_numbers(numbers, names, None if classes else self.dataset.category_ids)
        # COCO results use the labels' own ids, if the labels have any. Every other format counts from 0.
        default = ("labels" if "labels" in readings else None) if rows.is_coco else "from0"
        if numbering is None:
            sample, under = self._labels_under(rows, image_index)
            voters, truth = number_index[sample[under >= 0]], under[under >= 0]
            right = {name: to_labels[reading.class_id[voters]] == truth for name, reading in readings.items()}
            numbering = choose_numbering(readings, right, default)
        if numbering is None:
            outside = np.flatnonzero(readings[default or "from0"].class_id[number_index] < 0)
            raise InputError(
                f"{rows.where(int(outside[0])) if len(outside) else rows.source}: the outputs number their "
                f"classes from {numbers[0]} to {numbers[-1]}, and the files do not settle which of the "
                f"{len(names)} classes ({some(names)}) each number means. Set {self.role}.numbering to one "
                f"of: {', '.join(readings)}. If the detector has other classes than the labels, set "
                f"{self.role}.classes to coco, voc, a file of names or a list."
            )
        if numbering not in readings:
            raise InputError(
                f"{self.role}.numbering is {numbering!r}; here it can be: {', '.join(readings)}."
            )
        if numbering != default:
            self.notes.append(f"classes are numbered {DESCRIPTIONS[numbering]}")
        class_id = readings[numbering].class_id
        self._list("class numbers are not in the labels, and are left out", numbers[class_id < 0].tolist())
        return to_labels[class_id][number_index]

    def _list(self, what: str, items: Sequence[object], most: int = 5) -> None:
        if items:
            more = f" and {len(items) - most:,} more" * (len(items) > most)
            self.notes.append(f"{len(items):,} {what}: {', '.join(map(str, items[:most]))}{more}")
