"""The networks that say how likely each box is to be right."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from oric_lightning.estimators.box_features import (
    AGREEMENT_FEATURES,
    BOX_FEATURES,
    agreement_features,
    box_features,
)
from oric_lightning.estimators.network import Standardise
from oric_lightning.runtime.packing import CLASS

COVERED_IOU = 0.5
RESCORE_FEATURES = BOX_FEATURES
MERGE_FEATURES = BOX_FEATURES + AGREEMENT_FEATURES + 1


def merge_candidates(weak: Tensor, strong: Tensor, weak_features: Tensor) -> tuple[Tensor, Tensor]:
    """The strong boxes and then the weak ones, with their features. A covered weak box becomes padding."""
    support = agreement_features(weak, strong)
    kept = (support[..., :1] < COVERED_IOU).to(weak.dtype)
    uncovered = torch.cat((weak[..., :CLASS], (weak[..., CLASS:] + 1) * kept - 1), dim=2)
    strong_part = (box_features(strong), agreement_features(strong, weak), torch.ones_like(strong[..., :1]))
    weak_part = (weak_features, support, torch.zeros_like(weak[..., :1]))
    features = torch.cat((torch.cat(strong_part, dim=2), torch.cat(weak_part, dim=2)), dim=1)
    return torch.cat((strong, uncovered), dim=1), features


class Judge(nn.Module):
    """One box's features -> the logit of it being right."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.scaling = Standardise(features)
        self.layers = nn.Sequential(
            nn.Linear(features, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        # A correction to the box's own logit, so that little data leaves the detector's order alone.
        return (features[..., 1:2] + self.layers(self.scaling(features))).squeeze(-1)

    def rescore(self, boxes: Tensor, features: Tensor) -> Tensor:
        """The packed boxes, with each confidence replaced by the probability."""
        return torch.cat((boxes[..., :4], self(features).sigmoid().unsqueeze(2), boxes[..., CLASS:]), dim=2)
