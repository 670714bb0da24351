"""The upright box that best explains an object's views, found by a search over one cost.

In the search a box is a row of seven: its centre's x and y, length, width, bottom, top and heading.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oric_lightning.depth.geometry import Box3D
from oric_lightning.depth.rays import RAYS
from oric_lightning.depth.sizes import Size
from oric_lightning.depth.view import DEPTH, PRICE, RUN, SIDES, WORTH, Setting, View, X, Y
from oric_lightning.kernels import kernel

# The terms of the cost, beside the 1 that a box earns for holding all that its 2D box shows.
SIDE_REWARD = 0.25  # for reaching each side of the 2D box
FACE_REWARD = 0.3  # for having it on its upright faces
SUPPORT_COST = 0.4  # for standing on nothing
WALL_COST = 0.3  # for going through the wall behind
HEADING_REWARD = 0.04  # for lining up with the room
MIN_SIZE = 0.02

# A search's stages: the boxes that go on, the rays of each view, and each round's step as a share of the box.
ROUGH = ((99, 128, (0.3, 0.2)), (4, 256, (0.25, 0.15, 0.2, 0.1)))
FIRST_SIGHT = ((1, RAYS, (0.15, 0.06, 0.1, 0.04, 0.02)),)
REFINEMENT = ((2, 128, (0.2, 0.1)), (1, 256, (0.15, 0.08, 0.04, 0.02)))
REFINEMENT_VIEWS = 4  # with more, each gives fewer rays
SETTING = np.dtype([(name, float) for name in Setting._fields])


class Expected(NamedTuple):
    """A size, and the cost of differing from it. The defaults are for a class of known size."""

    length: float
    width: float
    height: float
    level_weight: float = 0.4  # of the squared logarithm of each ratio
    height_weight: float = 0.4
    forgiven: float = 0.3  # the share of a change of scale that costs nothing


# For other classes: any scale and loose proportions, or no expectation of what lies flat in its background.
UNKNOWN = Expected(1.0, 0.7, 0.8, level_weight=0.2, height_weight=0.07, forgiven=1.0)
FLAT = UNKNOWN._replace(level_weight=0.0, height_weight=0.0)


def rough_box(view: View, usual: Size | None) -> Box3D:
    """Where one view's object is, well enough to tell which it is. `usual` is its class's size, if known."""
    return _search([view], usual, _guesses(view, usual), ROUGH)


def fit_box(views: Sequence[View], usual: Size | None, guesses: Sequence[Box3D]) -> Box3D:
    """The box for all of an object's views, starting from boxes that fit some of them."""
    rows = [
        [*b.centre[:2], *b.size[:2], b.centre[2] - b.size[2] / 2, b.centre[2] + b.size[2] / 2, b.heading]
        for b in guesses
    ]
    return _search(views, usual, np.array(rows), REFINEMENT if len(views) > 1 else FIRST_SIGHT)


