"""The classes of a set of labels, and the regions in which boxes are ignored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oric_lightning.boxes.classes import map_classes, numbered
from oric_lightning.boxes.rows import EVERY_CLASS, Rows, some
from oric_lightning.boxes.table import Kind
from oric_lightning.boxes.tabulate import MAX_CLASSES


def with_classes(rows: Rows, given: Sequence[str] | None) -> Rows:
    """The rows with `names` as their final classes, and each region as a crowd of the classes it hides."""
    if rows.names is None:
        limit = MAX_CLASSES if given is None else len(given)
        problem = f"expected a class number from 0 to {limit - 1}, as {limit} are named; see data.classes"
        too_many = f"the class number is past the limit of {limit:,} classes"
        rows.refuse(rows.class_id >= limit, too_many if given is None else problem)
        return replace(rows, names=given or numbered(rows.class_id.max() + 1))
    classes = given or [name for name in rows.names if name not in rows.regions]
    own = map_classes(rows.names, classes)
    # A region that `given` lists is a class after all.
    regions = {at: rows.regions[name] for at, name in enumerate(rows.names) if name in rows.regions}
    regions = {at: hidden for at, hidden in regions.items() if rows.names[at] not in classes}
    in_region = np.isin(rows.class_id, list(regions))
    rows.refuse(
        (own[rows.class_id] < 0) & ~in_region, f"its class is not in data.classes ({some(classes, 20)})"
    )
    if not regions:
        return replace(rows, names=classes, class_id=own[rows.class_id])
    objects = np.flatnonzero(~in_region)
    taken, class_id = [objects], [own[rows.class_id[objects]]]
    for at, hidden in regions.items():
        targets = np.unique(class_id[0]) if hidden is EVERY_CLASS else map_classes(hidden, classes)
        found, targets = np.flatnonzero(rows.class_id == at), targets[targets >= 0]
        taken.append(np.repeat(found, len(targets)))
        class_id.append(np.tile(targets, len(found)))
    order = np.concatenate(taken)
    kind = np.zeros(len(rows), np.uint8) if rows.kind is None else rows.kind
    return replace(
        rows,
        where=lambda row: rows.where(int(order[row])),
        image_index=rows.image_index[order],
        class_id=np.concatenate(class_id),
        xyxy=rows.xyxy[order],
        kind=np.where(in_region, Kind.CROWD, kind)[order],
        names=classes,
        regions={},
    )
