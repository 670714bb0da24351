"""Each way of deciding, with its gain and its cost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oric_lightning.experiment.cascade import deciding_stage
from oric_lightning.experiment.evaluation import Curve
from oric_lightning.experiment.report.bootstrap import Bands, Interval, bootstrap
from oric_lightning.experiment.run import Run
from oric_lightning.metrics import Ranking
from oric_lightning.metrics.gain import RATIOS, gain, offload_top
from oric_lightning.studies.exits import Costs, Trained
from oric_lightning.studies.rows import Row

BOXES, JOINT, CASCADE = "boxes", "boxes and map", "cascade"
# Each gain's column, and its name where mAP stands in for it.
MAP_COLUMNS = {
    "gain": "map",
    "system_gain": "system_map",
    "system_at_0": "system_map_at_0",
    "system_random": "system_map_random",
}


class Way(NamedTuple):
    scores: np.ndarray  # (images, stages)
    costs: np.ndarray  # (stages, 2): of a frame that is decided at each
    system: Ranking  # the boxes that the whole system returns


@dataclass(frozen=True, eq=False)
class Comparison:
    run: Run  # the cascade's
    exits: tuple[str, ...]  # its taps
    bands: Bands  # `routing WAY`, `system WAY`, `random` and `system_random`
    rows: list[Row]  # for each ratio and way

    def column(self, name: str) -> str:
        """The column that has an interval, of a gain or else of the mAP in its place."""
        return name if self.bands.in_gain else _in_place_of(name, self.run)

    def over_boxes(self, part: str, row: Row) -> Interval:
        """A row's lead over deciding from the boxes, by `routing` or for the `system`."""
        return (self.bands[f"{part} {row['decision']}"] - self.bands[f"{part} {BOXES}"]).at(row["ratio"])


def compare(trained: Trained, costs: Costs, ratios: Sequence[float]) -> Comparison:
    """A frame that leaves at an exit pays for nothing after it."""
    run, ways = trained.run, _ways(trained, costs)
    folds, id_rank, evaluation = run.result.folds, run.pair.labels.id_rank, run.evaluation

    def mean_ap(ranking: Ranking, draws: np.ndarray, at: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.mean([ranking.mean_ap(offload_top(draw, folds, id_rank, at)) for draw in draws], axis=0)

    curves = {name: evaluation.curves[name] for name in ("random", "system_random")}
    for name, way in ways.items():
        scores = way.scores.max(axis=1)[None]
        for part, ranking in (("routing", curves["random"].ranking), ("system", way.system)):
            values = mean_ap(ranking, scores, RATIOS)
            curves[f"{part} {name}"] = Curve(
                ranking, scores, values, gain(values, evaluation.weak, evaluation.strong)
            )
    bands = bootstrap(run, curves)

    def figure(column: str, curve: str, ratio: float) -> Row:
        """Measured at the ratio itself, which may lie between those of a curve."""
        value = mean_ap(curves[curve].ranking, curves[curve].scores, [ratio])
        gained, margin = gain(value, evaluation.weak, evaluation.strong).item(), bands[curve].at(ratio).margin
        if bands.in_gain:
            return {column: Interval(gained, margin)}
        return {column: gained, _in_place_of(column, run): Interval(100 * value.item(), margin)}

    def rows(ratio: float) -> Iterator[Row]:
        # What the whole system owes to rescoring and merging alone.
        unrouted = figure("system_at_0", "system_random", 0) | figure("system_random", "system_random", ratio)
        for name, way in ways.items():
            (sent,) = offload_top(way.scores.max(axis=1), folds, id_rank, [ratio])
            stage = deciding_stage(way.scores, folds, sent)
            gflops, ms = way.costs[stage].mean(axis=0)
            yield {
                "decision": name,
                "ratio": ratio,
                **figure("gain", f"routing {name}", ratio),
                **figure("system_gain", f"system {name}", ratio),
                **unrouted,
                "left_early": np.mean(stage < way.scores.shape[1] - 1),
                "gflops": gflops,
                "ms": ms,
                "image_kb": np.mean(costs.image_bytes * sent) / 1e3,
                "tensor_kb": sent.mean() * costs.tensor_bytes[name] / 1e3 if name in costs.heads else None,
            }

    return Comparison(
        run, trained.cascade, bands, [row for ratio in sorted({*ratios}) for row in rows(ratio)]
    )


def _in_place_of(column: str, run: Run) -> str:
    return MAP_COLUMNS[column].replace("map", run.evaluation.yardstick.key)


def _ways(trained: Trained, costs: Costs) -> dict[str, Way]:
    run, result = trained.run, trained.run.result
    assert result.early
    # An image that leaves at a tap has no weak boxes to merge with the reply.
    unmerged = run.evaluation.yardstick.rank(result.local, result.early.boxes)
    never = np.full(len(run.pair), -np.inf)
    ways = {
        tap: Way(np.column_stack((scores, never)), costs.reached[tap,] + costs.heads[tap], unmerged)
        for tap, scores in trained.taps.items()
    }
    heads = np.cumsum([costs.heads[tap] for tap in trained.cascade], axis=0)
    decision = costs.boxes + heads[-1]  # the last graph runs every head again
    stages = costs.reached[trained.cascade] + np.vstack((heads, heads[-1] + decision))
    merged, cascade = (run.evaluation.curves[name].ranking for name in ("system_random", "system"))
    return ways | {
        BOXES: Way(trained.boxes[:, None], costs.reached[()] + costs.boxes, merged),
        JOINT: Way(result.early.scores[:, -1:], costs.reached[()] + decision, merged),
        CASCADE: Way(result.early.scores, stages, cascade),
    }
