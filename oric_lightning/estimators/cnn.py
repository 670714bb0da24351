"""The paper's estimator on a hidden layer of the weak detector (Section V-A)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from oric_lightning.estimators.network import Inputs, Network, Spec


class MapEncoder(nn.Module):
    """One map -> the mean and the peak of a few learned channels: (images, width)."""

    def __init__(
        self, shape: tuple[int, int, int], widths: Sequence[int], dropout: float = 0.0, grid: int = 10
    ) -> None:
        super().__init__()
        channels, height, width = shape
        # Large maps are pooled after the first layer, so that every tap costs about the same from there on.
        stride = max(1, min(height, width) // grid)
        self.layers = nn.Sequential(nn.Conv2d(channels, widths[0], 1, bias=False))
        if stride > 1:
            self.layers.append(nn.MaxPool2d(stride))
        self.layers.extend((nn.BatchNorm2d(widths[0]), nn.ReLU()))
        for before, after in pairwise(widths):
            self.layers.extend(
                (nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
            )
        self.dropout = nn.Dropout(dropout)
        self.width = 2 * widths[-1]

    def forward(self, maps: Tensor) -> Tensor:
        cells = self.layers(maps).flatten(2)
        return self.dropout(torch.cat((cells.mean(2), cells.amax(2)), dim=1))


class CNN(Network):
    def __init__(self, spec: Spec, widths: Sequence[int] = (32, 32), dropout: float = 0.1) -> None:
        super().__init__(spec)
        ((self.tap, shape),) = spec.maps.items()
        self.encoder = MapEncoder(shape, widths, dropout)
        self.head = nn.Linear(self.encoder.width, 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.encoder(inputs[self.tap])).flatten()
