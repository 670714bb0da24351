"""The run's weak detector: found again, shown to be unchanged, and traced if it can be a static graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from exports.graphs import trace
from oric_lightning.detectors.base import Detector
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.detectors.yolo_network import TappedYolo
from oric_lightning.experiment.samples import restore_detector
from oric_lightning.runtime.bundle import OUTPUT, PIXELS, map_name
from oric_lightning.runtime.errors import InputError

# Another library version, or a processor that settles precision=auto otherwise, is the same detector.
_INCIDENTAL = ("ultralytics", "torchvision", "transformers", "precision")


def find_detector(config: Mapping[str, Any], weights: Path | None) -> Detector | None:
    """On the CPU, in float32. None if the run was on saved outputs, or on something that is not rebuilt."""
    if "weak_fingerprint" not in config:
        if weights:
            raise InputError("--weights: this run has no weak detector to export. Leave it out.")
        return None
    detector = restore_detector(_relocated(config["weak"], Path(config["working_dir"]), weights))
    if detector is None:
        raise InputError(
            f"The run's weak detector, {config['weak'].get('_target_')}, is not a Detector class that can be "
            "imported. Put it on PYTHONPATH."
        )
    advice = "Give the file that the run was trained with as --weights FILE, or train again."
    try:
        fingerprint = detector.fingerprint()
    except InputError as error:
        raise InputError(f"The weak detector's weights were not found. {advice} ({error})") from error
    if _essence(fingerprint) != _essence(config["weak_fingerprint"]):
        raise InputError(
            f"The weak detector's weights ({getattr(detector, 'weights', 'or settings')}) have changed since "
            f"training, so the estimator no longer fits them. {advice}"
        )
    return replace(detector, precision="float32") if isinstance(detector, YoloDetector) else detector


def _relocated(settings: Mapping[str, Any], working_dir: Path, weights: Path | None) -> dict[str, Any]:
    moved = {
        key: _relocated(value, working_dir, weights) if isinstance(value, Mapping) else value
        for key, value in settings.items()
    }
    if "device" in moved:
        moved["device"] = "cpu"
    if "weights" in moved:
        then = working_dir / Path(str(moved["weights"])).expanduser()
        moved["weights"] = str(weights or then) if weights or then.exists() else moved["weights"]
    return moved


def _essence(fingerprint: object) -> object:
    if isinstance(fingerprint, Mapping):
        return {key: _essence(value) for key, value in fingerprint.items() if key not in _INCIDENTAL}
    return list(map(_essence, fingerprint)) if isinstance(fingerprint, list) else fingerprint


def why_not_a_graph(detector: Detector | None) -> str | None:
    if detector is None:
        return "the run was on saved outputs, or its weak detector is not named by a Detector class"
    if not isinstance(detector, YoloDetector):
        return f"a {type(detector).__name__} cannot be a static TensorRT 8.2 graph"
    return "with weak.rect=true the input has no fixed shape" if detector.rect else None


def weak_graph(detector: YoloDetector, taps: Sequence[str]) -> onnx.ModelProto:
    network, size = TappedYolo(detector.model, taps), detector.imgsz
    return trace("weak", network, network, {PIXELS: (1, 3, size, size)}, [OUTPUT, *map(map_name, taps)])
