"""Rows of figures as a CSV file, or aligned for a terminal. Light, because `oric reward` loads no torch."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_PLAIN = re.compile(r"[-+][\w.-]*")


def write_table(path: Path, images: Sequence[str], **columns: np.ndarray) -> None:
    """A row an image."""
    _write(path, {"image": images, **{name: column.tolist() for name, column in columns.items()}})


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A column for every key. A missing cell or None is left empty."""
    names = dict.fromkeys(name for row in rows for name in row)
    _write(path, {name: [row.get(name) for row in rows] for name in names})


def _write(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """Numbers keep every digit. Text is quoted, so that an id such as 007 is no number."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(map(_inert, columns))
        lines = zip(*(map(_inert, cells) for cells in columns.values()), strict=True)
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(lines)


def _inert(cell: Any) -> Any:
    # A spreadsheet would run such text as a formula. Video ids such as -a3Xk_01 can call nothing, and stay.
    is_risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_risky and not _PLAIN.fullmatch(cell) else cell


def aligned(titles: Iterable[str], cells: Sequence[Sequence[str]]) -> list[str]:
    lines = [list(titles), *cells]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.rjust, line, widths)) for line in lines]


def shown(cell: Any, decimals: int = 1) -> str:
    return "-" if cell is None else f"{cell:.{decimals}f}" if isinstance(cell, float) else str(cell)
