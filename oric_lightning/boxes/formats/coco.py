"""COCO JSON: annotations, and results as pycocotools takes them or `yolo val save_json=True` writes them."""

from __future__ import annotations

import gc
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from oric_lightning.boxes.folders import image_ids, read_text
from oric_lightning.boxes.rows import Rows, factorise, some
from oric_lightning.boxes.table import Kind
from oric_lightning.runtime.errors import InputError

BOX_FORMAT = "`left, top, width, height` in pixels"


class Annotations(NamedTuple):
    """Images are in ascending id order and classes in ascending category order, as in pycocotools."""

    rows: Rows
    sizes: np.ndarray
    file_names: list[str]
    image_numbers: list[str]
    category_ids: list[int]
    videos: list[str] | None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsed JSON holds no cycles, and scanning its many small objects takes as long as parsing them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_labels(file: Path) -> Annotations:
    document = _load(file)
    if not (isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()):
        raise InputError(
            f"{file}: expected COCO annotations, an object with `images`, `annotations` and `categories`."
            + " This is a list: is it a detector's results?" * isinstance(document, list)
        )
    images, labels, categories = (
        _Records(file, key, document[key]) for key in ("images", "annotations", "categories")
    )
    numbers = [_id_text(value) for value in images.unique("id")]
    order = sorted(range(len(numbers)), key=lambda index: _numeric_first(numbers[index]))
    images.records, numbers = [images.records[index] for index in order], [numbers[index] for index in order]
    # LVIS gives each image a URL and no file name.
    names = [str(image.get("file_name") or image.get("coco_url") or image["id"]) for image in images.records]
    categories.unique("id")
    named = sorted(zip(categories.numbers("id").astype(int).tolist(), categories.names(), strict=True))
    category_ids = [number for number, _ in named]
    crowd, difficult = labels.numbers("iscrowd", default=0), labels.numbers("difficult", default=0)
    rows = Rows(
        file,
        "COCO JSON",
        BOX_FORMAT,
        labels.where,
        image_ids(names),
        labels.lookup("image_id", numbers, "images"),
        labels.lookup("category_id", [str(number) for number in category_ids], "categories"),
        labels.corners(),
        in_pixels=True,
        names=[name for _, name in named],
        paths=names,
        kind=np.select([crowd > 0, difficult > 0], [Kind.CROWD, Kind.DIFFICULT], Kind.NORMAL),
        is_coco=True,
    )
    sizes = np.column_stack([images.numbers(key, default=0) for key in ("width", "height")])
    has_videos = all("video_id" in image for image in images.records)
    videos = [str(video) for video in images.values("video_id")] if has_videos else None
    return Annotations(rows, np.where(sizes > 0, sizes, np.nan), names, numbers, category_ids, videos)


@_collector_paused()
def read_outputs(file: Path) -> Rows:
    document, names, file_names = _load(file), None, None
    if isinstance(document, dict) and "annotations" in document:
        # Some tools export predictions as a whole data set, with ids of its own.
        results = _Records(file, "annotations", document["annotations"])
        if document.get("images"):
            images = _Records(file, "images", document["images"])
            file_names = [str(name) for name in images.values("file_name")]
            image_index = results.lookup(
                "image_id", [_id_text(value) for value in images.unique("id")], "images"
            )
        if document.get("categories"):
            categories = _Records(file, "categories", document["categories"])
            names = categories.names()
            numbers = [_id_text(value) for value in categories.unique("id")]
    else:
        results = _Records(file, "results", document)
    if file_names is None and all("file_name" in record for record in results.records):
        file_names, image_index = results.distinct("file_name")
    if file_names is None:
        ids, image_index = results.distinct("image_id")
    return Rows(
        file,
        "COCO results",
        BOX_FORMAT,
        results.where,
        ids if file_names is None else image_ids(file_names),
        image_index,
        results.numbers("category_id")
        if names is None
        else results.lookup("category_id", numbers, "categories"),
        results.corners(),
        in_pixels=True,
        names=names,
        paths=file_names,
        score=results.numbers("score"),
        is_coco=True,
        by_number=file_names is None,
    )


def _load(file: Path) -> Any:
    text = read_text(file)
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    try:
        # Python writes NaN, which is not JSON; it is a fault only in a field that we read.
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: expected JSON ({error}).") from None


def _id_text(value: object) -> str:
    """Ids 1, 1.0 and "1" are the same."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _numeric_first(number: str) -> tuple[float, str]:
    return (int(number) if number.isdecimal() else np.inf), number


class _Records:
    """A JSON list of objects, read a column at a time."""

    def __init__(self, file: Path, name: str, records: Any) -> None:
        self.file, self.name, self.records = file, name, records
        if not isinstance(records, list) or set(map(type, records)) - {dict}:
            raise InputError(f"{file}: expected the {name} as a list of objects, in the COCO format.")

    def where(self, row: int) -> str:
        return f"{self.file}, entry {row + 1} of the {self.name} ({str(self.records[row])[:160]})"

    def values(self, key: str) -> list[Any]:
        return self._column(key, list, "a value")

    def names(self) -> list[str]:
        names = ["" if name is None else str(name).strip() for name in self.values("name")]
        if "" in names:
            raise InputError(f"{self.where(names.index(''))}: expected a `name`.")
        return names

    def unique(self, key: str) -> list[Any]:
        values = self.values(key)
        for value, count in Counter(map(_id_text, values)).most_common(1):
            if count > 1:
                raise InputError(
                    f"{self.file}: {count} {self.name} have the {key} {value}; each needs its own."
                )
        return values

    def distinct(self, key: str) -> tuple[list[str], np.ndarray]:
        """The distinct ids as text, and each record's index among them."""
        spellings, index = self._column(key, factorise, "a number or a name")
        ids, merged = factorise([_id_text(value) for value in spellings])
        return ids, merged[index]

    def lookup(self, key: str, listed: Sequence[str], list_name: str) -> np.ndarray:
        ids, index = self.distinct(key)
        places = {value: place for place, value in enumerate(listed)}
        found = np.array([places.get(value, -1) for value in ids], np.int64)[index]
        if (found < 0).any():
            raise InputError(
                f"{self.where(int(found.argmin()))}: its {key} is not among the {list_name} ({some(listed)})."
            )
        return found

    def numbers(self, key: str, default: float | None = None) -> np.ndarray:
        if default is None:
            return self._column(key, lambda values: np.fromiter(values, float), "a number")
        try:
            return np.array([record.get(key) or default for record in self.records], float).reshape(
                len(self.records)
            )
        except (TypeError, ValueError):
            raise InputError(
                f"{self.file}: expected each `{key}` of the {self.name} to be a number."
            ) from None

    def corners(self) -> np.ndarray:
        boxes = self._column(
            "bbox", lambda values: np.array(values, float).reshape(len(values), 4), BOX_FORMAT
        )
        with np.errstate(invalid="ignore"):
            boxes[:, 2:] += boxes[:, :2]
        return boxes

    def _column(self, key: str, convert: Callable[[list[Any]], Any], expected: str) -> Any:
        faults = (KeyError, TypeError, ValueError, OverflowError)
        try:
            return convert(list(map(itemgetter(key), self.records)))
        except faults:
            for row, record in enumerate(self.records):
                try:
                    convert([record[key]])
                except faults:
                    raise InputError(f"{self.where(row)}: expected `{key}` to be {expected}.") from None
        raise InputError(f"{self.file}: expected each `{key}` of the {self.name} to be {expected}.")
