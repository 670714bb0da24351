import numpy as np
import pytest
import torch

from oric_lightning.detectors.yolo_weights import import_ultralytics
from oric_lightning.runtime.letterbox import letterbox, network_input
from oric_lightning.runtime.nms import non_max_suppression

SHAPES = [(480, 640), (333, 500), (500, 375), (96, 96), (31, 17), (1, 900)]


@pytest.fixture(scope="module", autouse=True)
def _ultralytics():
    import_ultralytics()


@pytest.mark.parametrize("shape", SHAPES)
def test_letterbox_equals_ultralytics(shape):
    from ultralytics.data.augment import LetterBox

    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    expected = LetterBox(96)(image=image)
    np.testing.assert_array_equal(letterbox(image, 96), expected)
    np.testing.assert_allclose(network_input(image, 96)[0], expected[..., ::-1].transpose(2, 0, 1) / 255)


@pytest.mark.parametrize("seed", range(12))
def test_nms_equals_ultralytics(seed):
    from ultralytics.utils import nms, ops

    rng = np.random.default_rng(seed)
    shape, max_det, iou = SHAPES[seed % len(SHAPES)], int(rng.choice([5, 30, 300])), rng.uniform(0.1, 0.8)
    objects = rng.uniform((0, 0, 10, 10), (96, 96, 60, 60), (12, 4))
    boxes = objects[rng.integers(0, 12, 600)] + rng.normal(0, 1.5, (600, 4))
    output = np.hstack([boxes, rng.random((600, 3)) ** 6]).T.astype(np.float32)

    found = non_max_suppression(output, shape, 96, conf=0.05, iou=iou, max_det=max_det)

    (expected,) = nms.non_max_suppression(torch.tensor(output[None]), 0.05, iou, max_det=max_det)
    pixels = ops.scale_boxes((96, 96), expected[:, :4], shape).numpy()
    np.testing.assert_allclose(found.xyxy, pixels / np.tile(shape[::-1], 2), atol=1e-5)
    np.testing.assert_array_equal(found.score, expected[:, 4])
    np.testing.assert_array_equal(found.class_id, expected[:, 5])


def test_nothing_confident_gives_no_boxes():
    found = non_max_suppression(np.zeros((7, 50), np.float32), (10, 20), 96)
    assert [column.shape for column in found] == [(0, 4), (0,), (0,)]
