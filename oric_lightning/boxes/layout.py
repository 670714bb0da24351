"""Finding a data set's label files and images from the one path that the user gives."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from oric_lightning.boxes import image_lists
from oric_lightning.boxes.classes import class_names
from oric_lightning.boxes.folders import children, find_files, find_images, stem
from oric_lightning.boxes.formats import dataset_yaml, known
from oric_lightning.boxes.formats.source import Source
from oric_lightning.boxes.rows import some
from oric_lightning.boxes.splits import by_split, choose_split, split_of
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import IMAGE_SUFFIXES


class _LabelFolder(NamedTuple):
    name: str  # a pattern, in any letter case
    images: tuple[str, ...]  # the folders that may stand beside it and mirror it
    suffixes: tuple[str, ...] = known.SUFFIXES


# In order of preference. A split's folder may lie above or below any of them.
LABEL_FOLDERS = (
    _LabelFolder("annotations", ("JPEGImages", "images"), (".xml",)),  # VOC
    _LabelFolder("labels", ("images", "JPEGImages", "data")),  # Ultralytics, Label Studio, FiftyOne
    _LabelFolder("annotations", ("images", "JPEGImages", "data", "sequences")),  # COCO, VisDrone
    _LabelFolder("obj_.+_data", ()),  # CVAT's YOLO export
    _LabelFolder("label_0?2", ("image_2", "image_02")),  # KITTI
    _LabelFolder("gt", ("img1",)),  # MOTChallenge
)
_NAME_FILES = (r"_?classes\.txt", r".+\.names", r"_darknet\.labels", r"labels\.txt")
_OTHER_COCO_TASKS = ("captions_", "image_info_", "labels_", "panoptic_", "person_keypoints_", "stuff_")


@dataclass(frozen=True)
class Layout:
    format: known.Format
    labels: Source
    images: list[str]  # empty when there are no pixels
    split: str | None = None  # the name of the split that was chosen, if the paths name any
    notes: tuple[str, ...] = ()


def find_layout(path: Path, images: Path | None, split: str | None) -> Layout:
    """`path` is a dataset YAML, a file or a folder of labels, or a folder that holds one of them."""
    yamls = dataset_yaml.find(path)
    described = [file for file in yamls if dataset_yaml.splits(file, split)]
    if len(described) > 1:
        raise InputError(f"{path} holds several dataset YAMLs ({some(f.name for f in described)}); give one.")
    if described:
        return _from_yaml(described[0], images, split)
    if yamls and path.is_file():  # it only names the classes
        layout = find_layout(path.parent, images, split)
        return replace(layout, labels=_described(layout.labels, path))
    format, files = _label_files(path)
    layout = (_from_document if format.whole else _from_folders)(format, files, path, images, split)
    return replace(layout, labels=_with_nearby_names(layout.labels, path))


def names_in(folder: Path) -> tuple[str, ...] | None:
    """The class names that an annotation tool left in a folder."""
    files = [file for file in children(folder, "|".join(_NAME_FILES)) if file.is_file()]
    found = (file for name in _NAME_FILES for file in files if re.fullmatch(name, file.name, re.I))
    file = next((file for file in found if not image_lists.is_list(str(file))), None)
    return None if file is None else class_names(file, "classes")


def _from_yaml(file: Path, images: Path | None, asked: str | None) -> Layout:
    keys = dataset_yaml.splits(file, asked)
    chosen = ["val"] if asked is None and "val" in keys else choose_split(keys, asked, file)
    labels, listed, notes = dataset_yaml.split_files(file, chosen)
    if images is not None:
        wanted, given = set(map(stem, listed)), _images_of(Path(os.path.commonpath(labels)), images)
        listed = [image for image in given if stem(image) in wanted] or given
    format = known.YOLO
    return Layout(format, _described(Source(file, labels), file), listed, ", ".join(chosen), notes)


def _label_files(path: Path) -> tuple[known.Format, list[str]]:
    """The first place that holds labels which we read. Failing that, what best explains the fault."""
    faulty = None
    for files, subfolders in _places(path):
        if found := known.labels_among(files):
            format, labels = found
            if subfolders and not format.whole:
                labels = image_lists.without_lists(find_files(path, [format.suffix]))
            return format, labels
        faulty = faulty or known.best_guess(files)
    if faulty is None:
        raise InputError(
            f"data.labels: found no labels at {path}. Expected YOLO .txt or VOC .xml files, a COCO .json "
            "file, a dataset .yaml file, labels from CVAT, LabelMe, KITTI, VisDrone or MOTChallenge, or a "
            "folder that holds one of these."
        )
    return faulty


def _places(root: Path) -> Iterator[tuple[list[str], bool]]:
    """Sets of files that may be the labels, likeliest first, and whether subfolders may hold more."""
    if root.is_file():
        yield [str(root)], False
        return
    for kind in LABEL_FOLDERS:
        found = [file for folder in children(root, kind.name) for file in find_files(folder, kind.suffixes)]
        yield image_lists.without_lists(found), False
    files = image_lists.without_lists(find_files(root, known.SUFFIXES))
    folders: dict[str, list[str]] = {}
    for file in files:
        folders.setdefault(file.rpartition(os.sep)[0], []).append(file)
    yield folders.pop(str(root), []), bool(folders)
    for kind in LABEL_FOLDERS:
        inside = [
            found
            for folder, found in folders.items()
            if any(re.fullmatch(kind.name, part, re.I) for part in Path(folder).relative_to(root).parts)
            and not known.are_outputs(found)  # a run's folder has a `labels` folder too
        ]
        yield [file for found in inside for file in found if file.lower().endswith(kind.suffixes)], False
    yield files, False


def _from_document(
    format: known.Format, files: list[str], path: Path, images: Path | None, asked: str | None
) -> Layout:
    """Labels whose one file holds a whole split."""
    files = [file for file in files if not stem(file).startswith(_OTHER_COCO_TASKS)] or files
    splits = by_split(files, asked, named=True)
    chosen = choose_split(splits, asked, path) if splits else []
    files = [file for name in chosen for file in splits[name]] or files
    files = [file for file in files if "instances" in stem(file)] or files
    source = Source(Path(files[0]) if len(files) == 1 else path, files)
    return Layout(format, source, _images_of_document(Path(files[0]), images), ", ".join(chosen) or None)


def _from_folders(
    format: known.Format, files: list[str], path: Path, images: Path | None, asked: str | None
) -> Layout:
    """Labels with a file for each image or clip. Their folders, lists or images' folders name the splits."""
    splits = by_split(files, asked)
    chosen = choose_split(splits, asked, path) if splits else []
    files = [file for name in chosen for file in splits[name]] or files
    folder = Path(os.path.commonpath({file.rpartition(os.sep)[0] for file in files}) or ".")
    places = sorted({_place(Path(each), folder) for each in {file.rpartition(os.sep)[0] for file in files}})
    pictures = sorted({image for place in places for image in _images_of(place, images)})
    source = path if path.is_file() else folder

    if not (chosen or format.per_clip) and (
        lists := image_lists.split_lists(_roots(places[0], path), files, asked)
    ):
        # VOC is measured on its test split.
        in_voc = any(file.parent.name == "Main" for file, _ in lists.values())
        chosen = choose_split(lists, asked, path, ("test", "val") if in_voc else ("val",))
        files = sorted({file for name in chosen for file in lists[name][1]})
        pictures = sorted(
            {image for name in chosen for image in image_lists.select(lists[name][0], pictures)}
        )
        source = lists[chosen[0]][0] if len(chosen) == 1 else source
    elif not (chosen or format.per_clip) and pictures and (splits := by_split(pictures, asked)):
        chosen = choose_split(splits, asked, path)
        kept = [image for name in chosen for image in splits[name]]
        others = set(map(stem, pictures)) - set(map(stem, kept))
        files, pictures = [file for file in files if stem(file) not in others], kept
    return Layout(format, Source(source, files), pictures, ", ".join(chosen) or None)


