"""The ORIC authors' outputs: a `.npy` array per image, with YOLO's columns."""

from __future__ import annotations

import numpy as np

from oric_lightning.boxes.formats import yolo
from oric_lightning.boxes.formats.source import Source
from oric_lightning.boxes.rows import Rows
from oric_lightning.runtime.errors import InputError


def read_outputs(source: Source) -> Rows:
    files = source.files
    arrays = [_load(file) for file in files]
    file_index = np.repeat(np.arange(len(files)), [len(array) for array in arrays])

    def where(row: int) -> str:
        return f"{files[file_index[row]]}, row {row - np.searchsorted(file_index, file_index[row]) + 1}"

    groups = [(np.arange(len(file_index)), np.concatenate(arrays))] if len(file_index) else []
    return yolo.from_numbers(source, "NumPy arrays", where, file_index, groups, scored=True)


def _load(file: str) -> np.ndarray:
    try:
        array = np.atleast_2d(np.load(file, allow_pickle=False)).astype(np.float64)
    except Exception as error:  # the header is parsed as Python, so a damaged one raises many types
        cause = " ".join(str(error).split())
        raise InputError(f"{file}: expected an array of numbers saved by numpy.save ({cause}).") from None
    if array.size and array.shape[1:] != (6,):
        raise InputError(f"{file}: expected rows of `{yolo.OUTPUT}`, got an array of shape {array.shape}.")
    return array.reshape(-1, 6)
