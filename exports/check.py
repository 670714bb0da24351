"""A written bundle against the checkpoint, on the run's real samples, through the device's own code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from oric_lightning.boxes.classes import map_classes
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.base import Detector
from oric_lightning.estimators.refining.refiner import Refining
from oric_lightning.experiment.checkpoint import Checkpoint
from oric_lightning.experiment.samples import Samples
from oric_lightning.runtime.bundle import SCORE, Bundle
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.device import Device
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.estimator import Estimator
from oric_lightning.runtime.weak import Observation

# A score's error is measured against the spread of the calibration scores.
TOLERANCES = {"float32": 0.002, "float16": 0.1}
BOX_TOLERANCE = 1e-3
# NMS and merging compare with thresholds, so a last digit can add or drop a box in a rare sample.
RARE = 1 / 8


class Expected(NamedTuple):
    """What the offline evaluation gives."""

    scores: np.ndarray
    local: Boxes
    offloaded: Boxes


def offline(checkpoint: Checkpoint, weak: Boxes, strong: Boxes, maps: Mapping[str, np.ndarray]) -> Expected:
    refiner = checkpoint.refiner
    outputs = Refining(top_boxes=refiner.top_boxes).prepare(Pair(weak, weak, strong))
    return Expected(checkpoint.score(weak, maps), refiner.local(outputs), refiner.offloaded(outputs))


def same_boxes(got: Detections, expected: Detections) -> bool:
    """In any order, since confidences can tie."""
    ours, theirs = np.column_stack(got), np.column_stack(expected)
    close = np.abs(ours[:, None] - theirs).max(2) <= BOX_TOLERANCE
    return len(ours) == len(theirs) and bool(close.any(0).all() and close.any(1).all())


def check_bundle(folder: Path, checkpoint: Checkpoint, samples: Samples, detector: Detector | None) -> str:
    """Raises InputError if they disagree, and otherwise says what was compared."""
    weak, maps = _inputs(checkpoint, samples, detector)
    strong = Boxes.from_detections(weak.images, weak.classes, [*_split(samples.strong), Detections.empty()])
    expected = offline(checkpoint, weak, strong, maps)
    spread = max(checkpoint.calibration.scores.std(), 0.05 * np.abs(expected.scores).max(), 1e-6)
    errors = {}
    for precision, tolerance in TOLERANCES.items():
        device = Device(Bundle(folder, precision, "cpu"))
        observations = [
            Observation(found, device.weak.observe(Detections.empty(), _row(maps, index)).maps)
            for index, found in enumerate(_split(weak))
        ]
        scores = np.array([device.estimator.score(observation) for observation in observations])
        _require(np.abs(scores - expected.scores) <= tolerance * spread, f"{precision} scores")
        if precision == "float32":
            _check_boxes(device.estimator, weak, strong, expected)
        else:
            exact = _in_real_half(device, observations)
            _require(
                np.abs(exact - expected.scores) <= tolerance * spread, "scores in 16-bit arithmetic", RARE
            )
        if device.weak.stages:
            decisions = [device.decide(image) for image in samples.images]
            scores = np.array([decision.score for decision in decisions] + [scores[-1]])
            agree = np.abs(scores - expected.scores) <= tolerance * spread
            _require(agree, f"{precision} scores from raw images", RARE if precision == "float32" else 0.5)
            if precision == "float32":
                found = [decision.weak for decision in decisions]
                _require(list(map(same_boxes, found, _split(weak))), "weak boxes", RARE)  # type: ignore[arg-type]
        errors[precision] = np.abs(scores - expected.scores).max()
    return (
        f"Checked against the checkpoint on {len(samples.weak.images)} samples, from their "
        f"{'pixels' if device.weak.stages else 'boxes'}, and on a frame with no boxes. "
        f"The largest score error is {errors['float32']:.1e}, and {errors['float16']:.1e} in float16."
    )


def _inputs(
    checkpoint: Checkpoint, samples: Samples, detector: Detector | None
) -> tuple[Boxes, dict[str, np.ndarray]]:
    """Each sample's weak boxes and maps as training would have them, and then a frame with no boxes."""
    taps, found = checkpoint.scorer.network.spec.maps, _split(samples.weak)
    if detector is None:
        if taps:
            raise InputError(
                "The estimator reads a tap, so the export has to run the weak detector. "
                "Train with a Detector class as weak._target_."
            )
        maps = {}
    else:
        own, maps = detector.detect(samples.images, list(taps))
        class_map = checkpoint.config.get("data", {}).get("class_map")
        to_labels = map_classes(detector.classes, checkpoint.classes, class_map)
        found = [boxes._replace(class_id=to_labels[boxes.class_id]) for boxes in own]
        found = [boxes.take(boxes.class_id >= 0) for boxes in found]
        maps = {tap: np.concatenate((v, v[:1])).astype(np.float16) for tap, v in maps.items()}
    names = [str(index) for index in range(len(found) + 1)]
    return Boxes.from_detections(names, checkpoint.classes, [*found, Detections.empty()]), maps


def _check_boxes(estimator: Estimator, weak: Boxes, strong: Boxes, expected: Expected) -> None:
    local = map(estimator.local, _split(weak))
    offloaded = map(estimator.offloaded, _split(weak), _split(strong))
    _require(list(map(same_boxes, local, _split(expected.local))), "local boxes")
    _require(list(map(same_boxes, offloaded, _split(expected.offloaded))), "offloaded boxes", RARE)


def _in_real_half(device: Device, observations: Sequence[Observation]) -> np.ndarray:
    """ONNX Runtime computes a float16 graph in float32 on a CPU, which would hide an overflow."""
    files = device.bundle.manifest["graphs"]["decision"]["files"]
    name = files.get("float16", files["float32"])["name"]
    graph = ReferenceEvaluator(onnx.load(device.bundle.folder / name))
    with np.errstate(all="ignore"):
        outputs = [graph.run([SCORE], device.estimator.inputs(observation)) for observation in observations]
    return np.array(outputs).ravel()


def _require(agree: Sequence[bool] | np.ndarray, what: str, allowed: float = 0.0) -> None:
    wrong = len(agree) - np.count_nonzero(agree)
    if wrong > allowed * len(agree):
        raise InputError(
            f"The exported {what} differ from the checkpoint's on {wrong} of {len(agree)} samples, so no "
            "bundle was written. A network of your own must not branch on its input's values, and its "
            "values must fit float16."
        )


def _split(boxes: Boxes) -> list[Detections]:
    return [boxes.detections(index) for index in range(len(boxes.images))]


def _row(maps: Mapping[str, np.ndarray], index: int) -> dict[str, np.ndarray]:
    return {tap: values[index] for tap, values in maps.items()}
