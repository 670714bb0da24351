"""From one 2D box to the object's points, and from points to a 3D box."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from oric_lightning.depth.geometry import WHOLE_IMAGE, Box3D, Camera, DepthFrame, grown, tolerance, within

GRID = 48  # depth samples along each side of a box and its band, whatever its size
BAND = 0.3  # of a box's size: the band around it that shows what is background
SLACK = 0.02  # a detector's box may cut a little off its object
PLANES = 4  # of background, at most
PLANE_SHARE = 0.1  # of the band, for a plane to be background
CELLS = 14  # of the plan view, across the object's width
MIN_POINTS = 12
SPAN = 0.15  # of its 2D box's width and height, for a cluster to be the object
POINTS = 256  # kept for each view
TRIM = 1  # stray points left outside each face
THICKNESS = 0.3  # of its width, for an object whose back is unseen
MIN_SIZE = 0.02
HEADINGS = np.deg2rad(np.arange(0, 90, 3))
DIRECTIONS = np.array([f(np.r_[HEADINGS, HEADINGS + np.pi / 2]) for f in (np.cos, np.sin)], np.float32).T
PICKS = np.random.default_rng(0).random((2, 48))  # fixed, so that a frame always gives the same box


class View(NamedTuple):
    """An object as one frame shows it."""

    points: np.ndarray  # (POINTS, 3)
    eye: np.ndarray  # where the camera was
    bottom: float  # the height of its support plane, or of its lowest point if it stands on none


def align(xyxy: np.ndarray, seen_from: Camera, frame: DepthFrame) -> np.ndarray:
    """Move boxes (n, 4) from the camera that took their picture into a later or separate depth frame.

    A box with no depth behind it comes back empty.
    """
    xy, depth = _readings(*frame.sample(WHOLE_IMAGE, 128, 96))
    then, depth_then = seen_from.project(frame.camera.unproject(xy, depth))
    moved = np.zeros((len(xyxy), 4))
    for box, out in zip(xyxy, moved, strict=True):
        depths = np.sort(depth_then[within(then, box)])
        if len(depths):
            # Parallax depends on the object's distance; the far part of a box is background.
            corners = seen_from.unproject(
                box[[[0, 1], [2, 1], [2, 3], [0, 3]]], np.full(4, depths[len(depths) // 3])
            )
            now, ahead = frame.camera.project(corners)
            if ahead.min() > 0:
                out[:2], out[2:] = now.min(0), now.max(0)
    return moved.clip(0, 1)


def cut_out(frame: DepthFrame, xyxy: np.ndarray, taken: Sequence[Box3D] = ()) -> View | None:
    """The object inside a 2D box, without its background or the `taken` boxes. None if it has no depth."""
    if (xyxy[2:] <= xyxy[:2]).any():
        return None
    xy, depth = frame.sample(grown(xyxy, BAND), GRID, GRID)
    xy, depth = _readings(xy, _fill_holes(depth))
    inside = within(xy, grown(xyxy, SLACK))
    if inside.sum() < MIN_POINTS:
        return None
    points, error = frame.camera.unproject(xy, depth), tolerance(depth)
    background, levels = _background(points, error, ~inside)
    for box in taken:
        background |= (
            abs(box.axes.T @ (points.T - box.centre[:, None])) < box.size[:, None] / 2 + 1.5 * error
        ).all(0)
    # A poster or a sink lies flat in its background, and leaves only scraps once that is gone.
    for kept in (~background, inside):
        if (inside & kept).sum() >= MIN_POINTS:
            distance = np.sort(depth[inside & kept])[(inside & kept).sum() // 3]
            width = distance * ((xyxy[2:] - xyxy[:2]) / frame.camera.focal).max()
            cell = max(width / CELLS, float(tolerance(distance)))
            rows = np.flatnonzero(kept)[_main_cluster(points[kept], inside[kept], cell)]
            if len(rows) >= MIN_POINTS and (np.ptp(xy[rows], axis=0) / (xyxy[2:] - xyxy[:2])).min() > SPAN:
                break
    else:
        return None
    points = points[rows[np.arange(POINTS) * len(rows) // POINTS]].astype(np.float32)
    return View(points, frame.camera.position, _support(frame, points, levels, width))


def fit_box(views: list[View]) -> Box3D:
    """The upright box whose sides lie closest to the views' points."""
    points = np.stack([view.points for view in views])
    along = DIRECTIONS @ points[..., :2].transpose(0, 2, 1)  # (views, directions, points)
    ends = np.sort(along)[..., [TRIM, -1 - TRIM]]
    # Each view shows only a part, so those that reach far count; but the farthest may hold a neighbour.
    spare = len(views) // 4
    low, high = np.sort(ends[..., 0], axis=0)[spare], np.sort(ends[..., 1], axis=0)[-1 - spare]
    to_side = np.minimum(abs(along - low[:, None]), abs(along - high[:, None]))
    best = int(np.argmin(np.minimum(to_side[:, : len(HEADINGS)], to_side[:, len(HEADINGS) :]).sum((0, 2))))
    sides = sorted([best, best + len(HEADINGS)], key=lambda side: low[side] - high[side])  # the longer first
    low, high = low[sides], high[sides]
    # From one side a cupboard is only its front. Give such a slab some thickness, away from the camera.
    missing = np.maximum(THICKNESS * (high - low).max() - (high - low), 0)
    eyes = np.array([view.eye[:2] for view in views]) @ DIRECTIONS[sides].T
    low, high = low - missing * (eyes > high).all(0), high + missing * (eyes < low).all(0)
    bottom = sorted(view.bottom for view in views)[spare]
    top = np.sort(np.sort(points[..., 2])[:, -1 - TRIM])[-1 - spare]
    size = np.maximum([*(high - low), top - bottom], MIN_SIZE, dtype=float)
    centre = np.array([*(low + high) / 2 @ DIRECTIONS[sides], (top + bottom) / 2], float)
    return Box3D(centre, size, float(sides[0] * HEADINGS[1]))


