"""What a run logs to W&B."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from oric_lightning.estimators.base import History
from oric_lightning.experiment.run import Run
from oric_lightning.experiment.tracking import Chart, Photo, Record
from oric_lightning.metrics.gain import RATIOS, area_under

PERCENTS = (5, 10, 20, 30, 50)
PHOTO_HEIGHT = 480


def record_run(run: Run, folder: Path, images: int = 0) -> Record:
    """`gain/area` is the figure that sweeps maximise: routing alone, over all the folds and ratios."""
    evaluation = run.evaluation
    record = Record("train", epochs=_side_by_side([model.history for model in run.result.models]))
    record.summary = {"map/weak": evaluation.weak, "map/strong": evaluation.strong, "images": len(run.pair)}
    record.summary |= {f"seconds/{step}": seconds for step, seconds in run.seconds.items()}

    gains = {name: evaluation.curves[name].gain for name in ("routing", "random", "oracle")}
    if any(model.refiner.steps for model in run.result.models):
        gains["system"] = evaluation.curves["system"].gain
    if evaluation.strong > evaluation.weak:
        for name, gain in gains.items():
            prefix = "gain" if name == "routing" else f"gain_{name}"
            record.summary[f"{prefix}/area"] = float(area_under(gain))
            record.summary |= {f"{prefix}/at_{percent}": float(gain[percent]) for percent in PERCENTS}
        rows = [
            {"ratio": ratio, "gain": value, "curve": name}
            for name, gain in gains.items()
            for ratio, value in zip(RATIOS.tolist(), gain.tolist(), strict=True)
        ]
        record.charts["gain_curve"] = Chart(rows, "ratio", "gain", "curve")

    if images and run.pair.files:
        order = np.argsort(-run.result.scores, kind="stable")
        offloaded = (images + 1) // 2
        ends = {"offloaded": order[:offloaded], "kept": order[offloaded:][::-1][: images - offloaded]}
        record.photos = {
            f"examples/{name}": [_photo(run, index) for index in end]
            for name, end in ends.items()
            if len(end)
        }
    for kind, name in (("model", "model.ckpt"), ("bundle", "bundle")):
        if (folder / name).exists():
            record.artifacts[kind] = folder / name
    return record


def _side_by_side(histories: Sequence[History]) -> list[dict[str, float]]:
    """One row an epoch. Each fold has its own keys, so none overwrites another."""
    rows: list[dict[str, float]] = [{} for _ in range(max(map(len, histories)))]
    for epoch, row in enumerate(rows):
        reached = {fold: history[epoch] for fold, history in enumerate(histories) if epoch < len(history)}
        for name in next(iter(reached.values())):
            row |= {f"fold_{fold}/{name}": metrics[name] for fold, metrics in reached.items()}
            row[f"mean/{name}"] = fmean(metrics[name] for metrics in reached.values())
    return rows


def _photo(run: Run, index: int) -> Photo:
    """The weak detector's confident boxes beside the strong one's."""
    import cv2

    from oric_lightning.runtime.drawing import draw_boxes
    from oric_lightning.runtime.images import read_image

    pair = run.pair.take(np.array([index]))
    assert pair.files
    image = read_image(pair.files[0])
    image = cv2.resize(image, (round(PHOTO_HEIGHT * image.shape[1] / image.shape[0]), PHOTO_HEIGHT))
    sides = [
        draw_boxes(image, boxes.where(boxes.score >= 0.25).detections(0), pair.labels.classes)
        for boxes in (pair.weak, pair.strong)
    ]
    figures = f"score {run.result.scores[index]:.3f}, reward {run.rewards[index]:.3g}"
    return Photo(np.hstack(sides)[..., ::-1], f"{pair.labels.images[0]} (weak | strong): {figures}")
