"""What the JSON and XML formats share: parsing with one-line errors, and shapes as boxes."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import msgspec

from oric_lightning.boxes.folders import read_bytes, read_text
from oric_lightning.runtime.errors import InputError


def load_json(file: str | Path, schema: Any, format: str) -> Any:
    """The fields that `schema` lists. The parser skips all others, such as the masks that fill a file."""
    try:
        try:
            return msgspec.json.decode(
                read_bytes(file).removeprefix(codecs.BOM_UTF8), type=schema, strict=False
            )
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if isinstance(error, msgspec.ValidationError):
                raise
        # This parser gives a fault's line, and takes the NaN that Python writes.
        return msgspec.convert(json.loads(read_text(file)), schema, strict=False)
    except msgspec.ValidationError as error:
        entry = re.search(r"\[(\d+)\]", str(error))
        place = f"{file}, entry {int(entry[1]) + 1}" if entry else file
        raise InputError(f"{place} does not follow the {format} format: {error}.") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: expected JSON ({error}).") from None


def load_xml(file: str, root_tag: str, format: str) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_bytes(file).lstrip())
    except InputError:
        raise
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file}: expected {format} in UTF-8 ({error}).") from None
    if root.tag != root_tag:
        raise InputError(f"{file}: expected {format}, which starts with <{root_tag}>, got {root.tag!r}.")
    return root


def xml_line(file: str, number: int, tag: str | None = None) -> str:
    """Where a file's nth element, or nth of one tag, starts. ElementTree keeps no lines, so parse again."""
    parser, lines = expat.ParserCreate(), []
    parser.StartElementHandler = lambda name, _: lines.append((name, parser.CurrentLineNumber))
    content = read_bytes(file)
    parser.Parse(content.lstrip(), True)
    skipped = content[: len(content) - len(content.lstrip())].count(b"\n")
    return f"{file}, line {[line for name, line in lines if tag in (None, name)][number] + skipped}"


def bounds(points: Sequence[Sequence[float]]) -> list[float]:
    """The box around some (x, y) points. Raises ValueError without any."""
    xs, ys = zip(*points, strict=True)
    return [min(xs), min(ys), max(xs), max(ys)]
