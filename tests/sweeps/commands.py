"""Running `oric train` in this process, and reading what it left."""

import csv
import json

from oric_lightning.cli.main import main
from tests.boxes.writers import parquet_outputs, yolo_labels

MLP = ["estimator=mlp", "estimator.schedule.epochs=2"]
ROUTING = ["refine.rescore=false", "refine.merge=false"]
RATE = "estimator.schedule.learning_rate"


def saved_overrides(pair, folder, cache_dir):
    yolo_labels(pair.labels, folder)
    outputs = [
        f"{role}={value}" if key is None else f"{role}.{key}={value}"
        for role in ("weak", "strong")
        for key, value in ((None, "saved"), ("path", parquet_outputs(getattr(pair, role), folder / role)))
    ]
    small = ["protocol.folds=3", "protocol.workers=1", f"cache_dir={cache_dir}"]
    return ["data=files", f"data.labels={folder / 'labels'}", *outputs, *small]


def train(folder, *arguments):
    main(["train", *arguments, f"run_dir='{folder}'"])
    return folder


def figures(folder):
    return json.loads((folder / "metrics.json").read_text())


def least_figures(area, origin):
    """As little of a metrics.json as a sweep reads."""
    return json.dumps({"area": {"routing": area}, "steps": {"folds": []}, "origin": origin._asdict()})


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def settings(folder):
    return [trial["settings"] for trial in json.loads((folder / "trials.json").read_text())["trials"]]
