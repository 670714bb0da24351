"""What every network here has in common. They are plain modules; `regressor.py` trains them."""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules.training_fold import TrainingFold
from oric_lightning.estimators.schedule import Schedule
from oric_lightning.runtime.errors import InputError

Inputs = Mapping[str, Tensor]
RewardLoss = Callable[[Tensor], Tensor]  # from one output an image to the batch's loss on the reward


@dataclass(frozen=True)
class Spec:
    """What the data decides about a network."""

    classes: int
    maps: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # tap -> channels, height, width


class Network(nn.Module):
    """Subclass this, take the `Spec` first and plain values after it, and write `forward`.

    `forward` gets each tapped map under its tap's name, (images, channels, height, width). If `top_boxes`
    is set it also gets "boxes", packed as (images, top_boxes, 6), and "features", which `encode` made of
    them. It returns one number an image. Every other method is optional.
    """

    top_boxes = 0
    default_schedule: ClassVar[Schedule] = Schedule()
    loss_weights: ClassVar[Mapping[str, float]] = {}  # the default weight of each extra term of `losses`

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    def encode(self, boxes: Tensor) -> Tensor:
        """Inputs that need no parameters. Training computes them once; the exported graph holds them."""
        return boxes

    def adapt(self, batches: Iterable[Inputs], class_counts: Tensor) -> None:
        """Fill buffers, such as scaling, from the training images alone, before the first step."""

    def targets(self, fold: TrainingFold) -> dict[str, Tensor]:
        """More columns for the training batches, with a row for each of the fold's images."""
        return {}

    def losses(self, batch: Inputs, reward_loss: RewardLoss) -> dict[str, Tensor]:
        """The terms of the training loss, by name."""
        return {"reward": reward_loss(self(batch))}

    def calibrate(self, batches: Iterable[Inputs]) -> None:
        """Fill buffers from the held-out images, before trained weights are validated or saved."""

    def stages(self, inputs: Inputs) -> Tensor | None:
        """(images, exits + 1) if it has exits: each exit's output, then the last."""
        return None


# A class, a partial of one, or what `as_stored` made of either.
NetworkLike = type[Network] | partial[Any] | Mapping[str, Any]


def as_partial(network: NetworkLike, default: type[Network] = Network) -> partial[Network]:
    """A mapping holds the arguments, and under "network" the class's name unless that is the `default`."""
    if isinstance(network, Mapping):
        arguments = dict(network)
        return partial(_named(arguments.pop("network")) if "network" in arguments else default, **arguments)
    made = network if isinstance(network, partial) else partial(network)
    if made.args or not (isinstance(made.func, type) and issubclass(made.func, Network)):
        raise InputError(
            f"Expected a Network class such as BoxSet, or a partial of one with keywords; got {network!r}. "
            "It is built later, since its widths come from the data."
        )
    return partial(made.func, **made.keywords)


def as_stored(network: NetworkLike) -> dict[str, Any]:
    """The class's name and its arguments, as the plain values that a checkpoint may hold."""
    made = as_partial(network)
    stored = {"network": f"{made.func.__module__}:{made.func.__qualname__}", **made.keywords}

    def nested(value: Any) -> dict[str, Any]:
        if not isinstance(value, type | partial):
            raise InputError(
                f"{stored['network']}: a checkpoint holds a network's arguments, so they must be numbers, "
                f"text, lists, dictionaries or Network classes; got {value!r}."
            )
        return as_stored(value)

    return json.loads(json.dumps(stored, default=nested))


def _named(name: str) -> type[Network]:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The network {name} cannot be imported. Put it on PYTHONPATH.") from error
    # The name comes from a file: calling whatever it names would run that file's choice of code.
    if not (isinstance(found, type) and issubclass(found, Network)):
        raise InputError(f"The checkpoint names {name} as its network, which is not a Network.")
    return found


class Scorer(nn.Module):
    """A network from its raw inputs to the score: what is stored and exported."""

    def __init__(self, network: Network, sigmoid: bool) -> None:
        super().__init__()
        self.network, self.sigmoid = network, sigmoid

    def forward(self, inputs: Inputs) -> Tensor:
        """`inputs` holds "boxes" and the maps that the network reads."""
        return self.squash(self.network(self.encoded(inputs)))

    def encoded(self, inputs: Inputs) -> Inputs:
        if self.network.top_boxes and "features" not in inputs:
            return {**inputs, "features": self.network.encode(inputs["boxes"])}
        return inputs

    def squash(self, output: Tensor) -> Tensor:
        return output.sigmoid() if self.sigmoid else output


class Standardise(nn.Module):
    """Scales the last axis to zero mean and unit spread."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, floor: float = 0.05) -> None:
        super().__init__()
        self.floor = floor  # a nearly constant input must not explode, least of all in FP16
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, samples: Iterable[Tensor]) -> None:
        """`samples` yields (n, width) chunks."""
        count, total, squares = 0, torch.zeros_like(self.mean).double(), torch.zeros_like(self.mean).double()
        for chunk in samples:
            count += len(chunk)
            total += chunk.sum(0)
            squares += chunk.square().sum(0)
        mean = total / max(count, 1)
        self.mean.copy_(mean)
        self.scale.copy_(1 / (squares / max(count, 1) - mean.square()).clamp(min=self.floor**2).sqrt())

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.scale
