import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from datamodules.modules import packed
from oric_lightning.estimators.box_features import overlaps
from oric_lightning.estimators.mlp import paper_features
from oric_lightning.estimators.refining.networks import merge_candidates, rescore_features
from tests.builders import awkward_pair, learnable_pair


def all_features(weak, strong):
    boxes, features = merge_candidates(weak, strong, rescore_features(weak))
    return features[boxes[..., 5] >= 0]


def test_overlaps_equal_torchvisions():
    pair = learnable_pair(images=20)
    weak, strong = packed(pair.weak, 10), packed(pair.strong, 10)
    iou = overlaps(weak, strong).iou
    for image, count in enumerate(pair.weak.counts):
        valid = (weak[image, :count, 2:4] - weak[image, :count, :2]).amin(1) > 0.002
        expected = box_iou(weak[image, :count, :4], strong[image, :count, :4])
        assert torch.allclose(iou[image, :count, :count][valid], expected[valid], atol=1e-5)


def test_padding_changes_no_feature():
    pair = awkward_pair(0)
    size = int(max(pair.weak.counts.max(), pair.strong.counts.max()))
    (weak, strong), (padded_weak, padded_strong) = (
        (packed(pair.weak, count), packed(pair.strong, count)) for count in (size, size + 9)
    )
    assert torch.allclose(all_features(weak, strong), all_features(padded_weak, padded_strong), atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_features_stay_finite_on_degenerate_boxes(dtype):
    rows = [
        [0, 0, 1, 1, 1.0, 0],
        [0.9, 0.9, 0.9, 0.9, 0.5, 0],
        [0.99, 0.6, 0.2, 0.1, 0.4, 0],
        [-3, -3, 9, 9, 0.3, 1],
        [1.5, 1.5, 1.5, 1.5, 0.0, 1],
        [0, 0, 0, 0, 0, -1],
    ]
    boxes = torch.tensor([rows], dtype=dtype)
    assert merge_candidates(boxes, boxes, rescore_features(boxes))[1].isfinite().all()


def test_the_mlp_reads_class_counts_and_the_top_boxes():
    weak = learnable_pair(images=10).weak
    for image, row in enumerate(paper_features(packed(weak, 4), 4).numpy()):
        xyxy, class_id, score = weak.detections(image).take(slice(4))
        boxes = np.column_stack(((xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2], score)).ravel()
        expected = np.concatenate((np.bincount(class_id, minlength=4), boxes, np.zeros(20 - len(boxes))))
        assert row == pytest.approx(expected, abs=1e-6)
