"""Decision exits: heads on the weak detector's maps that may offload before it has finished.

Each exit's score is a cautious forecast of the last score, which reads the boxes too, and the cascade's score
is the largest of them all. So one threshold serves every stage, and holds the ratio as for any estimator:
an image leaves at the first stage whose score passes it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules.observations import Observations
from oric_lightning.estimators.base import TrainingFold
from oric_lightning.estimators.boxset import BoxSet
from oric_lightning.estimators.cnn import CNN
from oric_lightning.estimators.fitting import Fitting
from oric_lightning.estimators.network import Inputs, Network, NetworkLike, RewardLoss, Spec, as_partial
from oric_lightning.estimators.neural import NeuralEstimator
from oric_lightning.estimators.regressor import RewardRegressor
from oric_lightning.estimators.schedule import Schedule
from oric_lightning.runtime.errors import InputError

_NEVER = -1e4  # the forecast of an exit that knows nothing; it fits FP16


class Exits(Network):
    """A head on each tapped map, and a network on the boxes for the images that no head sends.

    Args:
        boxes: The network that reads the boxes.
        heads: `CNN`, or any `Network` that reads one map: each tap gets its own.
        early: Whether the exits decide. If not, the boxes and a map decide together, after the detector.
        blend: The map's share in the last score.
        certainty: How likely the last score must be to agree, for an exit to offload.
    """

    default_schedule = Schedule(epochs=10, learning_rate=0.005)
    loss_weights: ClassVar[Mapping[str, float]] = {**BoxSet.loss_weights, **CNN.loss_weights}
    weights: Tensor
    slope: Tensor
    offset: Tensor

    def __init__(
        self,
        spec: Spec,
        boxes: NetworkLike = BoxSet,
        heads: NetworkLike = CNN,
        early: bool = True,
        blend: float = 0.4,
        certainty: float = 0.7,
    ) -> None:
        super().__init__(spec)
        _check_shares(blend, certainty)
        self.boxes = as_partial(boxes, BoxSet)(Spec(spec.classes))
        self.maps: Any = on_each_map(as_partial(heads, CNN))(spec)
        self.top_boxes, self.early, self.blend, self.certainty = self.boxes.top_boxes, early, blend, certainty
        # Each head's weight in the last score, and the line that turns its logit into its forecast.
        for name in ("weights", "slope", "offset"):
            self.register_buffer(name, torch.zeros(len(spec.maps)))

    def encode(self, boxes: Tensor) -> Tensor:
        return self.boxes.encode(boxes)

    def adapt(self, batches: Iterable[Inputs], class_counts: Tensor) -> None:
        for part in self._learning():
            part.adapt(batches, class_counts)

    def targets(self, fold: TrainingFold) -> dict[str, Tensor]:
        return {name: column for part in self._learning() for name, column in part.targets(fold).items()}

    def losses(self, batch: Inputs, reward_loss: RewardLoss) -> dict[str, Tensor]:
        """The parts learn apart, and `calibrate` joins them."""
        return _summed(part.losses(batch, reward_loss) for part in self._learning())

    def calibrate(self, batches: Iterable[Inputs]) -> None:
        """Blend in the head that agrees best with the boxes, and fit every exit's forecast of the result."""
        box_logits, head_logits = (
            torch.cat(part).float() for part in zip(*map(self.logits, batches), strict=True)
        )
        misfit = _regress(head_logits, box_logits)[2]
        self.weights.zero_()[misfit.argmin()] = self.blend
        slope, offset, misfit = _regress(head_logits, self._last(box_logits, head_logits))
        caution = NormalDist().inv_cdf(self.certainty) * misfit
        self.slope.copy_(slope)
        self.offset.copy_(torch.where(slope > 0, offset - caution, _NEVER))

    def logits(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The box network's (images,), and the heads' (images, taps)."""
        return self.boxes(inputs), self.maps.outputs(inputs)[0]

    def exit(self, tap: str, maps: Tensor) -> Tensor:
        """One exit's forecast, from its own map alone."""
        index = list(self.spec.maps).index(tap)
        return self.maps.heads[index](maps)[0].flatten() * self.slope[index] + self.offset[index]

    def stages(self, inputs: Inputs) -> Tensor | None:
        if not self.early:
            return None
        box_logits, head_logits = self.logits(inputs)
        forecasts = head_logits * self.slope + self.offset
        return torch.cat((forecasts, self._last(box_logits, head_logits)[:, None]), dim=1)

    def forward(self, inputs: Inputs) -> Tensor:
        stages = self.stages(inputs)
        return self._last(*self.logits(inputs)) if stages is None else stages.amax(1)

    def train(self, mode: bool = True) -> Exits:
        """A part that was trained before stays as it is, batch statistics included."""
        super().train(False)
        self.training = mode
        for part in self._learning():
            part.train(mode)
        return self

    def _last(self, box_logits: Tensor, head_logits: Tensor) -> Tensor:
        """The score of the boxes and the map together."""
        return box_logits + ((head_logits - box_logits[:, None]) * self.weights).sum(1)

    def _learning(self) -> list[Network]:
        return [part for part in (self.boxes, self.maps) if any(p.requires_grad for p in part.parameters())]


def on_each_map(head: partial[Any]) -> partial[Any]:
    """A network with one such head on each map, as `CNN` is."""
    return head if issubclass(head.func, CNN) else partial(OwnHeads, head=head)  # type: ignore[arg-type]


class OwnHeads(Network):
    """A user's network on each map, with the `heads` and `outputs` of `CNN`."""

    def __init__(self, spec: Spec, head: NetworkLike) -> None:
        super().__init__(spec)
        self.networks = [as_partial(head)(Spec(spec.classes, {tap: spec.maps[tap]})) for tap in spec.maps]
        if not self.networks or self.networks[0].top_boxes:
            raise InputError("An exit head reads one map and no boxes, which do not exist yet at its tap.")
        self.heads = nn.ModuleList(map(_OnMap, self.networks))

    def adapt(self, batches: Iterable[Inputs], class_counts: Tensor) -> None:
        for network in self.networks:
            network.adapt(batches, class_counts)

    def targets(self, fold: TrainingFold) -> dict[str, Tensor]:
        return self.networks[0].targets(fold)

    def losses(self, batch: Inputs, reward_loss: RewardLoss) -> dict[str, Tensor]:
        return _summed(network.losses(batch, reward_loss) for network in self.networks)

    def outputs(self, inputs: Inputs) -> tuple[Tensor]:
        return (torch.stack([network(inputs) for network in self.networks], dim=1),)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.outputs(inputs)[0].mean(1)


class _OnMap(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, maps: Tensor) -> tuple[Tensor]:
        return (self.network(dict.fromkeys(self.network.spec.maps, maps))[:, None],)


def _summed(parts: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    total: dict[str, Tensor] = {}
    for part in parts:
        total |= {name: total.get(name, 0) + value for name, value in part.items()}
    return total


def _regress(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each column, the rising line that fits best: its slope, its offset and the spread around it."""
    centred, target = logits - logits.mean(0), target[:, None]
    slope = ((centred * target).mean(0) / centred.square().mean(0).clamp(min=1e-8)).relu()
    residual = target - slope * logits
    return slope, residual.mean(0), residual.std(0)


def _check_shares(blend: float, certainty: float) -> None:
    if not (0 <= blend <= 1 and 0.5 <= certainty < 1):
        raise InputError(
            "Expected estimator.blend from 0 to 1, and estimator.certainty from 0.5 to below 1 or null; "
            f"got {blend} and {certainty}."
        )


class ExitsEstimator(NeuralEstimator):
    """Trains `Exits` in two fits, since the boxes need more epochs than the heads, whose epochs cost more.

    `boxes` and `heads` each bring a network, a schedule and the weights of their losses. With no `certainty`,
    no exit decides.
    """

    def __init__(
        self,
        boxes: RewardRegressor | None = None,
        heads: RewardRegressor | None = None,
        blend: float = 0.4,
        certainty: float | None = 0.7,
    ) -> None:
        _check_shares(blend, 0.5 if certainty is None else certainty)
        self.boxes, self.heads = boxes or RewardRegressor(BoxSet), heads or RewardRegressor(CNN)
        self.certainty = certainty
        exits = partial(
            Exits,
            boxes=self.boxes.make_network,
            heads=self.heads.make_network,
            early=certainty is not None,
            blend=blend,
            certainty=certainty or 0.5,
        )
        # The logits are blended, so one loss must give both their meaning.
        super().__init__(self.heads.with_network(exits, self.boxes.loss))

    def fit_with(self, fold: TrainingFold, fitting: Fitting, **trained: Network) -> None:
        boxes = NeuralEstimator(self.boxes)
        boxes.fit_with(
            replace(fold, observations=Observations.of(fold.observations.weak)), fitting.part("boxes")
        )
        super().fit_with(fold, fitting, boxes=self.boxes.network)
