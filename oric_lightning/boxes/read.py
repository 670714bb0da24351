"""Reading labels and saved outputs in any format, which is recognised from the path."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oric_lightning.boxes.classes import ClassMap, ClassNames, class_names, is_numbered, map_classes, numbered
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.folders import existing, find_files, image_ids, stem
from oric_lightning.boxes.formats import coco, npy, pixel_text, voc, yolo
from oric_lightning.boxes.formats.text import Lines
from oric_lightning.boxes.frames import Frames, complete_sizes
from oric_lightning.boxes.groups import group_names
from oric_lightning.boxes.image_index import ImageIndex
from oric_lightning.boxes.join import Join, Outputs
from oric_lightning.boxes.layout import Layout, find_layout, names_in
from oric_lightning.boxes.rows import Rows, some
from oric_lightning.boxes.tabulate import MAX_CLASSES, tabulate
from oric_lightning.runtime.errors import InputError

TEXT_FORMATS = {"yolo": yolo.read_outputs, "pixels": pixel_text.read_outputs, "devkit": voc.read_outputs}


def read_labels(
    path: str | Path,
    images: str | Path | None = None,
    *,
    split: str | None = None,
    classes: ClassNames | None = None,
    groups: str | None = None,
) -> Dataset:
    """Read YOLO text, VOC XML, COCO JSON or a dataset YAML; `path` may be the set's root folder.

    `images` is the folder of images, where it is not in the usual place. `split` chooses among several
    (the default is the validation split, or VOC's test split). `classes` names YOLO's class numbers.
    `groups` is a rule of `group_names`.
    """
    folder = None if images is None else existing(images, "data.images")
    layout = find_layout(existing(path, "data.labels"), folder, split)
    annotations, label_files = None, layout.label_files
    if layout.suffix == ".json":
        annotations = coco.read_labels(layout.source)
        rows, stated = annotations.rows, annotations.sizes
    elif layout.suffix == ".xml":
        rows, stated = voc.read_labels(layout.source, label_files)
    else:
        rows, stated = yolo.read_labels(layout.source, label_files), np.full((len(label_files), 2), np.nan)
    if not len(rows):
        raise InputError(f"{layout.source} holds no labelled objects, so there is no mAP to measure.")
    given = layout.classes if classes is None else class_names(classes, "data.classes")
    names, class_id = _label_classes(rows, given)

    ids, files, entry = _image_list(rows, layout, required=folder is not None)
    paths = files or [(rows.paths or rows.images)[index] for index in entry.tolist()]
    stated = np.where(entry[:, None] >= 0, stated[entry], np.nan)
    place = np.full(len(rows.images), -1)
    place[entry[entry >= 0]] = np.flatnonzero(entry >= 0)
    if rows.in_pixels:
        stated = complete_sizes(stated, paths, bool(files))
        rows = rows.normalised(stated[place])
    labels, repeats = tabulate(rows, ids, names, place[rows.image_index], class_id)

    notes = [
        f"{len(labels):,} objects of {len(names):,} classes in {len(ids):,} images "
        f"from {layout.source} ({rows.format})",
        *repeats,
    ]
    if lost := [rows.images[index] for index in np.flatnonzero(place < 0).tolist()]:
        notes.append(f"{len(lost):,} images have no image file and are left out ({some(lost)})")
    if backgrounds := np.count_nonzero(labels.counts == 0):
        notes.append(f"{backgrounds:,} images are backgrounds, with no objects")
    named_groups = None
    if groups is not None:
        named_groups = group_names(str(groups), ids, paths)
    elif annotations and annotations.videos and len(set(annotations.videos)) > 1:
        named_groups = [annotations.videos[index] for index in entry]
    if named_groups:
        notes.append(f"{len(set(named_groups)):,} groups, each kept in one fold")
    group = None if named_groups is None else np.unique(named_groups, return_inverse=True)[1]
    return Dataset(
        Frames.of(ids, paths, bool(files), stated, group),
        labels,
        np.ones(len(ids), bool),
        tuple(f"labels: {note}" for note in notes),
        None if annotations is None else [annotations.image_numbers[index] for index in entry],
        None if annotations is None or given else annotations.category_ids,
    )


def read_outputs(
    path: str | Path,
    dataset: Dataset,
    *,
    classes: ClassNames | None = None,
    class_map: ClassMap | None = None,
    numbering: str | None = None,
    format: str | None = None,
    role: str = "detector",
) -> Outputs:
    """Read a detector's saved outputs, and align them to the labels' images and classes.

    `classes` names the outputs' class numbers, where the detector has other classes than the labels.
    `numbering` (from0, from1, coco or labels) and `format` (yolo, pixels or devkit, for text files) settle
    what the files cannot. `role` names the detector in messages.
    """
    if format is not None and format not in TEXT_FORMATS:
        raise InputError(f"{role}.format is {format!r}; expected one of: {', '.join(TEXT_FORMATS)}.")
    path = existing(path, f"{role}.path")
    rows = _output_rows(path, dataset, format, role)
    names = names_in(path) if classes is None else class_names(classes, f"{role}.classes")
    named_here = rows.format in ("VOC devkit results", "pixel text") and rows.names is not None
    if named_here and is_numbered(dataset.labels.classes) and not class_map:
        raise InputError(
            f"{rows.source} names its classes ({some(rows.names or ())}), but the labels only number theirs. "
            "Set data.classes to a list or a file of the labels' class names."
        )
    return Join(dataset, role, class_map)(rows, names, numbering)


def _label_classes(rows: Rows, given: Sequence[str] | None) -> tuple[Sequence[str], np.ndarray]:
    """The class names, and each row's index among them."""
    if rows.names is not None:
        if given is None:
            return rows.names, rows.class_id
        class_id = map_classes(rows.names, given)[rows.class_id]
        rows.refuse(class_id < 0, f"its class is not in data.classes ({some(given, 20)})")
        return given, class_id
    if given is None:
        rows.refuse(
            rows.class_id >= MAX_CLASSES, f"the class number is past the limit of {MAX_CLASSES:,} classes"
        )
        return numbered(rows.class_id.max() + 1), rows.class_id
    rows.refuse(
        rows.class_id >= len(given),
        f"expected a class number from 0 to {len(given) - 1}, as {len(given)} are named; see data.classes",
    )
    return given, rows.class_id


def _image_list(rows: Rows, layout: Layout, required: bool) -> tuple[list[str], list[str], np.ndarray]:
    """The data set's image ids; their files, if any; and each one's index in `rows.images`, or -1."""
    files = layout.image_files
    ids = image_ids(files)
    found = ImageIndex(ids, files).find(rows.images, rows.paths) if files else np.full(1, -1)
    if (found < 0).all():
        if required:
            raise InputError(
                f"No image matches a label. The images have the ids {some(ids)}; the labels have "
                f"{some(rows.images)}. Check data.images."
            )
        ids, files, found = list(rows.images), [], np.arange(len(rows.images))
    entry = np.full(len(ids), -1)
    entry[found[found >= 0]] = np.flatnonzero(found >= 0)
    # A COCO file lists its own images, in order. Elsewhere an image with no label file is a background.
    order = found[found >= 0].tolist() if rows.is_coco else sorted(range(len(ids)), key=ids.__getitem__)
    return [ids[index] for index in order], files and [files[index] for index in order], entry[order]


def _output_rows(path: Path, dataset: Dataset, format: str | None, role: str) -> Rows:
    if path.is_file():
        if path.suffix.lower() == ".json":
            return coco.read_outputs(path)
        if path.suffix.lower() == ".parquet":
            from oric_lightning.boxes import parquet

            return parquet.read_outputs(path)
    elif (path / "predictions.json").is_file() and not (path / "labels").is_dir():
        return coco.read_outputs(path / "predictions.json")
    elif files := find_files(path / "labels" if (path / "labels").is_dir() else path, [".txt"]):
        lines = Lines(files)
        return TEXT_FORMATS[format or _text_format(lines, dataset)](path, lines)
    elif files := find_files(path, [".npy"]):
        return npy.read_outputs(path, files)
    elif len(files := find_files(path, [".json", ".parquet"])) == 1:
        return _output_rows(Path(files[0]), dataset, format, role)
    raise InputError(
        f"{role}.path: found no outputs at {path}. Expected a folder of .txt or .npy files "
        "(Ultralytics writes them with save_txt=True save_conf=True), a COCO results .json file, "
        "or a .parquet table."
    )


def _text_format(lines: Lines, dataset: Dataset) -> str:
    stems = [stem(file) for file in lines.files]
    if not set(stems) & set(dataset.labels.images):
        names = [name for name in stems if not name.isdecimal()]
        classes = () if is_numbered(dataset.labels.classes) else dataset.labels.classes
        if any(map(voc.DEVKIT_PREFIX.match, names)) or (classes and (map_classes(names, classes) >= 0).any()):
            return "devkit"
    sample = lines.rows[:: len(lines.rows) // 100 + 1]
    worded = sum(row.split()[0].strip("+-.0123456789eE") not in ("", "nan", "inf") for row in sample)
    return "pixels" if worded > len(sample) / 2 else "yolo"
