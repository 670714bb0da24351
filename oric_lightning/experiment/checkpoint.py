"""model.ckpt: the final model as tensors and plain values, so that loading it runs no pickled code."""

from __future__ import annotations

import pickle
import pkgutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning
import torch

from datamodules.observations import Observations
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.description import Description
from oric_lightning.estimators.network import Network, Scorer, Spec
from oric_lightning.estimators.neural import NeuralEstimator, score_images
from oric_lightning.estimators.refining.fitting import Rescorer
from oric_lightning.estimators.refining.networks import Judge
from oric_lightning.estimators.refining.refiner import Refiner
from oric_lightning.experiment.model import Calibration, Model
from oric_lightning.experiment.released import migrated
from oric_lightning.runtime.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Checkpoint:
    scorer: Scorer
    refiner: Refiner
    calibration: Calibration
    classes: tuple[str, ...]
    config: dict[str, Any]  # the run's settings, as a record: nothing is built from them
    detectors: dict[str, Description]  # "weak" and "strong"
    class_map: dict[str, str | None] | None
    cut: dict[str, Any] | None  # of a partitioned model; see `describe_cut`

    def score(self, weak: Boxes, maps: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """One score for each image of the table. A higher score means offload."""
        if weak.classes != self.classes:
            raise InputError(
                f"Expected boxes with the checkpoint's classes, {self.classes}; got {weak.classes}."
            )
        if missing := set(self.scorer.network.spec.maps) - set(maps or {}):
            raise InputError(
                f"This estimator also reads the maps of these taps: {', '.join(sorted(missing))}."
            )
        return score_images(self.scorer, Observations.of(weak, maps))


def save_checkpoint(
    model: Model, pair: Pair, config: Mapping[str, Any], path: Path, cut: Mapping[str, Any] | None = None
) -> None:
    estimator, refiner = model.estimator, model.refiner
    assert isinstance(estimator, NeuralEstimator)
    network = estimator.scorer.network
    content = {
        "format_version": FORMAT_VERSION,
        "pytorch-lightning_version": pytorch_lightning.__version__,
        "state_dict": estimator.scorer.state_dict(prefix="scorer."),
        "network": f"{type(network).__module__}:{type(network).__qualname__}",
        "arguments": dict(estimator.network.keywords),
        "spec": asdict(network.spec),
        "sigmoid": estimator.scorer.sigmoid,
        "classes": pair.labels.classes,
        "detectors": {role: pair.detectors.get(role, Description()).to_json() for role in ("weak", "strong")},
        "class_map": pair.class_map and dict(pair.class_map),
        "cut": cut,
        "calibration": {name: np.asarray(v).tolist() for name, v in model.calibration._asdict().items()},
        "refiner": {
            "top_boxes": refiner.top_boxes,
            "rescorer": refiner.rescorer and _stored(refiner.rescorer),
            "merger": refiner.merger and _stored(refiner.merger),
            "strong_knots": refiner.strong_knots,
            "rules": refiner.rules,
        },
        "config": dict(config),
    }
    torch.save(content, path)


def load_checkpoint(path: str | Path) -> Checkpoint:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        version = content["format_version"]
    except OSError as error:
        raise InputError(f"{path}: cannot read the checkpoint ({error.strerror}).") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError) as error:
        raise InputError(f"{path}: expected a model.ckpt written by `oric train`.") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade oric-lightning to read it.")
    if "detectors" not in content:
        content |= migrated(content["config"])

    network = _network_class(content["network"], path)(Spec(**content["spec"]), **content["arguments"])
    scorer = Scorer(network, content["sigmoid"]).eval()
    scorer.load_state_dict({key.removeprefix("scorer."): v for key, v in content["state_dict"].items()})
    refiner, held_out = content["refiner"], content["calibration"]
    steps = {step: refiner[step] and _restored(refiner[step]) for step in ("rescorer", "merger")}
    return Checkpoint(
        scorer,
        Refiner(**(refiner | steps)),
        Calibration(tuple(held_out["images"]), np.array(held_out["scores"]), np.array(held_out["rewards"])),
        tuple(content["classes"]),
        content["config"],
        {role: Description.from_json(values) for role, values in content["detectors"].items()},
        content["class_map"],
        content["cut"],
    )


def _network_class(name: str, path: str | Path) -> type[Network]:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{path} holds a {name}, which cannot be imported. Put it on PYTHONPATH.") from error
    # The name comes from a file: calling whatever it names would run that file's choice of code.
    if not (isinstance(found, type) and issubclass(found, Network)):
        raise InputError(f"{path} names {name} as its network, which is not a Network.")
    return found


def _stored(step: Rescorer) -> dict[str, Any]:
    return {"state_dict": step.judge.state_dict(), "knots": step.knots}


def _restored(stored: Mapping[str, Any]) -> Rescorer:
    width, features = stored["state_dict"]["shift.0.weight"].shape
    judge = Judge(features, width)
    judge.load_state_dict(stored["state_dict"])
    return Rescorer(judge.eval(), stored["knots"])
