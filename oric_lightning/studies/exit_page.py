"""The exit study as text, a table, Pareto plots and one page."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oric_lightning.experiment.report.bootstrap import Interval
from oric_lightning.experiment.report.html import write_page
from oric_lightning.experiment.report.page import describe
from oric_lightning.experiment.report.plots import (
    COLOURS,
    GREY,
    INK,
    Line,
    add_legend,
    as_svg,
    axis_label,
    band_line,
    gain_plot,
    new_axes,
)
from oric_lightning.experiment.tables import aligned, shown, write_rows
from oric_lightning.studies.exit_comparison import BOXES, CASCADE, Comparison
from oric_lightning.studies.folders import EXITS_PAGE, EXITS_TABLE, pareto_file
from oric_lightning.studies.rows import Row, flattened

PARTS = {"routing": ("gain", "Routing alone"), "system": ("system_gain", "Whole system")}  # column, title
LEGEND_ROWS = 16


def as_text(rows: Sequence[Row]) -> str:
    def text(name: str, cell: Any) -> str:
        if isinstance(cell, Interval):
            return f"{cell.value:z.1f} +-{cell.margin:.1f}"
        return shown(cell, {"ratio": 2, "left_early": 2, "gflops": 3, "ms": 2}.get(name, 1))

    return "\n".join(aligned(rows[0], [[text(*item) for item in row.items()] for row in rows]))


def as_table(study: Comparison) -> list[Row]:
    return flattened(study.rows, "_margin")


def write_study(study: Comparison, config: Mapping[str, Any], folder: Path) -> None:
    """`config` is shown as the study's settings."""
    write_rows(folder / EXITS_TABLE, as_table(study))
    by_ratio: dict[float, list[Row]] = {}
    for row in study.rows:
        by_ratio.setdefault(row["ratio"], []).append(row)
    plots = {}
    for ratio, rows in by_ratio.items():
        for part, (column, title) in PARTS.items():
            axes = pareto_plot(rows, study.column(column), f"{title}, offloading {100 * ratio:g}%")
            axes.set_ylabel(axis_label(study.bands.unit))
            plots[ratio, part] = as_svg(axes)
            if part == "routing":
                axes.figure.savefig(folder / pareto_file(ratio), dpi=200)  # type: ignore[union-attr]
    curves = {part: as_svg(_curves(study, part)) for part in PARTS}
    page = describe(study.run, config, study.bands)
    write_page(
        folder / EXITS_PAGE,
        "exits.html.jinja",
        **page,
        study=study,
        by_ratio=by_ratio,
        plots=plots,
        curves=curves,
    )


def pareto_front(rows: Sequence[Row], column: str) -> list[Row]:
    """From the fastest: the rows that gain more than every faster one."""
    front: list[Row] = []
    for row in sorted(rows, key=lambda row: (row["ms"], -row[column].value)):
        if not front or row[column].value > front[-1][column].value:
            front.append(row)
    return front


def pareto_plot(rows: Sequence[Row], column: str, title: str) -> Axes:
    axes = new_axes("Device time (ms a frame)", "", title)
    front = [(row["ms"], row[column].value) for row in pareto_front(rows, column)]
    axes.step(*zip(*front, strict=True), where="post", color="0.7", zorder=1)
    for index, row in enumerate(rows):
        lap, place = divmod(index, len(COLOURS))
        (value, margin), colour = row[column], COLOURS[place]
        axes.vlines(row["ms"], value - margin, value + margin, color=colour, linewidth=1, alpha=0.6)
        axes.plot(row["ms"], value, "osD^"[lap % 4], color=colour, label=row["decision"])
    _add_legend_beside(axes, columns=math.ceil(len(rows) / LEGEND_ROWS))
    return axes


def _add_legend_beside(axes: Axes, columns: int) -> None:
    """The figure grows to hold it, because a point can be anywhere inside the axes."""
    add_legend(axes, "upper left", bbox_to_anchor=(1, 1), ncols=columns, handletextpad=0.1)
    figure, legend = axes.figure, axes.get_legend()
    assert isinstance(figure, Figure) and legend
    share = figure.bbox.width / (figure.bbox.width + legend.get_window_extent().width)
    left, bottom, width, height = axes.get_position().bounds
    figure.set_figwidth(figure.get_figwidth() / share)
    axes.set_position((left * share, bottom, width * share, height))


def _curves(study: Comparison, part: str) -> Axes:
    bands = study.bands
    lines = [band_line(bands, f"{part} {name}", name) for name in (BOXES, CASCADE)]
    lines += [Line(f"{tap} alone", bands[f"{part} {tap}"].values) for tap in study.exits]
    lines.append(band_line(bands, "random" if part == "routing" else "system_random", "random", GREY, "--"))
    if part == "routing":
        oracle = study.run.evaluation.curves["oracle"]
        values = oracle.gain if bands.in_gain else 100 * oracle.mean_ap
        lines.append(Line("oracle (a bound)", values, colour=INK, style=":"))
    return gain_plot(lines, PARTS[part][1], bands.unit, bands.ends)
