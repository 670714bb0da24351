"""Recognising a data set's layout from the one path that the user gives."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from oric_lightning.boxes.classes import class_names
from oric_lightning.boxes.folders import find_files, read_bytes, read_text, stem
from oric_lightning.boxes.formats import dataset_yaml
from oric_lightning.boxes.rows import some
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import IMAGE_SUFFIXES

_LABEL_FOLDERS = ("Annotations", "labels", "annotations")
_IMAGE_FOLDERS = ("images", "JPEGImages")
_VALIDATION = ("val", "valid", "val2017")
_COCO_START = re.compile(r'\s*\{\s*"(info|licenses|images|annotations|categories|type|videos)"')
_NAME_FILES = ("classes.txt", "obj.names", "classes.names")


@dataclass(frozen=True)
class Layout:
    source: Path
    suffix: str  # .txt, .xml or .json: the labels' format
    label_files: list[str]
    image_files: list[str]  # empty when there are no pixels
    classes: tuple[str, ...] | None = None


def find_layout(path: Path, images: Path | None, split: str | None) -> Layout:
    """`path` is a dataset YAML, a COCO JSON, a folder of labels, or a folder that holds one of them."""
    if path.is_file():
        if path.suffix.lower() in (".yaml", ".yml"):
            return _from_yaml(path, images, split)
        if path.suffix.lower() == ".json":
            return Layout(path, ".json", [str(path)], _images_of_json(path, images))
    elif yamls := _dataset_yamls(path):
        if len(yamls) > 1:
            raise InputError(
                f"{path} holds several dataset YAMLs ({some(file.name for file in yamls)}); give one."
            )
        return _from_yaml(yamls[0], images, split)
    elif (
        inner := _first_folder(path, _LABEL_FOLDERS)
        or _annotations_in(path, split)
        or _split_folder(path, split)
    ):
        return find_layout(inner, images, split)
    elif files := find_files(path, [".xml"]):
        return _with_voc_split(Layout(path, ".xml", files, _images_of_folder(path, images)), split)
    elif files := find_files(path, [".txt"]):
        return Layout(path, ".txt", files, _images_of_folder(path, images), _names_near(path))
    raise InputError(
        f"data.labels: found no labels at {path}. Expected a folder of YOLO .txt or VOC .xml files, "
        "a COCO .json file, a dataset .yaml file, or a folder that holds one of these."
    )


def _first_folder(parent: Path, names: tuple[str, ...]) -> Path | None:
    return next((parent / name for name in names if (parent / name).is_dir()), None)


def _split_folder(parent: Path, split: str | None) -> Path | None:
    found = _first_folder(parent, _VALIDATION if split in (None, "val") else (str(split),))
    valid = [name for name in ("train", *_VALIDATION, "test") if (parent / name).is_dir()]
    if found is None and (len(valid) > 1 or (split and valid)):
        raise InputError(
            f"{parent} has no split {split or 'val'!r}. Set data.split to one of: {', '.join(valid)}."
        )
    return found


def _dataset_yamls(folder: Path) -> list[Path]:
    files = sorted(
        file for file in folder.glob("[!.]*.y*ml") if re.search(rb'\bnames"?\s*:', read_bytes(file))
    )
    return [file for file in files if file.stem in ("data", "dataset")] or files


def _from_yaml(file: Path, images: Path | None, split: str | None) -> Layout:
    labels, listed = dataset_yaml.split_files(file, split or "val")
    if images is not None:
        wanted, given = set(map(stem, listed)), _images_of_folder(Path(os.path.commonpath(labels)), images)
        listed = [image for image in given if stem(image) in wanted] or given
    return Layout(file, ".txt", labels, listed, dataset_yaml.class_names(file))


def _annotations_in(folder: Path, split: str | None) -> Path | None:
    files = sorted(
        file for file in folder.glob("[!.]*.json") if _starts_like_coco(file) and file.name != "notes.json"
    )
    for word in ("instances", split or "val"):
        files = [file for file in files if word in file.name] or files
    if len(files) > 1:
        raise InputError(
            f"{folder} holds several JSON files ({some(file.name for file in files)}); give one."
        )
    return next(iter(files), None)


def _starts_like_coco(file: Path) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return _COCO_START.match(stream.read(256)) is not None


def _with_voc_split(layout: Layout, split: str | None) -> Layout:
    """A VOC folder holds all splits together, and lists each in ImageSets/Main."""
    lists = layout.source.absolute().parent / "ImageSets" / "Main"
    names = [name for name in ([split] if split else ["test", "val"]) if (lists / f"{name}.txt").is_file()]
    if split and lists.is_dir() and not names:
        valid = sorted(file.stem for file in lists.glob("*.txt") if "_" not in file.stem)
        raise InputError(f"{lists} has no split {split!r}. Set data.split to one of: {', '.join(valid)}.")
    for name in names:
        wanted = set(map(str.strip, read_text(lists / f"{name}.txt").splitlines()))
        if files := [file for file in layout.label_files if stem(file) in wanted]:
            images = [file for file in layout.image_files if stem(file) in wanted]
            return replace(layout, source=lists / f"{name}.txt", label_files=files, image_files=images)
    if names and split:
        raise InputError(f"{layout.source} holds no labels for the images in {lists / split}.txt.")
    return layout


def _images_in(folder: Path) -> list[str]:
    if files := find_files(folder, IMAGE_SUFFIXES):
        return files
    raise InputError(
        f"data.images: expected a folder of {', '.join(IMAGE_SUFFIXES)} files; {folder} holds none."
    )


def _images_of_folder(labels: Path, images: Path | None) -> list[str]:
    """The given images; else those in the matching `images` folder; else those beside the labels."""
    parts = labels.absolute().parts
    depth = max((depth for depth, part in enumerate(parts) if part in _LABEL_FOLDERS), default=None)
    if images is not None:
        below = images.joinpath(*parts[depth + 1 :]) if depth else images
        return _images_in(below if below.is_dir() else images)
    twins = [Path(*parts[:depth], name, *parts[depth + 1 :]) for name in _IMAGE_FOLDERS] if depth else []
    return next(filter(None, (find_files(folder, IMAGE_SUFFIXES) for folder in [*twins, labels])), [])


def _images_of_json(file: Path, images: Path | None) -> list[str]:
    if images is not None:
        return _images_in(images)
    here, split = file.absolute().parent, file.stem.rpartition("_")[2]
    root = here.parent if here.name in _LABEL_FOLDERS else here
    for folder in (root / split, root / "images" / split, root / "images"):
        if files := find_files(folder, IMAGE_SUFFIXES):
            return files
    return sorted(str(beside) for beside in here.iterdir() if beside.suffix.lower() in IMAGE_SUFFIXES)


def _names_near(labels: Path) -> tuple[str, ...] | None:
    """Class names from the labels' folder, or from the set's root, which lies at most two folders up."""
    here = labels.absolute()
    depth = 2 if {here.name, here.parent.name} & set(_LABEL_FOLDERS) else 1
    for folder in [here, *here.parents][: depth + 1]:
        yamls = _dataset_yamls(folder)
        if names := (dataset_yaml.class_names(yamls[0]) if len(yamls) == 1 else None) or names_in(folder):
            return names
    return None


def names_in(folder: Path) -> tuple[str, ...] | None:
    """The class names that an annotation tool left in a folder."""
    files = (folder / name for name in _NAME_FILES)
    return next((class_names(file, "classes") for file in files if file.is_file()), None)
