import numpy as np


def assert_same_boxes(found, xyxy, class_id, score, tolerance=1e-4):
    """The same boxes in any order, since near ties may swap."""
    ours = np.column_stack(found)
    theirs = np.column_stack([np.asarray(column) for column in (xyxy, class_id, score)])
    assert len(ours) == len(theirs)
    if len(ours):
        distance = np.abs(ours[:, None] - theirs).max(-1)
        assert max(distance.min(0).max(), distance.min(1).max()) < tolerance
    assert (np.diff(found.score) <= 0).all()
