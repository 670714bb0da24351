"""Ultralytics' dataset YAML. It is only read: its `download:` text is never run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from oric_lightning.boxes.folders import find_files, read_text
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import IMAGE_SUFFIXES


def class_names(file: Path) -> tuple[str, ...] | None:
    """The `names`, in class order; numbers where only `nc` is given."""
    document = _load(file)
    names, count = document.get("names"), document.get("nc", "")
    if isinstance(names, dict):
        if set(names) != {str(index) for index in range(len(names))}:
            raise InputError(f"{file}: expected `names` numbered from 0 to {len(names) - 1} without gaps.")
        names = [names[str(index)] for index in range(len(names))]
    if not names:
        return None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"{file}: expected `names` to be a list of names, or a mapping from numbers to names."
        )
    if count not in ("", str(len(names))):
        raise InputError(f"{file}: `nc` is {count}, but `names` lists {len(names)} classes.")
    return tuple(" ".join(name.split()) for name in names)


def split_files(file: Path, split: str) -> tuple[list[str], list[str]]:
    """The label files and images of a split: a folder, a text file of paths, or a list of either."""
    document = _load(file)
    if "kpt_shape" in document:
        raise InputError(f"{file} describes keypoints (`kpt_shape`); expected labels of boxes or polygons.")
    entries = document.get(split)
    if not entries or entries == "null":
        valid = [key for key in ("train", "val", "test") if document.get(key)]
        raise InputError(
            f"{file} has no `{split}` split. Set data.split to one of: {', '.join(valid) or 'none'}."
        )
    labels: set[str] = set()
    images: set[str] = set()
    for entry in entries if isinstance(entries, list) else [entries]:
        place = _locate(file, str(document.get("path") or "."), str(entry))
        if place.is_file():
            lines = filter(None, map(str.strip, read_text(place).replace("\\", "/").splitlines()))
            listed = [place.parent / line for line in lines]
            twins = (_labels_folder(image.parent) / f"{image.stem}.txt" for image in listed)
            labels.update(str(label) for label in twins if label.is_file())
            images.update(str(image) for image in listed if image.is_file())
        else:
            labels.update(find_files(_labels_folder(place), [".txt"]))
            images.update(find_files(place, IMAGE_SUFFIXES))
    if not labels:
        raise InputError(
            f"{file}: found no labels for the `{split}` split ({entries}). Expected .txt files in a "
            "`labels` folder that mirrors the `images` folder."
        )
    return sorted(labels), sorted(images)


def _labels_folder(images: Path) -> Path:
    """YOLO's rule: the last `images` folder becomes `labels`; without one, labels lie beside the images."""
    parts = list(images.parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def _locate(file: Path, root: str, entry: str) -> Path:
    """Look where Ultralytics does, then beside the YAML, as `path:` often names another machine's folder."""
    base, entry = Path(root.replace("\\", "/")).expanduser(), entry.replace("\\", "/")
    folders = (file.parent / base, base, file.parent) if root != "." else (file.parent,)
    # Roboflow writes `../valid/images` for a folder that lies beside the YAML.
    places = [folder / name for folder in folders for name in (entry, entry.removeprefix("../"))]
    for place in places:
        if place.exists() or _labels_folder(place).is_dir():  # saved outputs need no images
            return place
    tried = ", ".join(dict.fromkeys(map(str, places)))
    raise InputError(
        f"{file}: {entry!r} was not found (tried {tried}). Correct its `path:`, or fetch the data."
    )


def _load(file: Path) -> dict[str, Any]:
    import yaml

    try:
        # Every value stays text, so a class named `no` or `007` keeps its name, and no tag builds an object.
        document = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file}: expected YAML. {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{file}: expected a dataset YAML, with `names` and `val`.")
    return document
