"""The run's weak detector: found again, shown to be unchanged, and traced if it can be a static graph."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx

from exports.graphs import trace
from oric_lightning.detectors.base import Detector
from oric_lightning.detectors.description import Description
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.detectors.yolo_network import TappedYolo
from oric_lightning.runtime.bundle import OUTPUT, PIXELS, map_name
from oric_lightning.runtime.errors import InputError


def find_detector(weak: Description, weights: str | Path | None, run_dir: Path) -> Detector | None:
    """On the CPU, in float32. None if the run was on saved outputs, or on something that is not rebuilt."""
    if not weak.rebuildable:
        if weights:
            raise InputError("--weights: this run has no weak detector to export. Leave it out.")
        return None
    detector = weak.rebuild("weak", weights, near=[run_dir], device="cpu")
    if isinstance(detector, YoloDetector):
        detector.precision = "float32"
    return detector


def why_not_a_graph(detector: Detector | None) -> str | None:
    if detector is None:
        return "the run was on saved outputs, or its weak detector's arguments are not plain values"
    if not isinstance(detector, YoloDetector):
        return f"a {type(detector).__name__} cannot be a static TensorRT 8.2 graph"
    return "with weak.rect=true the input has no fixed shape" if detector.rect else None


def weak_graph(detector: YoloDetector, taps: Sequence[str]) -> onnx.ModelProto:
    network, size = TappedYolo(detector.model, taps), detector.imgsz
    return trace("weak", network, network, {PIXELS: (1, 3, size, size)}, [OUTPUT, *map(map_name, taps)])
