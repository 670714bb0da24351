"""Where to decide: the gain and the cost of each tap alone, of the boxes, and of the cascade."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.modules import read_maps
from datamodules.observations import Observations
from oric_lightning.boxes.pair import Pair
from oric_lightning.estimators.cnn import CNN, MapHead
from oric_lightning.estimators.exits import Exits, ExitsEstimator
from oric_lightning.estimators.neural import CHUNK
from oric_lightning.estimators.refining.refiner import Refining
from oric_lightning.experiment.cascade import CascadeRanking, Early, deciding_stage
from oric_lightning.experiment.crossval import CrossValidation, Protocol, cross_validate
from oric_lightning.experiment.evaluation import RANDOM_DRAWS
from oric_lightning.experiment.model import Method
from oric_lightning.experiment.report.plots import COLOURS, add_legend, new_axes
from oric_lightning.experiment.tables import aligned, shown, write_rows
from oric_lightning.metrics import Metric, Ranking
from oric_lightning.metrics.gain import gain, offload_top
from oric_lightning.runtime.errors import InputError

Row = dict[str, Any]


class Costs(NamedTuple):
    """Each cost is (GFLOPs, milliseconds) for one frame."""

    # For the detector cut at some taps: from the image to each of them, and then to its boxes.
    reached: dict[tuple[str, ...], np.ndarray]
    heads: dict[str, np.ndarray]
    boxes: np.ndarray  # the box-set network
    tensor_bytes: dict[str, int]  # what sending the tensors at each tap would take


@dataclass(frozen=True, eq=False)
class Trained:
    """Out-of-fold scores for every way of deciding, and one fold's networks to time."""

    result: CrossValidation  # the cascade's
    boxes: np.ndarray
    taps: dict[str, np.ndarray]
    exits: Exits
    heads: dict[str, MapHead]
    shapes: dict[str, tuple[int, ...]]

    @property
    def cascade(self) -> tuple[str, ...]:
        return tuple(self.exits.spec.maps)


def train_exits(
    pair: Pair, method: Method, protocol: Protocol, maps: Mapping[str, np.ndarray], cascade: Sequence[str]
) -> Trained:
    """The cascade on its own taps, and the same heads on the other maps. Both are in the detector's order."""
    estimator = method.estimator
    if not isinstance(estimator, ExitsEstimator) or estimator.certainty is None:
        raise InputError("This study needs estimator=exits, with a certainty.")
    result = cross_validate(pair, method, protocol, {tap: maps[tap] for tap in cascade}, final=False)
    exits: list[Exits] = [model.estimator.exits for model in result.models]  # type: ignore[attr-defined]
    networks: list[list[CNN]] = [[network.maps for network in exits]]
    if others := {tap: values for tap, values in maps.items() if tap not in cascade}:
        alone = replace(method, estimator=estimator.heads, refining=Refining(rescore=False, merge=False))
        models = cross_validate(pair, alone, protocol, others, final=False).models
        networks.append([model.estimator.scorer.network for model in models])  # type: ignore[attr-defined]

    boxes, taps = np.empty(len(pair)), {tap: np.empty(len(pair)) for tap in maps}
    observations = Observations.of(pair.weak, maps)
    for fold, network in enumerate(exits):
        test = np.flatnonzero(result.folds == fold)
        boxes[test] = network.logits(observations.take(test))[0]
        for rows in torch.from_numpy(test).split(CHUNK):
            inputs = read_maps(observations, rows)
            for cnn in (group[fold] for group in networks):
                for tap, logits in zip(cnn.spec.maps, cnn.outputs(inputs)[0].detach().T, strict=True):
                    taps[tap][rows.numpy()] = logits
    heads: dict[str, Any] = {
        tap: head for cnn, *_ in networks for tap, head in zip(cnn.spec.maps, cnn.heads, strict=True)
    }
    shapes = {tap: values.shape[1:] for tap, values in maps.items()}
    return Trained(result, boxes, taps, exits[0], {tap: heads[tap] for tap in maps}, shapes)


