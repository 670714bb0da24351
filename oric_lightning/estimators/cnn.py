"""The paper's estimator on a hidden layer of the weak detector (Section V-A)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from oric_lightning.estimators.base import TrainingFold
from oric_lightning.estimators.network import Inputs, Network, RewardLoss, Spec
from oric_lightning.estimators.schedule import Schedule
from oric_lightning.metrics.matching import counted
from oric_lightning.runtime.errors import InputError

TOTALS = ("gained", "missed", "found_by_weak", "found_by_strong")
GRID = 10  # larger maps are reduced to about this many cells a side, so every tap costs about the same


class MapHead(nn.Module):
    """One map -> the logarithm of each of `TOTALS`, summed over the cells, and a logit made from them."""

    def __init__(self, shape: tuple[int, int, int], widths: Sequence[int]) -> None:
        super().__init__()
        channels, height, width = shape
        step = max(1, min(height, width) // GRID)
        # A pixel alone says nothing, so raw pixels are read in patches.
        patch = step if channels <= 3 else 1
        self.layers = nn.Sequential(nn.Conv2d(channels, widths[0], patch, patch, bias=False))
        if step > patch:
            self.layers.append(nn.MaxPool2d(step))
        self.layers.extend((nn.BatchNorm2d(widths[0]), nn.ReLU()))
        for before, after in pairwise(widths):
            self.layers.extend(
                (nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
            )
        self.per_cell = nn.Conv2d(widths[-1], len(TOTALS), 1, bias=False)
        self.log_scale = nn.Parameter(torch.full((len(TOTALS),), -math.log(height * width / step**2)))
        self.logit = nn.Linear(len(TOTALS), 1)
        with torch.no_grad():
            self.per_cell.weight *= 0.1
            self.logit.weight.copy_(0.7 * torch.eye(1, len(TOTALS)))  # it starts from what is gained
            self.logit.bias.fill_(0.7)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        cells = self.per_cell(self.layers(maps)).flatten(2)
        peak = cells.detach().amax(2, keepdim=True)  # keeps the sum within FP16's range
        totals = (cells - peak).exp().sum(2).log() + peak.flatten(1) + self.log_scale
        return self.logit(totals), totals


class CNN(Network):
    """A head on each map. The heads share no weights, and the output is their mean.

    Args:
        widths: The channels of each convolution.
    """

    default_schedule = Schedule(epochs=6, learning_rate=0.003)
    loss_weights: ClassVar[Mapping[str, float]] = {"totals": 0.05}

    def __init__(self, spec: Spec, widths: Sequence[int] = (32, 32)) -> None:
        super().__init__(spec)
        if not spec.maps:
            raise InputError('A CNN reads a map of the weak detector. Give the data input="backbone".')
        self.heads = nn.ModuleList(MapHead(shape, widths) for shape in spec.maps.values())

    def outputs(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The logits (images, taps), and the log totals (images, taps, totals)."""
        results = [head(inputs[tap]) for tap, head in zip(self.spec.maps, self.heads, strict=True)]
        logits, totals = zip(*results, strict=True)
        return torch.cat(logits, dim=1), torch.stack(totals, dim=1)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.outputs(inputs)[0].mean(1)

    def targets(self, fold: TrainingFold) -> dict[str, Tensor]:
        return {"totals": torch.from_numpy(object_totals(fold)).float()}

    def losses(self, batch: Inputs, reward_loss: RewardLoss) -> dict[str, Tensor]:
        """Every head learns the reward, and the totals by a Poisson loss, which their long tails suit."""
        logits, totals = self.outputs(batch)
        return {
            "reward": torch.stack([reward_loss(logit) for logit in logits.T]).mean(),
            "totals": nn.functional.poisson_nll_loss(totals, batch["totals"][:, None]),
        }


def object_totals(fold: TrainingFold) -> np.ndarray:
    """(images, totals): the labelled objects, weighted by rarity. They are far less noisy than the reward."""
    labels, weak, strong = fold.pair.labels, fold.pair.weak, fold.pair.strong
    found = np.zeros((2, len(labels)))
    for matches in fold.ranking.matches:
        for row, boxes, rows in zip(found, (weak, strong), np.split(matches, [len(weak)]), strict=True):
            hit = rows >= 0
            # A hit is worth about the precision at its place in its class's list.
            row += np.bincount(rows[hit], _precision(boxes.class_id, boxes.score, hit)[hit], len(labels))
    by_weak, by_strong = found / len(fold.ranking.matches)
    counts = fold.class_counts
    rarity = np.median(counts[counts > 0] if counts.any() else 1) / counts.clip(min=1)
    weight = rarity[labels.class_id] * counted(labels, fold.ranking.metric)
    columns = ((by_strong - by_weak).clip(min=0), 1 - by_weak, by_weak, by_strong)
    return np.column_stack([np.bincount(labels.image_index, weight * c, len(fold.pair)) for c in columns])


def _precision(class_id: np.ndarray, confidence: np.ndarray, hit: np.ndarray) -> np.ndarray:
    order = np.lexsort((-confidence, class_id))
    start = np.searchsorted(class_id[order], class_id[order])
    hits = np.concatenate(([0], np.cumsum(hit[order])))
    precision = np.empty(len(hit))
    precision[order] = (hits[1:] - hits[start]) / (np.arange(len(hit)) + 1 - start)
    return precision
