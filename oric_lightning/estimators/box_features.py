"""What each box says about itself and its neighbours.

Written in torch with operators that TensorRT 8.2 parses, so that it travels inside the ONNX graph.
On a device its cost is the number of operators, not their size.
Every value stays finite in FP16, for boxes of zero or negative size too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from oric_lightning.runtime.packing import CLASS, CONFIDENCE

BOX_FEATURES = 24
AGREEMENT_FEATURES = 10
VOTE_FEATURES = 12

# Lengths are scaled so that the smallest and the largest areas both fit FP16.
_SCALE = 64.0
_SHORTEST = 0.002


class Overlaps(NamedTuple):
    """How each of some boxes (rows) relates to each of some others (columns): (images, rows, columns)."""

    iou: Tensor
    inside: Tensor  # the share of the row's box that lies in the column's
    around: Tensor  # the share of the column's box that lies in the row's
    same_class: Tensor  # 1 or 0
    confidence: Tensor  # (images, 1, columns); 0 for padding


def overlaps(boxes: Tensor, others: Tensor) -> Overlaps:
    x1, y1, x2, y2 = _sides(boxes)
    left, top, right, bottom = (side.transpose(1, 2) for side in _sides(others))
    width = (torch.minimum(x2, right) - torch.maximum(x1, left)).relu()
    height = (torch.minimum(y2, bottom) - torch.maximum(y1, top)).relu()
    shared, area, other_area = width * height, (x2 - x1) * (y2 - y1), (right - left) * (bottom - top)
    same_class = boxes[..., CLASS:] == others[..., CLASS:].transpose(1, 2)
    return Overlaps(
        iou=shared / (area + other_area - shared),
        inside=shared / area,
        around=shared / other_area,
        same_class=same_class.to(boxes.dtype),
        confidence=others[..., CONFIDENCE:CLASS].transpose(1, 2),
    )


def box_features(boxes: Tensor, near: Overlaps) -> Tensor:
    """(images, boxes, BOX_FEATURES) for one detector's packed boxes and their overlaps with themselves."""
    return torch.cat((_own_features(boxes), _neighbour_features(boxes, near)), dim=2)


def agreement_features(near: Overlaps) -> Tensor:
    """(images, boxes, AGREEMENT_FEATURES): what the other detector says, from the best same-class IoU on."""
    kin = near.same_class * near.confidence
    iou_squared = near.iou * near.iou
    kin_iou, rival_iou = kin * iou_squared, (near.confidence - kin) * iou_squared
    peaks = (
        near.same_class * iou_squared,
        kin_iou,
        kin_iou * iou_squared * iou_squared,
        kin * near.inside,
        kin * near.around,
        kin,
        rival_iou,
    )
    return _summarise(peaks, totals=(kin_iou, kin, rival_iou))


def vote_features(boxes: Tensor, others: Tensor, near: Overlaps) -> Tensor:
    """(images, boxes, VOTE_FEATURES): how far three kinds of neighbour would pull each side, in box sizes."""
    kin = near.same_class * near.iou
    weights = (
        kin * near.iou * near.confidence,
        kin * near.confidence.sqrt(),
        (near.iou - kin) * near.iou * near.iou * near.confidence,
    )
    inertia = 0.3 * boxes[..., CONFIDENCE:CLASS] + 0.001
    sizes, pulls = side_lengths(boxes), []
    for weight in weights:
        total = weight.sum(2, keepdim=True)
        pulls.append((weight @ others[..., :4] - total * boxes[..., :4]) / (total + inertia) / sizes)
    return torch.cat(pulls, dim=2).clamp(-1, 1)


def side_lengths(boxes: Tensor) -> Tensor:
    """Width, height, width, height: the unit in which each of x1, y1, x2 and y2 moves."""
    size = (boxes[..., 2:4] - boxes[..., :2]).clamp(min=_SHORTEST)
    return torch.cat((size, size), dim=-1)


def _summarise(peaks: Sequence[Tensor], totals: Sequence[Tensor]) -> Tensor:
    peak = torch.cat([value.amax(2, keepdim=True) for value in peaks], dim=2)
    total = torch.cat([value.sum(2, keepdim=True) for value in totals], dim=2)
    return torch.cat((peak.sqrt(), (total + 0.05).log()), dim=2)


def _sides(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x1, y1, x2, y2 = (boxes[..., :4].clamp(-0.5, 1.5) * _SCALE).split(1, dim=2)
    return x1, y1, torch.maximum(x2, x1 + _SHORTEST * _SCALE), torch.maximum(y2, y1 + _SHORTEST * _SCALE)


def _own_features(boxes: Tensor) -> Tensor:
    low, high = boxes[..., :2].clamp(0, 1), boxes[..., 2:4].clamp(0, 1)
    size = (high - low).clamp(min=_SHORTEST)
    confidence = boxes[..., CONFIDENCE:CLASS]
    bounded = confidence.clamp(0.001, 0.999)
    to_border = torch.minimum(low, 1 - high)
    columns = (
        confidence,
        (bounded / (1 - bounded)).log(),
        size,
        size.log(),
        (low + high) / 2,
        (to_border + 0.01).log(),
    )
    return torch.cat(columns, dim=2)


def _neighbour_features(boxes: Tensor, near: Overlaps) -> Tensor:
    count = int(boxes.shape[1])
    ahead = near.same_class * boxes.new_ones(count, count).tril(-1)
    root = near.confidence.sqrt()
    ahead_root = ahead * root
    kin = near.same_class * (1 - torch.eye(count, dtype=boxes.dtype, device=boxes.device)) * near.confidence
    rival = (1 - near.same_class) * near.confidence
    kin_iou, rival_iou = kin * near.iou, rival * near.iou * near.iou
    peaks = (
        ahead * near.iou,
        ahead_root * near.iou,
        ahead_root * near.inside,
        ahead_root * near.around,
        kin,
        rival_iou,
        rival * near.inside,
    )
    totals = (
        ahead,
        kin,
        kin_iou,
        kin * near.around,
        rival_iou,
        rival * near.around,
        near.confidence.sum(2, keepdim=True).expand(-1, count, 1),
    )
    return _summarise(peaks, totals)
