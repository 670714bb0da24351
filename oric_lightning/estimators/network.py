"""What every network here has in common. They are plain modules; `regressor.py` trains them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

Inputs = Mapping[str, Tensor]


@dataclass(frozen=True)
class Spec:
    """What the data decides about a network."""

    classes: int
    maps: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # tap -> channels, height, width


class Network(nn.Module):
    """Subclass this, take the `Spec` first and plain values after it, and write `forward`.

    `forward` gets each tapped map under its tap's name, (images, channels, height, width). If `top_boxes`
    is set it also gets "boxes", packed as (images, top_boxes, 6), and "features", which `encode` made of
    them. It returns one number an image.
    """

    top_boxes = 0

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    def encode(self, boxes: Tensor) -> Tensor:
        """Inputs that need no parameters. Training computes them once; the exported graph holds them."""
        return boxes

    def adapt(self, batches: Iterable[Inputs], class_counts: Tensor) -> None:
        """Fill buffers, such as scaling, from the training images alone, before the first step."""


class Scorer(nn.Module):
    """A network from its raw inputs to the score: what is stored and exported."""

    def __init__(self, network: Network, sigmoid: bool) -> None:
        super().__init__()
        self.network, self.sigmoid = network, sigmoid

    def forward(self, inputs: Inputs) -> Tensor:
        """`inputs` holds "boxes" and the maps that the network reads."""
        if self.network.top_boxes and "features" not in inputs:
            inputs = {**inputs, "features": self.network.encode(inputs["boxes"])}
        return self.squash(self.network(inputs))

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
