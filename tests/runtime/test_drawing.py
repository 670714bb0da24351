import numpy as np

from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.drawing import draw_boxes

BLANK = np.zeros((101, 201, 3), np.uint8)


def test_a_box_is_drawn_at_its_place_on_a_copy():
    box = Detections(np.array([[0.25, 0.5, 0.75, 0.9]]), np.array([0]), np.array([0.5]))
    drawn = draw_boxes(BLANK, box, ["cat"], colour=(0, 0, 255))
    assert np.flatnonzero(drawn[70, :, 2]).tolist() == [50, 150]
    assert drawn[90, 100].tolist() == [0, 0, 255]
    assert not BLANK.any()


def test_classes_differ_in_colour_and_boxes_past_the_border_are_clipped():
    boxes = Detections(np.array([[-1e9, 0.5, 0.2, 0.9], [0.8, 0.5, 1e9, 0.9]]), np.arange(2), np.ones(2))
    drawn = draw_boxes(BLANK, boxes, ["cat", "猫"])
    assert drawn[70, 0].any()
    assert drawn[70, 200].any()
    assert drawn[70, 0].tolist() != drawn[70, 200].tolist()


def test_no_boxes():
    assert not draw_boxes(BLANK, Detections.empty(), []).any()