def _label_folder(folder: Path) -> tuple[int, tuple[str, ...]] | None:
    """The depth of the last known label folder in a path, and what its images' folder may be called."""
    for depth, part in reversed(list(enumerate(folder.parts))):
        if kinds := [kind for kind in LABEL_FOLDERS if re.fullmatch(kind.name, part, re.I)]:
            return depth, tuple(dict.fromkeys(name for kind in kinds for name in kind.images))
    return None


def _place(folder: Path, shared: Path) -> Path:
    """The part of a label file's folder that its images' folder mirrors."""
    depth = max(
        len(shared.parts),
        (_label_folder(folder) or (-1,))[0] + 1,
        next(
            (at + 1 for at, part in enumerate(folder.parts) if at >= len(shared.parts) and split_of(part)), 0
        ),
    )
    return Path(*folder.parts[:depth])


def _roots(place: Path, given: Path) -> list[Path]:
    """The folders that may be the set's own, where its lists are."""
    place = place.absolute()
    if any(re.fullmatch(kind.name, place.name, re.I) for kind in LABEL_FOLDERS):
        return [place.parent, place.parent.parent if place.parent.name == "training" else given]
    return [given]


def _images_of(labels: Path, images: Path | None) -> list[str]:
    """The given images; else those in the folder that mirrors the labels'; else those beside the labels."""
    parts = labels.absolute().parts
    depth, names = _label_folder(labels.absolute()) or (len(parts), ())
    below = parts[depth + 1 :]
    if images is not None:
        return _given_images(_mirror(images, below) or images)
    twins = (_mirror(top, below) for name in names for top in children(Path(*parts[:depth]), name))
    return next(filter(None, (find_images(folder) for folder in [*twins, labels] if folder)), [])


