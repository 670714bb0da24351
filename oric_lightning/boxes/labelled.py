"""Which frames of a clip are labelled, where the format lists only objects.

A frame with no rows may be empty, or may not have been looked at. Taken for empty, it would count every
box in it as wrong.
"""

from __future__ import annotations

import numpy as np

RULES = ALL, LISTED = "all", "listed"
SHORT = 30  # frames: objects can be hidden for so long
_MOST_HIDDEN = 1 / 3  # of a clip
_EDGE = 0.05  # of the picture


def labelled_frames(position: np.ndarray, xyxy: np.ndarray, length: int, stated: range | None) -> np.ndarray:
    """A mask over a clip's `length` frames, from each row's position and normalised box.

    Rows on only every nth frame label those frames. Otherwise the range that the file states is labelled.
    Without one, a stretch with no rows is empty if it is short, or if the objects around it are at the edge.
    """
    listed, row = np.unique(position, return_inverse=True)
    labelled = np.zeros(length, bool)
    labelled[listed] = True
    if len(listed) > 1 and np.median(np.diff(listed)) > (stated.step if stated else 1):
        return labelled
    if stated is not None:
        labelled[stated.start : stated.stop : stated.step] = True
        return labelled
    inside = np.bincount(row, (np.abs(xyxy - 0.5) < 0.5 - _EDGE).all(1), len(listed)) > 0
    edges = np.concatenate(([-1], listed, [length]))
    gaps = np.diff(edges) - 1
    abrupt = np.append(False, inside) | np.append(inside, False)
    unknown = abrupt & (gaps > (SHORT if gaps[abrupt].sum() <= _MOST_HIDDEN * length else 0))
    labelled[~labelled] = np.repeat(~unknown, gaps)
    return labelled
