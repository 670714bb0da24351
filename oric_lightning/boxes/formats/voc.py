"""Pascal VOC: labels as an XML file per image, and the devkit's results as a text file per class."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from oric_lightning.boxes.folders import image_ids, read_bytes, stem
from oric_lightning.boxes.formats.text import Lines
from oric_lightning.boxes.rows import Rows, factorise
from oric_lightning.boxes.table import Kind
from oric_lightning.runtime.errors import InputError

OUTPUT = "image confidence x1 y1 x2 y2"
DEVKIT_PREFIX = re.compile(r"^(comp\d+_)?(.*_)?det_(test|trainval|train|val)_")
_DIFFICULT = dict.fromkeys(("", "0", "false", "unspecified"), Kind.NORMAL) | dict.fromkeys(
    ("1", "true"), Kind.DIFFICULT
)


def read_labels(source: Path, files: Sequence[str]) -> tuple[Rows, np.ndarray]:
    """The labels, and each image's stated (width, height), which is NaN where it is absent or 0."""
    sizes, owners, names, corners, kinds = [], [], [], [], []
    for index, file in enumerate(files):
        root = _parse(file)
        sizes.append(_size(root))
        for number, element in enumerate(root.findall("object")):
            name, box, kind = _object(element, file, number)
            owners.append(index)
            names.append(name)
            corners.append(box)
            kinds.append(kind)
    owner = np.array(owners, np.int64)
    classes = sorted(set(names))
    rows = Rows(
        source,
        "VOC XML",
        "xmin, ymin, xmax and ymax in pixels",
        lambda row: _place(files[owner[row]], row - int(np.searchsorted(owner, owner[row]))),
        image_ids(files),
        owner,
        factorise(classes + names)[1][len(classes) :],
        np.array(corners, float).reshape(-1, 4),
        in_pixels=True,
        names=classes,
        paths=files,
        kind=np.array(kinds, np.uint8),
    )
    stated = np.array(sizes, float).reshape(-1, 2)
    return rows, np.where(stated > 0, stated, np.nan)


def read_outputs(source: Path, lines: Lines) -> Rows:
    images, image_index, values = lines.name_and_five_numbers(OUTPUT)
    names, class_of_file = factorise([DEVKIT_PREFIX.sub("", stem(file)) for file in lines.files])
    if len(names) < len(lines.files):
        name = names[np.bincount(class_of_file).argmax()]
        raise InputError(f"{source} holds several results files for {name!r}; give a folder with one run.")
    return Rows(
        source,
        "VOC devkit results",
        "`x1 y1 x2 y2` in pixels",
        lines.where,
        images,
        image_index,
        lines.file_index,
        values[:, 1:],
        in_pixels=True,
        names=names,
        score=values[:, 0],
    )


def _parse(file: str) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_bytes(file).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file}: expected VOC XML in UTF-8 ({error}).") from None
    if root.tag != "annotation":
        raise InputError(f"{file}: expected VOC XML, which starts with <annotation>, got <{root.tag}>.")
    return root


def _size(root: ElementTree.Element) -> tuple[float, float]:
    try:
        size = root.findall("size")[0]
        return float(size.findtext("width", "")), float(size.findtext("height", ""))
    except (IndexError, ValueError):
        return 0.0, 0.0


def _object(element: ElementTree.Element, file: str, number: int) -> tuple[str, list[float], Kind]:
    """Only direct children are read: a <part> has a name and a box of its own."""
    try:
        box = element.findall("bndbox")[0]
        corners = [float(box.findtext(tag, "")) for tag in ("xmin", "ymin", "xmax", "ymax")]
        kind = _DIFFICULT[element.findtext("difficult", "").strip().lower()]
        if name := element.findtext("name", "").strip():
            return name, corners, kind
    except (IndexError, KeyError, ValueError):
        pass
    raise InputError(
        f"{_place(file, number)}: expected an <object> with a <name>, a <bndbox> of the numbers xmin, ymin, "
        "xmax and ymax, and <difficult> 0 or 1 if it is given."
    )


def _place(file: str, number: int) -> str:
    """Where a file's nth object starts. ElementTree keeps no line numbers, so this parses again."""
    parser, lines = expat.ParserCreate(), []
    parser.StartElementHandler = lambda tag, _: lines.append((tag, parser.CurrentLineNumber))
    content = read_bytes(file)
    parser.Parse(content.lstrip(), True)
    skipped = content[: len(content) - len(content.lstrip())].count(b"\n")
    return f"{file}, line {[line for tag, line in lines if tag == 'object'][number] + skipped}"
