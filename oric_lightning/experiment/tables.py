"""The per-image CSV files. Light, because `oric reward` writes one without loading torch."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

_PLAIN = re.compile(r"[-+][\w.-]*")


def write_table(path: Path, images: Sequence[str], **columns: np.ndarray) -> None:
    """A row an image, with every digit. Ids are quoted, because they are text."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(("image", *columns)) + "\n")
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(zip(map(as_text, images), *(c.tolist() for c in columns.values()), strict=True))


def as_text(image: str) -> str:
    # A spreadsheet would run such an id as a formula. Video ids such as -a3Xk_01 can call nothing, and stay.
    is_formula = image.startswith(("=", "+", "-", "@", "\t", "\r")) and not _PLAIN.fullmatch(image)
    return f"'{image}" if is_formula else image
