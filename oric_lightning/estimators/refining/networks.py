"""The networks that say where each box belongs, and how likely it is to be right."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from oric_lightning.estimators.box_features import (
    AGREEMENT_FEATURES,
    BOX_FEATURES,
    VOTE_FEATURES,
    agreement_features,
    box_features,
    overlaps,
    side_lengths,
    vote_features,
)
from oric_lightning.estimators.network import Standardise
from oric_lightning.runtime.packing import CLASS
from oric_lightning.runtime.rules import COVERED_IOU

RESCORE_FEATURES = BOX_FEATURES + VOTE_FEATURES
MERGE_FEATURES = RESCORE_FEATURES + AGREEMENT_FEATURES + VOTE_FEATURES + 1


def rescore_features(boxes: Tensor) -> Tensor:
    near = overlaps(boxes, boxes)
    return torch.cat((box_features(boxes, near), vote_features(boxes, boxes, near)), dim=2)


def merge_candidates(weak: Tensor, strong: Tensor, weak_features: Tensor) -> tuple[Tensor, Tensor]:
    """The strong boxes and then the weak ones, with their features. A covered weak box becomes padding."""
    support = _other_detectors_view(weak, strong)
    kept = (support[..., :1] < COVERED_IOU).to(weak.dtype)
    uncovered = torch.cat((weak[..., :CLASS], (weak[..., CLASS:] + 1) * kept - 1), dim=2)
    is_strong = torch.ones_like(strong[..., :1])
    strong_part = torch.cat((rescore_features(strong), _other_detectors_view(strong, weak), is_strong), dim=2)
    weak_part = torch.cat((weak_features, support, torch.zeros_like(kept)), dim=2)
    return torch.cat((strong, uncovered), dim=1), torch.cat((strong_part, weak_part), dim=1)


def _other_detectors_view(boxes: Tensor, others: Tensor) -> Tensor:
    near = overlaps(boxes, others)
    return torch.cat((agreement_features(near), vote_features(boxes, others, near)), dim=2)


class Judge(nn.Module):
    """Reads one box's features. It starts by changing nothing, so little data leaves the boxes alone."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.scaling = Standardise(features)
        self.shift = _silent_at_first(features, width, 4)
        self.correction = _silent_at_first(features, width, 1)

    def logit(self, features: Tensor) -> Tensor:
        """Of the moved box being right: a correction to the logit of its own confidence."""
        return (features[..., 1:2] + self.correction(self.scaling(features))).squeeze(-1)

    def move(self, xyxy: Tensor, features: Tensor) -> Tensor:
        moved = xyxy + self.shift(self.scaling(features)).clamp(-1, 1) * side_lengths(xyxy)
        # No side is pushed out of the image, or further out than the detector put it.
        return torch.minimum(torch.maximum(moved, xyxy.clamp(max=0)), xyxy.clamp(min=1))

    def rescore(self, boxes: Tensor, features: Tensor) -> Tensor:
        """The packed boxes with their corners moved, and the probability in place of each confidence."""
        probability = self.logit(features).sigmoid().unsqueeze(-1)
        return torch.cat((self.move(boxes[..., :4], features), probability, boxes[..., CLASS:]), dim=-1)


def _silent_at_first(features: int, width: int, outputs: int) -> nn.Sequential:
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(features, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), last)
