"""The three real pairs under ORIC_DATA, as overrides."""

import os
from pathlib import Path

LAYOUTS = {
    "voc07": ("labels", "weak", "strong"),
    "coco": ("instances.json", "weak.json", "strong.json"),
    "photos": ("labels", "weak", "strong"),
}
FOOTAGE = {"people": 160, "street": 320}  # the weak detector's size on each set of clips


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


def footage(name, weak_size):
    """A set of clips with their labels, and both detectors really running."""
    clips, weights = root() / "video" / name, root() / "weights"
    return [
        *("data=footage", f"data.path='{clips}'", f"data.labels='{clips}'"),
        *(
            "weak=yolo",
            f"weak.weights='{weights / 'yolov8n.pt'}'",
            f"weak.imgsz={weak_size}",
            "weak.rect=true",
        ),
        *("strong=yolo_fast", f"strong.weights='{weights / 'yolo26n.pt'}'", "strong.imgsz=640"),
    ]
