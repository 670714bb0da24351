"""Rays from the depth camera through each 2D box and a band around it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from oric_lightning.depth.geometry import WHOLE_IMAGE, Camera, DepthFrame, grown, within
from oric_lightning.kernels import kernel

RAYS = 512  # for each box, whatever its size
MIN_RAYS = 10  # with a reading, inside the box
BAND = 0.35  # of a box's size: the band around it that shows where the object is not
SLACK = 0.02  # a detector's box may cut a little off its object
# Points in the unit square, of which every first part is evenly spread (the R2 sequence).
PATTERN = (0.5 + np.outer(np.arange(2 * RAYS), [0.7548776662, 0.5698402910])) % 1


class Rays(NamedTuple):
    """One box's rays. Each ends at a reading."""

    points: np.ndarray  # (3, RAYS) in the world
    depth: np.ndarray
    to_sides: (
        np.ndarray
    )  # (4, RAYS) inwards from the box's left, top, right and bottom, as shares of its size
    inside: np.ndarray  # the box
    outside: np.ndarray  # the box, but in its picture
    region: np.ndarray  # (4,) the box in the depth frame
    extent: np.ndarray  # (2,) its width and height, for each metre of depth


def cast(frame: DepthFrame, xyxy: np.ndarray, seen_from: Camera | None) -> list[Rays | None]:
    """The rays of boxes (n, 4), or None for one without depth. `seen_from` took their picture."""
    regions = xyxy if seen_from is None else align(xyxy, seen_from, frame)
    xy, depth = _readings(frame.depth, grown(regions, BAND))
    points = frame.camera.unproject(xy, depth)
    if seen_from is not None:
        xy = seen_from.project(points)[0]
    size = np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1e-9)
    to_sides = np.empty((len(xyxy), 4, RAYS))
    to_sides[:, :2] = (xy.transpose(0, 2, 1) - xyxy[:, :2, None]) / size[..., None]
    to_sides[:, 2:] = 1 - to_sides[:, :2]
    pictured = within(xy, WHOLE_IMAGE) & (depth > 0)
    inside = pictured & (to_sides.min(1) > -SLACK)
    points, extents = points.transpose(0, 2, 1).copy(), size / (seen_from or frame.camera).focal
    found = map(Rays, points, depth, to_sides, inside, pictured & ~inside, regions, extents)
    return [rays if np.count_nonzero(rays.inside) >= MIN_RAYS else None for rays in found]


def align(xyxy: np.ndarray, seen_from: Camera, frame: DepthFrame) -> np.ndarray:
    """Move boxes (n, 4) from the camera that took their picture into a later or separate depth frame.

    A box with no depth behind it comes back empty.
    """
    xy, depth = frame.sample(WHOLE_IMAGE, 96, 72)
    then, depth_then = seen_from.project(frame.camera.unproject(xy, depth))
    distance, read = np.zeros((len(xyxy), 4)), depth > 0
    for box, out in zip(xyxy, distance, strict=True):
        if len(depths := depth_then[within(then, box) & read]):
            # Parallax depends on the object's distance; the far part of a box is background.
            out[:] = np.partition(depths, len(depths) // 3)[len(depths) // 3]
    now, ahead = frame.camera.project(
        seen_from.unproject(xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]], distance)
    )
    placed = ((ahead > 0) & (distance > 0)).all(1, keepdims=True)
    return np.hstack([now.min(1), now.max(1)]).clip(0, 1) * placed


@kernel()
def _readings(image: np.ndarray, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each region's image points and their depths: repeated up to `RAYS`, or left 0 if there are too few."""
    height, width = image.shape
    xy, depth = np.zeros((len(regions), RAYS, 2)), np.zeros((len(regions), RAYS))
    for box, (left, top, right, bottom) in enumerate(regions):
        if not (left < right and top < bottom):
            continue
        count = 0
        for across, down in PATTERN:
            column = min(int((left + across * (right - left)) * width), width - 1)
            row = min(int((top + down * (bottom - top)) * height), height - 1)
            if 0 < image[row, column] < np.inf:
                xy[box, count, 0], xy[box, count, 1] = (column + 0.5) / width, (row + 0.5) / height
                depth[box, count] = image[row, column]
                count += 1
                if count == RAYS:
                    break
        for i in range(count, RAYS if count >= MIN_RAYS else 0):
            xy[box, i, 0], xy[box, i, 1] = xy[box, i - count, 0], xy[box, i - count, 1]
            depth[box, i] = depth[box, i - count]
    return xy, depth