def compare(pair: Pair, metric: Metric, trained: Trained, costs: Costs, ratios: Sequence[float]) -> list[Row]:
    """A row for each way and ratio. A frame that leaves at an exit pays for nothing after it."""
    result, id_rank = trained.result, pair.labels.id_rank
    assert result.early and pair.files
    ranking = Ranking(pair.labels, pair.weak, pair.strong, metric)
    extremes = ranking.extremes()
    file_bytes = np.array([file.stat().st_size for file in pair.files])

    heads = np.cumsum([costs.heads[tap] for tap in trained.cascade], axis=0)
    decision = costs.boxes + heads[-1]  # the last graph runs every head again
    never = np.full(len(pair), -np.inf)
    # For each way: its stages' scores, and the cost of a frame that is decided at each.
    ways = {
        tap: (np.column_stack((scores, never)), costs.reached[tap,] + costs.heads[tap])
        for tap, scores in trained.taps.items()
    }
    ways["boxes"] = trained.boxes[:, None], costs.reached[()] + costs.boxes
    ways["boxes and map"] = result.early.scores[:, -1:], costs.reached[()] + decision
    ways["cascade"] = (
        result.early.scores,
        costs.reached[trained.cascade] + np.vstack((heads, heads[-1] + decision)),
    )

    # What the whole system owes to rescoring and merging alone: with nothing offloaded, and routed at random.
    refined = Ranking(pair.labels, result.local, result.offloaded, metric)
    draws = np.random.default_rng(0).random((RANDOM_DRAWS, len(pair)))[:, id_rank]
    at_random = [refined.mean_ap(offload_top(draw, result.folds, id_rank, [0, *ratios])) for draw in draws]
    at_zero, *random_gains = gain(np.mean(at_random, axis=0), *extremes)

    rows = []
    for name, (scores, stage_costs) in ways.items():
        masks = offload_top(scores.max(axis=1), result.folds, id_rank, ratios)
        early = Early(scores, result.early.boxes)
        system = CascadeRanking(pair.labels, result.local, result.offloaded, metric, early, result.folds)
        gains = [gain(boxes.mean_ap(masks), *extremes) for boxes in (ranking, system)]
        for ratio, mask, routing, whole, random in zip(ratios, masks, *gains, random_gains, strict=True):
            stage = deciding_stage(scores, result.folds, mask)
            gflops, ms = stage_costs[stage].mean(axis=0)
            rows.append(
                {
                    "decision": name,
                    "ratio": ratio,
                    "gain": routing,
                    "system_gain": whole,
                    "system_at_0": at_zero,
                    "system_random": random,
                    "left_early": np.mean(stage < scores.shape[1] - 1),
                    "gflops": gflops,
                    "ms": ms,
                    "image_kb": np.mean(file_bytes * mask) / 1e3,
                    "tensor_kb": mask.mean() * costs.tensor_bytes[name] / 1e3
                    if name in costs.heads
                    else None,
                }
            )
    return sorted(rows, key=lambda row: row["ratio"])


def as_text(rows: Sequence[Row]) -> str:
    digits = {"ratio": 2, "left_early": 2, "gflops": 3, "ms": 2}
    cells = [[shown(cell, digits.get(name, 1)) for name, cell in row.items()] for row in rows]
    return "\n".join(aligned(rows[0], cells))


def write_study(rows: Sequence[Row], folder: Path) -> dict[str, Path]:
    """exits.csv, and a Pareto plot for each ratio. Returns the plots by name."""
    folder.mkdir(parents=True, exist_ok=True)
    write_rows(folder / "exits.csv", rows)
    plots = {}
    for ratio in dict.fromkeys(row["ratio"] for row in rows):
        plots[f"pareto_{ratio}"] = path = folder / f"pareto-{ratio}.png"
        _plot([row for row in rows if row["ratio"] == ratio], path)
    return plots


def pareto_front(rows: Sequence[Row]) -> list[Row]:
    """From the fastest: the rows that gain more than every faster one."""
    front: list[Row] = []
    for row in sorted(rows, key=lambda row: (row["ms"], -row["gain"])):
        if not front or row["gain"] > front[-1]["gain"]:
            front.append(row)
    return front


def _plot(rows: Sequence[Row], path: Path) -> None:
    axes = new_axes("Device time (ms a frame)", "Routing gain", f"Offloading {rows[0]['ratio']:.0%}")
    front = pareto_front(rows)
    axes.step(
        [row["ms"] for row in front], [row["gain"] for row in front], where="post", color="0.7", zorder=1
    )
    for index, row in enumerate(rows):
        lap, colour = divmod(index, len(COLOURS))
        axes.plot(row["ms"], row["gain"], "osD^"[lap % 4], color=COLOURS[colour], label=row["decision"])
    add_legend(axes, ncols=2)
    axes.figure.savefig(path, dpi=200)  # type: ignore[union-attr]
