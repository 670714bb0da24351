"""Our own table of outputs: `image,class_id,x1,y1,x2,y2,score`, normalised."""

from __future__ import annotations

import json
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from oric_lightning.boxes.rows import Rows
from oric_lightning.boxes.table import Boxes
from oric_lightning.runtime.errors import InputError

FORMAT_VERSION = 1
CORNERS = ("x1", "y1", "x2", "y2")
COLUMNS = ("image", "class_id", *CORNERS, "score")
_METADATA_KEY = b"oric"


class _Metadata(msgspec.Struct):
    version: int = FORMAT_VERSION
    classes: list[str] | None = None


def write_parquet(boxes: Boxes, path: str | Path) -> None:
    """Write a row per box. The class names and the format version go in the file's metadata."""
    images = pa.array(boxes.images, pa.string()).take(boxes.image_index)
    columns = [images, boxes.class_id, *np.ascontiguousarray(boxes.xyxy.T), boxes.score]
    metadata = {_METADATA_KEY: json.dumps({"version": FORMAT_VERSION, "classes": boxes.classes})}
    pq.write_table(
        pa.table(columns, names=COLUMNS, metadata=metadata), path, use_dictionary=list(COLUMNS[:2])
    )


def read_outputs(file: Path) -> Rows:
    try:
        table = pq.ParquetFile(file).read()
        if missing := [name for name in COLUMNS if name not in table.column_names]:
            raise InputError(f"{file} has no column {missing[0]!r}; expected {','.join(COLUMNS)}.")
        images = table["image"].cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
        class_id, *corners, score = (table[name].cast(pa.float64()).to_numpy() for name in COLUMNS[1:])
        ours = msgspec.json.decode((table.schema.metadata or {}).get(_METADATA_KEY, b"{}"), type=_Metadata)
        ids = images.dictionary.to_pylist()
    except (pa.ArrowException, OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{file}: expected a Parquet table of {','.join(COLUMNS)} ({cause}).") from None
    if ours.version > FORMAT_VERSION:
        raise InputError(f"{file} has format version {ours.version}; upgrade oric-lightning to read it.")
    rows = Rows(
        file,
        "Parquet",
        "`x1 y1 x2 y2`, normalised",
        lambda row: f"{file}, row {row + 1}",
        ids,
        images.indices.to_numpy(),
        class_id,
        np.column_stack(corners),
        in_pixels=False,
        names=ours.classes,
        score=score,
    )
    rows.refuse(
        rows.xyxy[:, :2] + rows.xyxy[:, 2:] > 4,
        f"the coordinates look like pixels; expected {rows.box_format}",
    )
    return rows
