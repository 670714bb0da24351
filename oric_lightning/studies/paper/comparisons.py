"""The estimators against one another, by routing alone: Figs. 7 and 9 to 11."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from oric_lightning.experiment.evaluation import Curve
from oric_lightning.experiment.report.bootstrap import Bands
from oric_lightning.experiment.report.html import number
from oric_lightning.experiment.report.plots import COLOURS, GREY, INK, Line, band_line, gain_plot
from oric_lightning.metrics.gain import RATIOS
from oric_lightning.studies.paper.oracles import ORI_ORACLE, ORIC_ORACLE, RATIO
from oric_lightning.studies.paper.section import Finding, Section, bar_plot, leads, verdict
from oric_lightning.studies.rows import Row

MORIC, ORIC, MORI, ORI = "MORIC", "ORIC", "MORI", "ORI"
ADAPTIVE_FEEDING, DCSB, RANDOM = "Adaptive Feeding", "DCSB", "Random"
PAPERS_METHODS = (MORIC, ORIC, MORI, ORI, ADAPTIVE_FEEDING, DCSB)
# The paper calls the input's effect limited, and gives no figure. This share of the detectors' gap is ours.
_LIMITED = 0.05


def inputs(bands: Bands, taps: Sequence[str]) -> Section:
    name, title = "fig07-inputs", "Fig. 7: Which input?"
    claim = "A hidden layer does about as well as the output"
    if not taps:
        text = (
            "Skipped: this needs the maps of a live weak detector. Set weak=yolo weak.weights=FILE "
            "data.images=FOLDER, and list the taps in study.inputs."
        )
        return Section(name, title, text, findings=[Finding(claim, "not tested", "no maps to read")])
    lines = [Line("output", bands[MORIC].values), *(Line(tap, bands[tap].values) for tap in taps)]
    differences, margins = np.transpose([(bands[tap] - bands[MORIC]).at(RATIO) for tap in taps])
    beyond = abs(differences) > _LIMITED * abs(bands.ends[1] - bands.ends[0])
    outcome = "unclear" if beyond.any() else "held"
    if (beyond & (abs(differences) > margins)).any():
        outcome = "did not hold"
    low, high = number(differences.min(), signed=True), number(differences.max(), signed=True)
    evidence = f"their lead in {bands.unit} at {RATIO}: from {low} to {high}"
    return Section(
        name,
        title,
        "The default MLP on the weak detector's output, and the default CNN on each of its maps.",
        [_row(bands, MORIC) | {"method": "output"}, *(_row(bands, tap) for tap in taps)],
        {"": gain_plot([*lines, _random(bands)], "", bands.unit, bands.ends)},
        [Finding(claim, outcome, evidence)],
    )


def ranks_against_rewards(bands: Bands) -> Section:
    lines = [band_line(bands, MORIC, "MORIC, weighted"), band_line(bands, ORIC, "ORIC, unweighted")]
    values = bands[MORIC].values
    peak = RATIOS[np.argmax(values)]
    lead = bands[MORIC].over_end(peak)
    return Section(
        "fig09-moric",
        "Fig. 9: MORIC against ORIC",
        "The same MLP, trained on the reward's rank with the weighted loss, and on the reward itself.",
        [_row(bands, name) for name in (MORIC, ORIC, RANDOM)],
        {"": gain_plot([*lines, _random(bands)], "", bands.unit, bands.ends)},
        [
            _beats(bands, MORIC, RANDOM),
            _beats(bands, MORIC, ORIC),
            Finding(
                "MORIC's estimator never beats the strong detector",
                verdict(lead.value <= lead.margin),
                f"its highest {bands.unit} is {number(values.max())}, at {peak}",
            ),
        ],
    )


def all_methods(bands: Bands, curves: Mapping[str, Curve], methods: Sequence[str]) -> Section:
    others = [name for name in methods if name not in PAPERS_METHODS]
    bound = Line("ORIC oracle (a bound)", bands[ORIC_ORACLE].values, colour=INK, style=":")
    plots = {
        suffix: gain_plot(
            [*(Line(name, bands[name].values) for name in names), *extra], "", bands.unit, bands.ends
        )
        for suffix, names, extra in (
            ("", PAPERS_METHODS, [_random(bands)]),
            ("-beyond", (MORIC, *others), [_random(bands), bound]),
        )
    }
    # A classifier's score counts the settings that offload an image, so each whole number is one's own ratio.
    own = {}
    for name in (ADAPTIVE_FEEDING, DCSB):
        scores = curves[name].scores[0]
        own[name] = [float(np.mean(scores >= votes)) for votes in range(1, max(1, int(scores.max())) + 1)]
        heights = [bands[name].at(ratio).value for ratio in own[name]]
        plots[""].plot(own[name], heights, "o", ms=5, color=COLOURS[PAPERS_METHODS.index(name)])
    ratio = round(own[DCSB][0], 2)
    return Section(
        "fig10-methods",
        "Fig. 10: All the methods",
        "The paper's methods, then the others. Dots mark the ratios that Adaptive Feeding's class weights "
        f"and DCSB's rule give by themselves: DCSB's is {ratio:.0%}. At others, image ids break its ties.",
        [_row(bands, name) for name in (*methods, RANDOM, ORIC_ORACLE, ORI_ORACLE)],
        plots,
        [
            *(_beats(bands, MORIC, name) for name in (ORI, MORI, ADAPTIVE_FEEDING)),
            leads(
                "MORIC beats DCSB at DCSB's own ratio",
                (bands[MORIC] - bands[DCSB]).at(ratio),
                f"{bands.unit} at {ratio}",
            ),
            *(_beats(bands, ADAPTIVE_FEEDING, name) for name in (ORI, MORI)),
        ],
    )


def low_ratios(bands: Bands) -> Section:
    names, ratios = [MORIC, ORIC, MORI, ORI, RANDOM], (0.1, 0.2)
    figures = {
        f"{ratio:.0%} offloaded": np.array([bands[name].at(ratio) for name in names]) for ratio in ratios
    }
    values, margins = ({label: pairs[:, part] for label, pairs in figures.items()} for part in (0, 1))
    return Section(
        "fig11-rewards",
        "Fig. 11: The four targets at low ratios",
        "The paper draws this for four pairs of detectors and data. Run the study on each pair to compare.",
        [_row(bands, name, ratios) for name in names],
        {"": bar_plot(names, values, "Gain" if bands.in_gain else "mAP (%)", margins)},
        [_beats(bands, MORIC, ORIC, RATIO), _beats(bands, ORIC, ORI, RATIO)],
    )


def _row(bands: Bands, name: str, ratios: Sequence[float] = (0.1, 0.2, 0.5)) -> Row:
    band = bands[name]
    return {"method": name} | {f"{bands.unit} at {at}": band.at(at) for at in ratios} | {"area": band.area}


def _beats(bands: Bands, first: str, second: str, ratio: float | None = None) -> Finding:
    """At one ratio, or by the area under the curves."""
    claim, lead = f"{first} beats {second}", bands[first] - bands[second]
    if ratio is None:
        return leads(claim, lead.area, "area")
    return leads(f"{claim} at {ratio}", lead.at(ratio), bands.unit)


def _random(bands: Bands) -> Line:
    return Line(RANDOM, bands[RANDOM].values, colour=GREY, style="--")