def _mirror(folder: Path, below: Sequence[str]) -> Path | None:
    """The same subfolder in another tree, where `val` may be spelled `Valid`."""
    for name in below:
        if not (folder / name).is_dir():
            alike = [other for other in children(folder, r"[a-z]+") if split_of(other.name) == split_of(name)]
            if not split_of(name) or len(alike) != 1:
                return None
            name = alike[0].name
        folder = folder / name
    return folder


def _images_of_document(file: Path, images: Path | None) -> list[str]:
    split = [file.stem.rpartition("_")[2]]
    if images is not None:
        return _given_images(_mirror(images, split) or images)
    here = file.absolute().parent
    root = here.parent if (_label_folder(here) or (0,))[0] == len(here.parts) - 1 else here
    tops = children(root, "images|data" if file.stem == "labels" else "images")  # FiftyOne's names
    for folder in (*(_mirror(top, split) for top in (root, *tops)), *tops):
        if folder and (files := find_images(folder)):
            return files
    return sorted(str(beside) for beside in here.iterdir() if beside.suffix.lower() in IMAGE_SUFFIXES)


def _given_images(folder: Path) -> list[str]:
    if files := find_images(folder):
        return files
    raise InputError(
        f"data.images: expected a folder of {', '.join(IMAGE_SUFFIXES)} files; {folder} holds none."
    )


def _with_nearby_names(labels: Source, given: Path) -> Source:
    """With what the labels' folder states about them, or the set's root, at most two folders up."""
    if not labels.files[0].lower().endswith(".txt"):
        return labels
    shared = Path(os.path.commonpath([labels.files[0], labels.files[-1]]))
    here = _place(Path(labels.files[0]).parent, shared if shared.is_dir() else shared.parent).absolute()
    depth = 2 if (_label_folder(here) or (0,))[0] >= len(here.parts) - 2 else 1
    inside = len(here.parts) - len(given.absolute().parts)
    for folder in [here, *here.parents][: max(depth, inside) + 1]:
        yamls = dataset_yaml.find(folder)
        if len(yamls) == 1 and (described := _described(labels, yamls[0])).classes:
            return described
        if names := names_in(folder):
            return replace(labels, classes=names)
    return labels


def _described(labels: Source, yaml: Path) -> Source:
    return replace(
        labels, classes=dataset_yaml.class_names(yaml), keypoint_values=dataset_yaml.keypoint_values(yaml)
    )
