"""Where to decide: training each tap alone, the boxes, and the cascade."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.modules import CHUNK, read_maps
from datamodules.observations import Observations
from oric_lightning.boxes.pair import Pair
from oric_lightning.estimators.cnn import CNN, MapHead
from oric_lightning.estimators.exits import Exits, ExitsEstimator, on_each_map
from oric_lightning.estimators.network import Scorer
from oric_lightning.estimators.neural import NeuralEstimator, score_images
from oric_lightning.estimators.refining.refiner import Refining
from oric_lightning.experiment.crossval import Protocol, cross_validate
from oric_lightning.experiment.model import Method
from oric_lightning.experiment.run import Run, run_experiment
from oric_lightning.runtime.errors import InputError


class Costs(NamedTuple):
    """Each cost is (GFLOPs, milliseconds) for one frame."""

    # For the detector cut at some taps: from the image to each of them, and then to its boxes.
    reached: dict[tuple[str, ...], np.ndarray]
    heads: dict[str, np.ndarray]
    boxes: np.ndarray  # the box-set network
    tensor_bytes: dict[str, int]  # what sending the tensors at each tap would take
    image_bytes: np.ndarray  # and sending each image's file


@dataclass(frozen=True, eq=False)
class Trained:
    """Out-of-fold scores for every way of deciding, and one fold's networks to time."""

    run: Run  # the cascade's
    boxes: np.ndarray
    taps: dict[str, np.ndarray]
    exits: Exits
    heads: dict[str, MapHead]
    shapes: dict[str, tuple[int, ...]]

    @property
    def cascade(self) -> tuple[str, ...]:
        return tuple(self.exits.spec.maps)


def train_exits(
    pair: Pair, method: Method, protocol: Protocol, maps: Mapping[str, np.ndarray], cascade: Sequence[str]
) -> Trained:
    """The cascade on its own taps, and the same heads on the other maps. Both are in the detector's order."""
    estimator = method.estimator
    if not isinstance(estimator, ExitsEstimator) or estimator.certainty is None:
        raise InputError("This study needs estimator=exits, with a certainty.")
    run = run_experiment(pair, method, protocol, {tap: maps[tap] for tap in cascade}, final=False)
    result = run.result
    exits: list[Exits] = [model.estimator.module.network for model in result.models]  # type: ignore[attr-defined]
    networks: list[list[CNN]] = [[network.maps for network in exits]]
    if others := {tap: values for tap, values in maps.items() if tap not in cascade}:
        module = estimator.module.with_network(on_each_map(estimator.heads.make_network))
        alone = replace(
            method, estimator=NeuralEstimator(module), refining=Refining(rescore=False, merge=False)
        )
        models = cross_validate(pair, alone, protocol, others, final=False).models
        networks.append([model.estimator.module.network for model in models])  # type: ignore[attr-defined]

    boxes, taps = np.empty(len(pair)), {tap: np.empty(len(pair)) for tap in maps}
    observations = Observations.of(pair.weak, maps)
    for fold, network in enumerate(exits):
        test = np.flatnonzero(result.folds == fold)
        boxes[test] = score_images(
            Scorer(network.boxes, sigmoid=False), Observations.of(pair.weak.take(test))
        )
        for rows in torch.from_numpy(test).split(CHUNK):
            inputs = read_maps(observations, rows)
            for cnn in (group[fold] for group in networks):
                for tap, logits in zip(cnn.spec.maps, cnn.outputs(inputs)[0].detach().T, strict=True):
                    taps[tap][rows.numpy()] = logits
    heads: dict[str, Any] = {
        tap: head for cnn, *_ in networks for tap, head in zip(cnn.spec.maps, cnn.heads, strict=True)
    }
    shapes = {tap: values.shape[1:] for tap, values in maps.items()}
    return Trained(run, boxes, taps, exits[0], {tap: heads[tap] for tap in maps}, shapes)
