"""The table that ends a run."""

from __future__ import annotations

import math

from oric_lightning.experiment.run import Run

PERCENTS = (0, 10, 20, 50)


def summarise(run: Run) -> str:
    evaluation = run.evaluation
    rows = {"routing alone": "routing", "  random": "random", "  oracle": "oracle"}
    if any(model.refiner.steps for model in run.result.models):
        rows |= {"whole system": "system", "  random routing": "system_random"}
    lines = [
        f"{run.method.metric} on {len(run.pair):,} images: "
        f"weak {evaluation.weak:.4f}, strong {evaluation.strong:.4f}",
        "",
        f"{'gain when offloading':22}" + "".join(f"{percent:>6}%" for percent in PERCENTS),
    ]
    for title, name in rows.items():
        gains = evaluation.curves[name].gain[list(PERCENTS)]
        lines.append(
            f"{title:22}" + "".join(f"{g:z7.1f}" if math.isfinite(g) else f"{'-':>7}" for g in gains)
        )
    return "\n".join([*lines, "", *run.notes]).rstrip()
