"""Generated scenes: shapes among clutter, under conditions that differ from scene to scene."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np


def _outline(corners: int, *radii: float) -> np.ndarray:
    """Corners evenly spaced around the origin, at the given radii in turn."""
    angles = np.arange(corners) * 2 * np.pi / corners
    return np.resize(radii, corners)[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)


_CIRCLE = _outline(24, 1)
_ARM = np.array([[0.3, -0.3], [1, -0.3], [1, 0.3]])
_QUARTER_TURN = np.array([[0, 1], [-1, 0]])

# Each class's outline, then its hole if it has one.
SHAPES = {
    "disc": [0.9 * _CIRCLE],
    "square": [_outline(4, 1.1)],
    "triangle": [_outline(3, 1.2)],
    "ring": [0.9 * _CIRCLE, 0.5 * _CIRCLE],
    "star": [_outline(10, 1.1, 0.5)],
    "cross": [np.concatenate([_ARM @ np.linalg.matrix_power(_QUARTER_TURN, turn) for turn in range(4)])],
    "frame": [_outline(4, 1.1), _outline(4, 0.6)],
    "dome": [1.1 * _CIRCLE[:13] - (0, 0.5)],
}
CLASSES = tuple(SHAPES)
CLASS_SHARES = (0.3, 0.2, 0.14, 0.11, 0.09, 0.07, 0.05, 0.04)
IMAGE_SHAPES = ((120, 160), (120, 160), (160, 120), (160, 160))  # height, width
_SUBPIXEL_BITS = 4


class Scene(NamedTuple):
    image: np.ndarray  # BGR uint8
    xyxy: np.ndarray  # (n, 4), normalised
    class_id: np.ndarray  # (n,)


class Look(NamedTuple):
    outlines: list[np.ndarray]  # in pixels, around the origin
    colour: list[float]


class Air(NamedTuple):
    murk: float  # from 0 to 1
    blur: float  # pixels
    veil: int  # its grey level: night or fog


def draw_scene(seed: int, index: int) -> Scene:
    """One scene of a seed's endless series.

    As in photos, difficulty belongs to the scene: its objects are all near or all far, spread out or
    crowded, and share its clutter, haze, blur and noise.
    """
    rng = np.random.default_rng([seed, index])
    height, width = IMAGE_SHAPES[rng.integers(len(IMAGE_SHAPES))]
    distance, clutter, murk = rng.beta(0.8, 1.0, 3)
    image = background(rng, height, width, clutter)
    xyxy, class_id = _draw_objects(rng, image, distance)
    return Scene(degrade(rng, image, random_air(rng, murk)), xyxy / (width, height, width, height), class_id)


def centres_and_sizes(xyxy: np.ndarray) -> np.ndarray:
    """(n, 4) of centre x, centre y, width and height, as YOLO labels hold them."""
    return np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])


def background(rng: np.random.Generator, height: int, width: int, clutter: float) -> np.ndarray:
    cells = 3 + int(12 * clutter)
    patches = rng.uniform(50, 110, 3) + rng.normal(0, 8 + 18 * clutter, (cells, cells, 3))
    image = cv2.resize(patches.clip(0, 255).astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    strokes = int(30 * clutter)
    paths = rng.uniform(0, (width, height), (strokes, 1, 2)) + rng.normal(0, 9, (strokes, 3, 2))
    for path, colour in zip(paths.astype(np.int32), rng.uniform(30, 240, (strokes, 3)), strict=True):
        cv2.polylines(image, [path], False, colour.tolist(), int(rng.integers(1, 3)))
    return image


def _draw_objects(
    rng: np.random.Generator, image: np.ndarray, distance: float
) -> tuple[np.ndarray, np.ndarray]:
    extent = np.array(image.shape[1::-1])
    count = rng.poisson(1.5 + 4 * distance) + (rng.random() > 0.1)
    class_id = rng.choice(len(CLASSES), count, p=CLASS_SHARES)
    radii = random_radii(rng, distance, count)
    crowding = rng.uniform(0, 0.6)
    xyxy, centre = np.zeros((count, 4)), extent / 2
    for row, radius in enumerate(radii):
        if rng.random() < crowding:
            centre = centre + 1.5 * radius * _CIRCLE[rng.integers(len(_CIRCLE))]
        else:
            centre = rng.uniform(0, extent)
        centre = centre.clip(0.8 * radius, extent - 0.8 * radius)
        xyxy[row] = paint(image, random_look(rng, class_id[row], radius), centre)
    return xyxy.clip(0, np.tile(extent, 2)), class_id


def random_radii(rng: np.random.Generator, distance: float, count: int) -> np.ndarray:
    """Large objects come first, so that none is hidden whole."""
    return np.sort((22 * 0.22**distance * rng.lognormal(0, 0.2, count)).clip(3.5, 34))[::-1]


def random_look(rng: np.random.Generator, class_id: int, radius: float) -> Look:
    turn = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 20), radius)[:, :2] * rng.uniform(0.85, 1.15, 2)
    # Colour hints at the class without settling it.
    hue = (class_id * 67 + rng.normal(0, 25)) % 180
    hsv = np.array([[[hue, rng.uniform(70, 230), rng.uniform(160, 255)]]], np.uint8)
    colour = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR).ravel().tolist()
    return Look([outline @ turn for outline in SHAPES[CLASSES[class_id]]], colour)


def paint(image: np.ndarray, look: Look, centre: np.ndarray) -> np.ndarray:
    """Returns the shape's box in pixels, which may reach outside the image."""
    outlines = [outline + centre for outline in look.outlines]
    corners = [((outline - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32) for outline in outlines]
    cv2.fillPoly(image, corners, look.colour, cv2.LINE_AA, _SUBPIXEL_BITS)
    return np.concatenate([outlines[0].min(0), outlines[0].max(0)])


def random_air(rng: np.random.Generator, murk: float) -> Air:
    return Air(murk, 0.3 + murk * rng.uniform(0.2, 1), rng.choice([15, 190]))


def degrade(rng: np.random.Generator, image: np.ndarray, air: Air) -> np.ndarray:
    blurred = cv2.GaussianBlur(image, (0, 0), air.blur)
    opacity, grain = 0.7 * air.murk, 0.02 + 0.08 * air.murk
    noise = rng.integers(0, 256, image.shape, np.uint8)
    return cv2.addWeighted(blurred, 1 - opacity, noise, grain, opacity * air.veil - 128 * grain)
