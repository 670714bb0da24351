"""Cross-validate every method on the same folds, and write the tables, the plots and the page."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from oric_lightning.boxes.pair import Pair
from oric_lightning.estimators.refining.refiner import Refining
from oric_lightning.experiment.crossval import Protocol
from oric_lightning.experiment.evaluation import Curve
from oric_lightning.experiment.model import Method
from oric_lightning.experiment.report.bootstrap import Bands, bootstrap
from oric_lightning.experiment.report.html import write_page
from oric_lightning.experiment.report.page import describe
from oric_lightning.experiment.report.plots import as_svg
from oric_lightning.experiment.run import Run, run_experiment
from oric_lightning.experiment.tables import write_rows
from oric_lightning.metrics.gain import RATIOS
from oric_lightning.runtime.errors import InputError
from oric_lightning.studies.folders import PAPER_PAGE
from oric_lightning.studies.paper import comparisons
from oric_lightning.studies.paper.comparisons import MORIC, RANDOM
from oric_lightning.studies.paper.oracles import Oracles
from oric_lightning.studies.paper.section import Section
from oric_lightning.studies.rows import Row, flattened


@dataclass(frozen=True, eq=False)
class Study:
    run: Run  # MORIC's, whose folds and rewards all the sections share
    curves: dict[str, Curve]
    bands: Bands
    sections: list[Section]

    @property
    def findings(self) -> list[Row]:
        return [
            {"source": section.title.partition(":")[0], **finding._asdict()}
            for section in self.sections
            for finding in section.findings
        ]


def study_paper(
    pair: Pair,
    methods: Mapping[str, Method],
    on_maps: Method,
    maps: Mapping[str, np.ndarray],
    protocol: Protocol,
    contexts: Sequence[int],
    draws: int,
    progress: Callable[[str], object] = lambda name: None,
) -> Study:
    """`methods` read the output, and include `PAPERS_METHODS`. `on_maps` is trained on each map in turn."""
    if pair.teacher:
        raise InputError(
            "The paper's findings are about true labels. Set data.labels, with every image labelled."
        )

    def route(name: str, method: Method, maps: Mapping[str, np.ndarray] | None = None) -> Run:
        progress(name)
        unrefined = replace(method, refining=Refining(rescore=False, merge=False))
        return run_experiment(pair, unrefined, protocol, maps, final=False)

    run = route(MORIC, methods[MORIC])
    curves = {
        name: (run if name == MORIC else route(name, method)).evaluation.curves["routing"]
        for name, method in methods.items()
    }
    curves |= {tap: route(tap, on_maps, {tap: maps[tap]}).evaluation.curves["routing"] for tap in maps}
    oracles = Oracles(run)
    curves |= {RANDOM: run.evaluation.curves["random"], **oracles.curves}
    # All of them route the same boxes, so one ranking resamples them in one pass.
    curves = {name: curve._replace(ranking=oracles.ranking) for name, curve in curves.items()}
    progress("intervals, contexts and errors")
    bands = bootstrap(run, curves)
    sections = [
        oracles.context_size(bands, contexts, draws),
        oracles.reward_signs(),
        oracles.errors(),
        comparisons.inputs(bands, list(maps)),
        oracles.distributions(),
        comparisons.ranks_against_rewards(bands),
        comparisons.all_methods(bands, curves, list(methods)),
        comparisons.low_ratios(bands),
    ]
    return Study(run, curves, bands, sections)


def write_study(study: Study, config: Mapping[str, Any], folder: Path) -> None:
    """A CSV table and SVG plots for each section, findings.csv, curves.csv and study.html."""
    plots: dict[str, list[bytes]] = {}
    for section in study.sections:
        if section.rows:
            _write_csv(folder / f"{section.name}.csv", section.rows)
        plots[section.name] = [as_svg(axes) for axes in section.plots.values()]
        for suffix, svg in zip(section.plots, plots[section.name], strict=True):
            (folder / f"{section.name}{suffix}.svg").write_bytes(svg)
    _write_csv(folder / "findings.csv", study.findings)
    points = [
        {"method": name, "ratio": ratio, "mAP": 100 * mean_ap, "gain": gain}
        for name, curve in study.curves.items()
        for ratio, mean_ap, gain in zip(RATIOS, curve.mean_ap, curve.gain, strict=True)
    ]
    _write_csv(folder / "curves.csv", points)
    page = describe(study.run, config, study.bands)
    write_page(folder / PAPER_PAGE, "study.html.jinja", **page, study=study, plots=plots)


def _write_csv(path: Path, rows: Sequence[Row]) -> None:
    write_rows(path, flattened(rows, " margin"))
