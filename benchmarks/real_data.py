"""The three real pairs under ORIC_DATA, as overrides."""

import os
from pathlib import Path

LAYOUTS = {
    "voc07": ("labels", "weak", "strong"),
    "coco": ("instances.json", "weak.json", "strong.json"),
    "photos": ("labels", "weak", "strong"),
}


def root():
    return Path(os.environ["ORIC_DATA"]).resolve()


def paths(name):
    """The labels, and the weak and strong outputs."""
    return [root() / name / part for part in LAYOUTS[name]]


def saved(name):
    labels, weak, strong = paths(name)
    return [
        *("data=files", f"data.labels='{labels}'"),
        *("weak=saved", f"weak.path='{weak}'"),
        *("strong=saved", f"strong.path='{strong}'"),
    ]


def live_photos():
    """`photos` with its weak detector really running."""
    weights = root() / "weights" / "yolov8n.pt"
    weak = ["weak=yolo", f"weak.weights='{weights}'", "weak.imgsz=320"]
    return [override for override in saved("photos") if not override.startswith("weak")] + weak
