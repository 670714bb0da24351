"""YOLO text: a file per image, a row per box or polygon, normalised."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from oric_lightning.boxes.folders import image_ids
from oric_lightning.boxes.formats.text import Lines
from oric_lightning.boxes.rows import Rows
from oric_lightning.runtime.errors import InputError

LABEL = "class cx cy w h"
OUTPUT = "class cx cy w h confidence"


def read_labels(source: Path, files: Sequence[str]) -> Rows:
    lines = Lines(files)
    table = np.empty((len(lines.rows), 5))
    for rows, values in lines.numbers(LABEL):
        if not _is_shape(values.shape[1]):
            raise InputError(
                f"{lines.where(rows[0])}: expected `{LABEL}` or a polygon, got {values.shape[1]} numbers."
                + " Labels have no confidence: are these a detector's outputs?" * (values.shape[1] == 6)
            )
        table[rows] = _class_and_corners(values)
    return _rows(source, "YOLO text", lines.where, files, lines.file_index, table)


def read_outputs(source: Path, lines: Lines) -> Rows:
    return from_numbers(
        source, "YOLO text", lines.where, lines.files, lines.file_index, lines.numbers(OUTPUT)
    )


def from_numbers(
    source: Path,
    format: str,
    where: Callable[[int], str],
    files: Sequence[str],
    file_index: np.ndarray,
    groups: Sequence[tuple[np.ndarray, np.ndarray]],
) -> Rows:
    """Outputs from (row indices, matrix) pairs whose rows are a class, a box or polygon, and a confidence."""
    table, score = np.empty((len(file_index), 5)), np.empty(len(file_index))
    for rows, values in groups:
        if values.shape[1] == 7 and _are_track_ids(values[:, 6]):
            values = values[:, :6]
        tracked = _are_track_ids(values[:, -1]) and values[:, -1].max() > 1 >= values[:, 1:-1].max(initial=0)
        if tracked or _is_shape(values.shape[1]):
            raise InputError(
                f"{where(rows[0])}: expected `{OUTPUT}`, and a number is missing. "
                "If it is the confidence, save the predictions again with save_conf=True."
            )
        if not _is_shape(values.shape[1] - 1):
            raise InputError(f"{where(rows[0])}: expected `{OUTPUT}`, got {values.shape[1]} numbers.")
        table[rows], score[rows] = _class_and_corners(values[:, :-1]), values[:, -1]
    return _rows(source, format, where, files, file_index, table, score)


def _is_shape(columns: int) -> bool:
    """Whether so many numbers are a class with a box or a polygon."""
    return columns >= 5 and columns % 2 == 1


def _are_track_ids(column: np.ndarray) -> bool:
    return bool((np.isfinite(column) & (column >= 1) & (column == np.floor(column))).all())


def _class_and_corners(values: np.ndarray) -> np.ndarray:
    points = values[:, 1:].reshape(len(values), -1, 2)
    if points.shape[1] > 2:
        return np.column_stack((values[:, 0], points.min(1), points.max(1)))
    centre, half = points[:, 0], points[:, 1] / 2
    with np.errstate(invalid="ignore"):  # infinite values are refused next, with their line
        return np.column_stack((values[:, 0], centre - half, centre + half))


def _rows(
    source: Path,
    format: str,
    where: Callable[[int], str],
    files: Sequence[str],
    file_index: np.ndarray,
    table: np.ndarray,
    score: np.ndarray | None = None,
) -> Rows:
    xyxy = table[:, 1:]
    # Unclipped predictions reach well past the border, but their centres stay near the image.
    with np.errstate(invalid="ignore"):
        centre, size = (xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]
    far = np.isfinite(size) & ((np.abs(centre - 0.5) > 1.5) | (size > (2 if score is None else 20)))
    if far.any():
        raise InputError(
            f"{where(np.nonzero(far)[0][0])}: the coordinates look like pixels. Expected `{LABEL}` "
            "from 0 to 1: divide them by the image's width and height."
            + " For rows of `class confidence x1 y1 x2 y2`, set the detector's format=pixels."
            * (score is not None)
        )
    box_format = "`cx cy w h`, normalised"
    return Rows(
        source,
        format,
        box_format,
        where,
        image_ids(files),
        file_index,
        table[:, 0],
        xyxy,
        False,
        paths=files,
        score=score,
    )
