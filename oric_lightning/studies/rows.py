"""A study's rows, whose cells may be intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oric_lightning.experiment.report.bootstrap import Interval

Row = dict[str, Any]  # a value is text, a count, a float or an Interval


def flattened(rows: Sequence[Row], suffix: str) -> list[Row]:
    """An interval's margin gets a column of its own, named with `suffix`. An undefined figure is None."""

    def cells(name: str, value: Any) -> Row:
        if isinstance(value, Interval):
            return cells(name, value.value) | cells(name + suffix, value.margin)
        if isinstance(value, float):
            return {name: float(f"{value:.6g}") if math.isfinite(value) else None}
        return {name: value}

    return [{key: cell for item in row.items() for key, cell in cells(*item).items()} for row in rows]