def _guesses(view: View, usual: Size | None) -> np.ndarray:
    """Boxes around the near points, the far ones and most: tight ones, and ones of the usual size."""
    setting, count, rows = view.setting, len(view.points), []
    for heading in (setting.heading, setting.heading + np.pi / 4):
        cos, sin = math.cos(heading), math.sin(heading)
        turned = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) @ view.points.T
        # The last stays as thin as its points, for a rug or a poster.
        for start, end, bulk in (
            (0, count // 2 + 1, 0.3),
            (count // 2, count, 0.3),
            (0, count * 3 // 4 + 1, 0),
        ):
            part, strays = np.sort(turned[:, start:end]), (end - start) // 20
            least = 1.1 * MIN_SIZE + bulk * setting.scale
            (x0, y0, low), (x1, y1, top) = part[:, strays].tolist(), part[:, -1 - strays].tolist()
            centre = (cos * (x0 + x1) - sin * (y0 + y1)) / 2, (sin * (x0 + x1) + cos * (y0 + y1)) / 2
            rows.append(
                [*centre, max(x1 - x0, least), max(y1 - y0, least), min(low, top - least), top, heading]
            )
            if usual and heading == setting.heading:
                length, width, height = (max(side, 1.1 * MIN_SIZE) for side in usual)
                standing = setting.floor_seen and top - setting.floor < 1.6 * height
                bottom = setting.floor if standing else top - height
                for sides in ((length, width), (width, length)):
                    rows.append([*centre, *sides, bottom, bottom + height, heading])
    return np.array(rows)


def _search(
    views: Sequence[View],
    usual: Size | None,
    boxes: np.ndarray,
    stages: Sequence[tuple[int, int, tuple[float, ...]]],
) -> Box3D:
    rays = np.array([view.rays for view in views])
    settings = np.array([tuple(view.setting) for view in views], SETTING)
    expected = Expected(*map(float, usual)) if usual else FLAT if views[-1].flat else UNKNOWN
    for kept, count, steps in stages:
        boxes = boxes[:kept]
        count = max(min(count, count * REFINEMENT_VIEWS // len(views)) // 32 * 32, 64)
        boxes = boxes[_descend(boxes, np.array(steps), rays, count, settings, expected).argsort()]
    x, y, length, width, bottom, top, heading = boxes[0]
    if width > length:
        length, width, heading = width, length, heading + np.pi / 2
    size = np.array([length, width, top - bottom])
    return Box3D(np.array([x, y, (bottom + top) / 2]), size, float(heading % np.pi))


_compiled = kernel(error_model="numpy", fastmath={"reassoc", "contract", "nnan", "nsz"})
_inlined = kernel(inline="always")


@_compiled
def _descend(
    boxes: np.ndarray,
    steps: np.ndarray,
    rays: np.ndarray,
    count: int,
    settings: np.ndarray,
    expected: Expected,
) -> np.ndarray:
    """Improve each box in place by every move, either way, that lowers its cost. Returns the costs."""
    costs, trial = np.empty(len(boxes)), np.empty(7)
    for row, box in enumerate(boxes):
        costs[row] = _cost(box, rays, count, settings, expected)
        for step in steps:
            for move in range(10):
                for signed in (step, -step):
                    _move(box, move, signed, trial)
                    cost = _cost(trial, rays, count, settings, expected)
                    if cost < costs[row]:
                        box[:], costs[row] = trial, cost
                        break
    return costs


@_inlined
def _move(box: np.ndarray, move: int, step: float, out: np.ndarray) -> None:
    """Moves 0 and 1 slide the box, 2 to 5 shift a side, 6 and 7 its bottom and top, and 8 and 9 turn it."""
    for i in range(7):
        out[i] = box[i]
    if move < 6:
        axis, shift = move % 2, step * (box[2] + box[3]) / 2
        if move >= 2:
            out[2 + axis] += shift
            shift *= 0.5 if move < 4 else -0.5
        out[0] += shift * np.cos(box[6] + axis * np.pi / 2)
        out[1] += shift * np.sin(box[6] + axis * np.pi / 2)
    elif move < 8:
        out[move - 2] += 0.7 * step * (box[5] - box[4])
    else:
        out[6] += step
        if move == 9:  # to the box that this one is wrapped around
            cos, sin = np.cos(step), abs(np.sin(step))
            out[2] = (box[2] * cos - box[3] * sin) / np.cos(2 * step)
            out[3] = (box[3] * cos - box[2] * sin) / np.cos(2 * step)


@_compiled
def _cost(box: np.ndarray, rays: np.ndarray, count: int, settings: np.ndarray, expected: Expected) -> float:
    length, width, bottom, height = box[2], box[3], box[4], box[5] - box[4]
    if min(length, width, height) < MIN_SIZE:
        return np.inf
    cos, sin, evidence = np.cos(box[6]), np.sin(box[6]), 0.0
    for view in range(len(settings)):
        at = settings[view]
        gap = abs(bottom - at.floor) if at.floor_seen else max(bottom - at.floor, 0)
        gap = min(gap, abs(bottom - at.level), abs(bottom - at.other_level))
        beyond = at.wall_x * box[0] + at.wall_y * box[1] - at.wall_offset
        beyond += abs(at.wall_x * cos + at.wall_y * sin) * length / 2
        beyond += abs(at.wall_y * cos - at.wall_x * sin) * width / 2
        evidence += SUPPORT_COST * _capped(gap, 0.15 * at.scale)
        evidence += WALL_COST * _capped(max(beyond, 0), 0.7 * at.scale)
        evidence += _ray_cost(box, cos, sin, rays, view, count, at)

    long, short = np.log(max(length, width) / expected.length), np.log(min(length, width) / expected.width)
    tall = np.log(height / expected.height)
    scale = expected.forgiven * (long + short + tall) / 3
    unusual = expected.level_weight * ((long - scale) ** 2 + (short - scale) ** 2)
    unusual += expected.height_weight * (tall - scale) ** 2
    lined_up = ((1 + np.cos(4 * (box[6] - settings[-1].heading))) / 2) ** 8
    surprise = _capped(unusual, 1.0) - HEADING_REWARD * lined_up
    return evidence / len(settings) + surprise / np.sqrt(len(settings))  # it counts for less as views come in


@_inlined
def _ray_cost(
    box: np.ndarray, cos: float, sin: float, rays: np.ndarray, view: int, count: int, at: Setting
) -> float:
    """What a box pays for the empty space in it, less what it earns for the readings in it."""
    f: Any = np.float32  # throughout the loop, so that it takes eight rays at a time
    x, y = box[0] - at.eye_x, box[1] - at.eye_y
    along, across = x * cos + y * sin, y * cos - x * sin
    x0, x1 = f(along - box[2] / 2), f(along + box[2] / 2)
    y0, y1 = f(across - box[3] / 2), f(across + box[3] / 2)
    z0, z1 = f(box[4] - at.eye_z), f(box[5] - at.eye_z)
    c, s, per_error, per_hollow = f(cos), f(sin), f(1 / at.error), f(1 / (0.7 * at.scale))
    per_skin = f(1 / (at.error + 0.1 * at.scale))
    cost = left = top = right = bottom = f(0)
    for i in range(count):
        run_x = f(1) / (rays[view, X, i] * c + rays[view, Y, i] * s)
        run_y = f(1) / (rays[view, Y, i] * c - rays[view, X, i] * s)
        run_z, depth = rays[view, RUN, i], rays[view, DEPTH, i]
        side_in = max(min(x0 * run_x, x1 * run_x), min(y0 * run_y, y1 * run_y))
        side_out = min(max(x0 * run_x, x1 * run_x), max(y0 * run_y, y1 * run_y))
        enter, leave = (
            max(side_in, min(z0 * run_z, z1 * run_z), f(0)),
            min(side_out, max(z0 * run_z, z1 * run_z)),
        )
        held = min(max(min(depth - enter, leave - depth) * per_error + f(1), f(0)), f(1))
        on_face = held * max(f(1) - abs(min(depth - side_in, side_out - depth)) * per_skin, f(0))
        empty = min(max((min(depth, leave) - enter) * per_hollow, f(0)), f(1))
        cost += empty * rays[view, PRICE, i] - (held + f(FACE_REWARD) * on_face) * rays[view, WORTH, i]
        left += held * rays[view, SIDES, i]
        top += held * rays[view, SIDES + 1, i]
        right += held * rays[view, SIDES + 2, i]
        bottom += held * rays[view, SIDES + 3, i]
    few = 0.07 * count
    reached = _capped(left, few) + _capped(top, few) + _capped(right, few) + _capped(bottom, few)
    return cost / count - SIDE_REWARD * reached


@_compiled
def _capped(value: float, half: float) -> float:
    """Rises from 0 towards 1, so that no one rule can overrule all that is seen."""
    return value / (value + half)
