"""Rows of figures as a CSV file, or aligned for a terminal."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oric_lightning.experiment.tables import as_text


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A column for every key. A missing cell or None is left empty, and text stays text in a spreadsheet."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [as_text(cell) if isinstance(cell, str) else cell for cell in line]
            for line in (names, *(map(row.get, names) for row in rows))
        )


def aligned(titles: Iterable[str], cells: Sequence[Sequence[str]]) -> list[str]:
    lines = [list(titles), *cells]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.rjust, line, widths)) for line in lines]


def shown(cell: Any, decimals: int = 1) -> str:
    return "-" if cell is None else f"{cell:.{decimals}f}" if isinstance(cell, float) else str(cell)