def _readings(xy: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(depth > 0)
    return xy.reshape(-1, 2).take(rows, axis=0), depth.take(rows)


def _fill_holes(depth: np.ndarray) -> np.ndarray:
    """Fill small holes where the readings around it agree, so that no edge is smeared."""
    window = np.ones((3, 3), np.uint8)
    far, near = cv2.dilate(depth, window), cv2.erode(np.where(depth > 0, depth, np.inf), window)
    enclosed = cv2.erode(far, window) > 0
    return np.where((depth == 0) & enclosed & (far - near < tolerance(far)), far, depth)


def _background(points: np.ndarray, error: np.ndarray, band: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """The points on level or upright planes that carry on outside the box, and the level planes' heights."""
    background, levels = np.zeros(len(points), bool), []
    enough = max(PLANE_SHARE * band.sum(), MIN_POINTS)
    for _ in range(PLANES):
        rest = np.flatnonzero(band & ~background)
        if len(rest) < enough:
            break
        # RANSAC: a level plane through one point, or a wall through two.
        first, second = points[rest[(PICKS * len(rest)).astype(int)]]
        bearing = np.arctan2(*(second - first).T[:2])
        normals = np.zeros_like(first)
        normals[:, 0], normals[:, 1] = np.cos(bearing), -np.sin(bearing)
        normals[::3] = 0, 0, 1
        voters = rest[:: len(rest) // 200 + 1]
        offsets = normals @ points[voters].T
        near = abs(offsets - (normals * first).sum(1, keepdims=True)) < error[voters]
        votes = near.sum(1)
        best = votes.argmax()
        if votes[best] / len(voters) * len(rest) < enough:
            break
        offset = offsets[best] @ near[best] / votes[best]
        background |= abs(points @ normals[best] - offset) < error
        if normals[best, 2]:
            levels.append(float(offset))
    return background, levels


def _main_cluster(points: np.ndarray, inside: np.ndarray, cell: float) -> np.ndarray:
    """Which points are the object. Parts that touch in the plan view, like legs and a seat, go together."""
    plan = points[:, :2].T.copy()
    plan -= plan.min(1, keepdims=True)
    column, row = (plan / max(cell, plan.max() / 200)).astype(int)
    occupied = np.zeros((row.max() + 1, column.max() + 1), np.uint8)
    occupied[row, column] = 1
    cluster = cv2.connectedComponents(occupied)[1][row, column]
    # The object ends at the sides of its box; whatever hides it or stands behind it runs on.
    count = np.bincount(cluster, inside)
    contained = count / np.maximum(np.bincount(cluster), 1)
    return inside & (cluster == np.argmax(count * contained**4))


def _support(frame: DepthFrame, points: np.ndarray, levels: list[float], width: float) -> float:
    """The highest level plane just under the points, or any way down if the space between is hidden."""
    low, high = np.sort(points[:, 2])[[TRIM, -1 - TRIM]]
    height = high - low
    below, expected = frame.camera.project(np.array([*points[:, :2].mean(0), low - height / 5]))
    reading = frame.sample(np.tile(below, 2), 1, 1)[1].item()
    hidden = not within(below, WHOLE_IMAGE) or 0 < reading < expected - width / 2
    reach = np.inf if hidden else height / 2 + 2 * tolerance(expected)
    return float(max((level for level in levels if low - reach < level < low + height / 4), default=low))
