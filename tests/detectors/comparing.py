import numpy as np
import torch

from datamodules.demo import weights_file
from oric_lightning.detectors.yolo_weights import _read_safetensors


def assert_same_boxes(found, xyxy, class_id, score, tolerance=1e-4):
    """The same boxes in any order, since near ties may swap."""
    ours = np.column_stack(found)
    theirs = np.column_stack([np.asarray(column) for column in (xyxy, class_id, score)])
    assert len(ours) == len(theirs)
    if len(ours):
        distance = np.abs(ours[:, None] - theirs).max(-1)
        assert max(distance.min(0).max(), distance.min(1).max()) < tolerance
    assert (np.diff(found.score) <= 0).all()


def save_grey_model(path):
    """The demo's weak detector, as if trained with `channels: 1`."""
    model = _read_safetensors(weights_file("weak"))
    first = model.model[0].conv
    first.weight = torch.nn.Parameter(first.weight.sum(1, keepdim=True))
    first.in_channels = model.yaml["channels"] = 1
    torch.save({"model": model, "train_args": {"imgsz": 128}}, path)
    return path
