"""Decision exits: heads on the weak detector's maps that may offload before it has finished.

Each exit's score is a cautious forecast of the last score, which reads the boxes too, and the cascade's score
is the largest of them all. So one threshold serves every stage, and holds the ratio as for any estimator:
an image leaves at the first stage whose score passes it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.modules import read_maps
from datamodules.observations import Observations
from oric_lightning.estimators.base import History, TrainingFold
from oric_lightning.estimators.boxset import BoxSet, BoxSetEstimator
from oric_lightning.estimators.cnn import CNN, CNNEstimator
from oric_lightning.estimators.network import Inputs, Network, Scorer, Spec
from oric_lightning.estimators.neural import CHUNK, score_images
from oric_lightning.runtime.errors import InputError

_NEVER = -1e4  # the forecast of an exit that knows nothing; it fits FP16


class Exits(Network):
    """`boxes` and `heads` are the arguments of its BoxSet and its CNN. Unless `early`, no exit decides."""

    weights: Tensor
    slope: Tensor
    offset: Tensor

    def __init__(self, spec: Spec, boxes: Mapping[str, Any], heads: Mapping[str, Any], early: bool) -> None:
        super().__init__(spec)
        self.boxes, self.maps = BoxSet(Spec(spec.classes), **boxes), CNN(spec, **heads)
        self.top_boxes, self.early = self.boxes.top_boxes, early
        # Each head's weight in the last score, and the line that turns its logit into its forecast.
        for name in ("weights", "slope", "offset"):
            self.register_buffer(name, torch.zeros(len(spec.maps)))

    def encode(self, boxes: Tensor) -> Tensor:
        return self.boxes.encode(boxes)

    def exit(self, tap: str, maps: Tensor) -> Tensor:
        """One exit's forecast, from its own map alone."""
        index = list(self.spec.maps).index(tap)
        return self.maps.heads[index](maps)[0].flatten() * self.slope[index] + self.offset[index]

    def last(self, box_logits: Tensor, head_logits: Tensor) -> Tensor:
        """The score of the boxes and the map together."""
        return box_logits + ((head_logits - box_logits[:, None]) * self.weights).sum(1)

    def stages(self, box_logits: Tensor, head_logits: Tensor) -> Tensor:
        """(images, taps + 1): the exits' forecasts, then the last score."""
        forecasts = head_logits * self.slope + self.offset
        return torch.cat((forecasts, self.last(box_logits, head_logits)[:, None]), dim=1)

    def forward(self, inputs: Inputs) -> Tensor:
        logits = self.boxes(inputs), self.maps.outputs(inputs)[0]
        return self.stages(*logits).amax(1) if self.early else self.last(*logits)

    @torch.no_grad()
    def logits(self, observations: Observations) -> tuple[Tensor, Tensor]:
        """The box-set network's (images,), and the heads' (images, taps)."""
        boxes = score_images(Scorer(self.boxes, sigmoid=False), Observations.of(observations.weak))
        chunks = torch.arange(len(observations)).split(CHUNK)
        heads = [self.maps.outputs(read_maps(observations, rows))[0] for rows in chunks]
        return torch.from_numpy(boxes).float(), torch.cat(heads)

    def calibrate(self, held_out: Observations, blend: float, certainty: float) -> None:
        """Blend in the head that agrees best with the boxes, and fit every exit's forecast of the result."""
        box_logits, head_logits = self.logits(held_out)
        misfit = _regress(head_logits, box_logits)[2]
        self.weights.zero_()[misfit.argmin()] = blend
        slope, offset, misfit = _regress(head_logits, self.last(box_logits, head_logits))
        self.slope.copy_(slope)
        self.offset.copy_(torch.where(slope > 0, offset - NormalDist().inv_cdf(certainty) * misfit, _NEVER))


def _regress(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each column, the rising line that fits best: its slope, its offset and the spread around it."""
    centred, target = logits - logits.mean(0), target[:, None]
    slope = ((centred * target).mean(0) / centred.square().mean(0).clamp(min=1e-8)).relu()
    residual = target - slope * logits
    return slope, residual.mean(0), residual.std(0)


@dataclass(kw_only=True)
class ExitsEstimator(BoxSetEstimator):
    """Trains the box-set network, then all the heads together, and joins them on the held-out images."""

    heads: CNNEstimator
    blend: float = 0.4
    certainty: float | None = 0.7

    def __post_init__(self) -> None:
        if not 0 <= self.blend <= 1 or not (self.certainty is None or 0.5 <= self.certainty < 1):
            raise InputError(
                "Expected estimator.blend from 0 to 1, and estimator.certainty from 0.5 to below 1 or null; "
                f"got {self.blend} and {self.certainty}."
            )
        self.heads.loss = self.loss  # the logits are blended, so they must mean the same
        self._boxes = self.network

    def fit(self, fold: TrainingFold) -> History:
        self.network = self._boxes
        history = super().fit(replace(fold, observations=Observations.of(fold.observations.weak)))
        head_history = self.heads.fit(fold)
        boxes, heads = self.scorer.network, self.heads.scorer.network
        joined: Callable[..., Network] = Exits
        arguments = {"boxes": self._boxes.keywords, "heads": self.heads.network.keywords}
        self.network = partial(joined, **arguments, early=self.certainty is not None)
        self.scorer = Scorer(self.network(heads.spec), self.scorer.sigmoid).eval()
        self.exits.boxes.load_state_dict(boxes.state_dict())
        self.exits.maps.load_state_dict(heads.state_dict())
        self.exits.calibrate(fold.observations.take(fold.holdout), self.blend, self.certainty or 0.5)
        return history + [{f"heads/{name}": value for name, value in row.items()} for row in head_history]

    @property
    def exits(self) -> Exits:
        assert isinstance(self.scorer.network, Exits)
        return self.scorer.network

    def stage_scores(self, observations: Observations) -> np.ndarray:
        """(images, taps + 1), on the scale of `score`."""
        return self.scorer.squash(self.exits.stages(*self.exits.logits(observations))).double().numpy()
