"""What a depth frame says about the object in a 2D box: rays, each weighted as evidence for a 3D box."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from oric_lightning.depth.geometry import Box3D, tolerance
from oric_lightning.depth.rays import RAYS, Rays
from oric_lightning.depth.room import Room, background
from oric_lightning.kernels import kernel

RIM = 0.2  # of a box's size: the object comes at least this near to each side
CELLS = 10  # of the plan view, across the object's width
BACKGROUND_WORTH = 0.2  # the plane may be the object's own, like a desk top beside another
HOLLOW = 0.3  # the price of seeing into the object, against 1 for seeing into it from outside its 2D box

# The rows of `View.rays`. A ray goes (X, Y, 1 / RUN) for each metre of depth, and ends at DEPTH. A 3D box
# earns WORTH for holding that end, and pays up to PRICE for what the ray crosses of it first. The four rows
# from SIDES on mark the rays along the 2D box's left, top, right and bottom.
X, Y, RUN, DEPTH, WORTH, PRICE, SIDES = range(7)


class Setting(NamedTuple):
    """Where a view was taken, and what surrounds its object."""

    eye_x: float
    eye_y: float
    eye_z: float
    scale: float  # the 2D box's size in metres, at the object's distance
    error: float  # of a reading at that distance
    heading: float  # the room's
    floor: float
    floor_seen: bool  # if not, the floor is at that height or anywhere below
    level: float  # two more surfaces that the object may stand on
    other_level: float
    wall_x: float  # the wall behind it: a normal that points into the wall, and an offset
    wall_y: float
    wall_offset: float


class View(NamedTuple):
    """An object as one frame shows it."""

    rays: np.ndarray  # (10, RAYS) float32
    setting: Setting
    points: np.ndarray  # (n, 3) that may be the object's, nearest first
    flat: bool  # it lies in its background, like a poster or a rug


def view_of(rays: Rays, eye: np.ndarray, room: Room, taken: Sequence[Box3D]) -> View:
    """What lies in the `taken` boxes belongs to other objects."""
    points, depth, inside = rays.points, rays.depth, rays.inside
    error, floor_seen = tolerance(depth), room.shows_floor_beside(rays.region)
    floor = floor_seen & (points[2] < room.floor + np.minimum(0.02 + error, 0.06))
    on_plane, planes = background(points, error, rays.outside)
    others = np.zeros(RAYS, bool)
    for box in taken:
        others |= box.holds(points.T, error)
    loose = (inside | rays.outside) & ~(floor | on_plane | others)
    if np.count_nonzero(inside & loose) < 0.1 * np.count_nonzero(inside):  # only scraps are left
        loose |= inside
    own = (inside & loose).nonzero()[0]
    own = own[depth[own].argsort()]
    middle, own_points = own[len(own) // 2], points.take(own, 1)
    width, height = (depth[middle] * rays.extent).tolist()

    worth = np.where(inside, BACKGROUND_WORTH * ~others, -1.0 * rays.outside) * ~floor
    cell = max(max(width, height) / CELLS, error[middle])
    worth[inside & loose] = _containment(points[:2].compress(loose, axis=1), inside[loose], cell)

    levels = [*(offset for _, _, up, offset in planes.tolist() if up), room.floor, room.floor][:2]
    wall = _wall_behind(planes, eye, own_points, error[middle])
    off_planes = abs(planes[:, :3] @ own_points - planes[:, 3:]) > 2 * error[middle]
    flat = min(off_planes.sum(1), default=RAYS) < 0.1 * len(own)
    scale = math.sqrt(width * height)
    setting = Setting._make(
        [*eye, scale, error[middle], room.heading, room.floor, floor_seen, *levels, *wall]
    )
    table = _table(points, depth, rays.to_sides, inside, rays.outside, worth, *eye)
    return View(table, setting, own_points.T, flat)


@kernel(error_model="numpy")
def _table(
    points: np.ndarray,
    depth: np.ndarray,
    to_sides: np.ndarray,
    inside: np.ndarray,
    outside: np.ndarray,
    worth: np.ndarray,
    x: float,
    y: float,
    z: float,
) -> np.ndarray:
    """`View.rays` for an eye at (x, y, z). Weights count per ray inside the box, or along a side."""
    table, weight = np.zeros((SIDES + 4, RAYS), np.float32), RAYS / inside.sum()
    for i in range(RAYS):
        table[X, i], table[Y, i] = (points[0, i] - x) / depth[i], (points[1, i] - y) / depth[i]
        table[RUN, i], table[DEPTH, i] = depth[i] / (points[2, i] - z), depth[i]
        table[WORTH, i], table[PRICE, i] = weight * worth[i], weight * (HOLLOW * inside[i] + outside[i])
    for side in range(4):
        rim = inside & (to_sides[side] < RIM)
        weight = RAYS / max(rim.sum(), 1)
        for i in range(RAYS):
            table[SIDES + side, i] = weight * rim[i] * worth[i]
    return table


def _containment(plan: np.ndarray, inside: np.ndarray, cell: float) -> np.ndarray:
    """For each point inside the 2D box, from 0 to 1: how well its cluster in the plan view keeps to the box.

    The object ends at the sides of its box; whatever hides it or stands behind it runs on.
    """
    plan = plan - plan.min(1, keepdims=True)
    column, row = (plan / max(cell, plan.max() / 200)).astype(int)
    occupied = np.zeros((row.max() + 1, column.max() + 1), np.uint8)
    occupied[row, column] = 1
    cluster = cv2.connectedComponents(occupied)[1][row, column]
    contained = np.bincount(cluster, inside) / np.maximum(np.bincount(cluster), 1)
    return (contained / contained.max())[cluster[inside]] ** 2


def _wall_behind(planes: np.ndarray, eye: np.ndarray, points: np.ndarray, error: float) -> list[float]:
    for x, y, up, offset in planes.tolist():
        away = math.copysign(1, offset - x * eye[0] - y * eye[1])
        wall = [away * x, away * y, away * offset]
        if not up and np.count_nonzero(wall[:2] @ points[:2] < wall[2] + error) > 0.9 * points.shape[1]:
            return wall
    return [0, 0, 0]
