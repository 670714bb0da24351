"""COCO JSON: annotations, and results as pycocotools takes them or `yolo val save_json=True` writes them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from oric_lightning.boxes.folders import image_ids
from oric_lightning.boxes.formats.documents import load_json
from oric_lightning.boxes.formats.source import Source
from oric_lightning.boxes.rows import Rows, factorise, from_sizes, some, stated_sizes
from oric_lightning.boxes.table import Kind
from oric_lightning.runtime.errors import InputError

BOX_FORMAT = "`left, top, width, height` in pixels"

Id = int | float | str


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None  # LVIS gives this and no file name
    width: float | None = None
    height: float | None = None
    video_id: Id | None = None


class _Category(msgspec.Struct, gc=False):
    id: int
    name: str | int
    supercategory: Any = None


class _Box(msgspec.Struct, gc=False):
    category_id: int
    bbox: tuple[float, float, float, float]
    image_id: Id | None = None
    file_name: str | None = None
    score: float | None = None
    category_name: str | int | None = None  # as SAHI writes
    iscrowd: bool | int | None = None
    difficult: bool | int | None = None


class _Document(msgspec.Struct):
    annotations: list[_Box]
    images: list[_Image] = []
    categories: list[_Category] = []


def read_labels(source: Source) -> Rows:
    """Images are in ascending id order and classes in ascending category order, as in pycocotools."""
    file = Path(source.only_file())
    document = _load(file)
    if isinstance(document, list) or not (document.images and document.categories):
        raise InputError(
            f"{file}: expected COCO annotations, an object with `images`, `annotations` and `categories`."
            + " This is a list: is it a detector's results?" * isinstance(document, list)
        )
    images = sorted(document.images, key=lambda image: _numeric_first(_id_text(image.id)))
    roots = _unused_roots(document)
    categories = sorted((each for each in document.categories if each.id not in roots), key=lambda c: c.id)
    boxes, paths = document.annotations, _paths(images)
    where = _locator(file, boxes)
    kind = [Kind.CROWD if box.iscrowd else Kind.DIFFICULT if box.difficult else 0 for box in boxes]
    has_videos = all(image.video_id is not None for image in images)
    return Rows(
        file,
        "COCO JSON",
        BOX_FORMAT,
        where,
        image_ids(paths),
        _look_up([box.image_id for box in boxes], images, "image_id", file, where),
        _look_up([box.category_id for box in boxes], categories, "category_id", file, where),
        _corners(boxes),
        in_pixels=True,
        names=_names(categories, file),
        paths=paths,
        kind=np.array(kind, np.uint8),
        is_coco=True,
        category_ids=[*(category.id for category in categories), *roots],
        sizes=stated_sizes((image.width, image.height) for image in images),
        image_numbers=[_id_text(image.id) for image in images],
        videos=[str(image.video_id) for image in images] if has_videos else None,
    )


def read_outputs(source: Source) -> Rows:
    file = source.path
    loaded = _load(file)
    # Some tools export predictions as a whole data set, with ids of its own.
    document = _Document(loaded) if isinstance(loaded, list) else loaded
    boxes, paths, names = document.annotations, None, None
    where = _locator(file, boxes)
    if document.images:
        paths = _paths(document.images)
        image_index = _look_up([box.image_id for box in boxes], document.images, "image_id", file, where)
    elif all(box.file_name for box in boxes):
        paths, image_index = factorise([box.file_name or "" for box in boxes])
        paths = [path.replace("\\", "/") for path in paths]
    else:
        numbers, image_index = _distinct([box.image_id for box in boxes])
        if "None" in numbers:
            raise InputError(
                f"{where(int(np.argmax(image_index == numbers.index('None'))))}: it has no image_id."
            )
    is_named = all(box.category_name is not None for box in boxes)
    class_id: Any = [box.category_id for box in boxes]
    if document.categories:
        names = _names(document.categories, file)
        class_id = _look_up(class_id, document.categories, "category_id", file, where)
    return Rows(
        file,
        "COCO results",
        BOX_FORMAT,
        where,
        numbers if paths is None else image_ids(paths),
        image_index,
        np.array(class_id, float),
        _corners(boxes),
        in_pixels=True,
        names=names,
        paths=paths,
        score=np.array([box.score for box in boxes], float),
        is_coco=True,
        by_number=paths is None,
        also_named=factorise([str(box.category_name) for box in boxes]) if is_named else None,
    )


def _load(file: Path) -> _Document | list[_Box]:
    return load_json(file, _Document | list[_Box], "COCO")


def _unused_roots(document: _Document) -> list[int]:
    """Roboflow lists the parent of all classes as a category, which its other exports do not count."""
    parents = {str(each.supercategory) for each in document.categories}
    tops = (each for each in document.categories if str(each.supercategory).lower() in ("none", ""))
    roots = [each.id for each in tops if str(each.name) in parents]
    used = {box.category_id for box in document.annotations} if roots else set()
    return [number for number in roots if number not in used]


def _locator(file: Path, boxes: Sequence[_Box]) -> Callable[[int], str]:
    def where(row: int) -> str:
        fields = {
            key: value for key, value in msgspec.structs.asdict(boxes[row]).items() if value is not None
        }
        return f"{file}, entry {row + 1} ({fields})"

    return where


def _id_text(value: object) -> str:
    """Ids 1, 1.0 and "1" are the same."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _numeric_first(number: str) -> tuple[float, str]:
    return (int(number) if number.isdecimal() and len(number) < 100 else np.inf), number


def _distinct(values: Sequence[Id | None]) -> tuple[list[str], np.ndarray]:
    """The distinct ids as text, and each value's index among them."""
    spellings, index = factorise(values)
    ids, merged = factorise([_id_text(value) for value in spellings])
    return ids, merged[index]


def _look_up(
    values: Sequence[Id | None],
    listed: Sequence[_Image | _Category],
    key: str,
    file: Path,
    where: Callable[[int], str],
) -> np.ndarray:
    """Each value's place among the listed images or categories."""
    known = [_id_text(entry.id) for entry in listed]
    places = {value: place for place, value in enumerate(known)}
    if len(places) < len(known):
        raise InputError(f"{file} lists the {key} {Counter(known).most_common(1)[0][0]} more than once.")
    ids, index = _distinct(values)
    found = np.array([places.get(value, -1) for value in ids], np.int64)[index]
    if (found < 0).any():
        raise InputError(
            f"{where(int(found.argmin()))}: its {key} is not among those listed ({some(known)})."
        )
    return found


def _paths(images: Sequence[_Image]) -> list[str]:
    return [
        (image.file_name or image.coco_url or _id_text(image.id)).strip().replace("\\", "/")
        for image in images
    ]


def _names(categories: Sequence[_Category], file: Path) -> list[str]:
    names = [str(category.name).strip() for category in categories]
    if "" in names:
        raise InputError(f"{file}: category {categories[names.index('')].id} has an empty name.")
    return names


def _corners(boxes: Sequence[_Box]) -> np.ndarray:
    numbers = np.fromiter(chain.from_iterable([box.bbox for box in boxes]), float, 4 * len(boxes))
    return from_sizes(numbers.reshape(-1, 4))
