"""One analysis: its table, its plot and what it says about the paper's findings."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from oric_lightning.experiment.report.bootstrap import Interval
from oric_lightning.experiment.report.html import number
from oric_lightning.experiment.report.plots import add_legend, new_axes
from oric_lightning.studies.rows import Row


class Finding(NamedTuple):
    claim: str
    verdict: str  # held, did not hold, unclear or not tested
    evidence: str


@dataclass(frozen=True)
class Section:
    name: str  # of its files
    title: str
    text: str
    rows: list[Row] = field(default_factory=list)
    plots: dict[str, Axes] = field(default_factory=dict)  # by what each adds to the name
    findings: list[Finding] = field(default_factory=list)


def verdict(holds: bool | np.bool_) -> str:
    return "held" if holds else "did not hold"


def leads(claim: str, lead: Interval, measure: str) -> Finding:
    """A claim that a difference is positive."""
    outcome = verdict(lead.value > 0) if abs(lead.value) > lead.margin else "unclear"
    return Finding(claim, outcome, f"{measure}: {number(lead.value, signed=True)} ±{number(lead.margin)}")


def bar_plot(
    groups: list[str], series: dict[str, Any], label: str, margins: dict[str, Any] | None = None
) -> Axes:
    """A group of horizontal bars for each name, with a bar for each series."""
    axes = new_axes(label, "")
    axes.set_position((0.32, 0.135, 0.65, 0.74))
    height = 0.8 / len(series)
    for index, (name, values) in enumerate(series.items()):
        places = np.arange(len(groups)) + (index + 0.5) * height - 0.4
        axes.barh(places, values, height, xerr=margins and margins[name], label=name, error_kw={"lw": 0.8})
    axes.set_yticks(range(len(groups)), groups, size=9)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    add_legend(axes, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return axes
