"""Synthetic rooms with known boxes, ray-cast into noisy depth frames. The benchmark uses them too.

A room has a table with chairs and small things on it, and furniture on the floor and against the walls.
The ray caster shares no projection code with the package.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from oric_lightning.depth.geometry import Box3D, Camera, DepthFrame
from oric_lightning.runtime.detections import Detections

WIDTH, HEIGHT, FOCAL = 640, 480, 540.0
INTRINSICS = np.array([[FOCAL, 0, (WIDTH - 1) / 2], [0, FOCAL, (HEIGHT - 1) / 2], [0, 0, 1]])
RAYS = (
    np.dstack([*np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), np.ones((HEIGHT, WIDTH))])
    @ np.linalg.inv(INTRINSICS).T
).astype(np.float32)
PATTERNS = ("sideways", "towards", "around")


def legs(thickness, top):
    return [
        ("box", (x, y, 0), (x + thickness, y + thickness, top))
        for x in (0, 1 - thickness)
        for y in (0, 1 - thickness)
    ]


# Each class's usual size, and its parts inside a unit cube.
SHAPES = {
    "table": ((1.3, 0.8, 0.74), [("box", (0, 0, 0.94), (1, 1, 1)), *legs(0.06, 0.94)]),
    "chair": (
        (0.46, 0.48, 0.9),
        [("box", (0, 0, 0.45), (1, 1, 0.52)), ("box", (0, 0.9, 0.5), (1, 1, 1)), *legs(0.09, 0.45)],
    ),
    "bottle": (
        (0.08, 0.08, 0.27),
        [("cylinder", (0, 0, 0), (1, 1, 0.7)), ("cylinder", (0.3, 0.3, 0.7), (0.7, 0.7, 1))],
    ),
    "box": ((0.4, 0.3, 0.28), [("box", (0, 0, 0), (1, 1, 1))]),
    "bag": (
        (0.4, 0.26, 0.42),
        [("ball", (0, 0, 0), (1, 1, 1)), ("cylinder", (0.1, 0.1, 0), (0.9, 0.9, 0.5))],
    ),
    "tv": (
        (0.55, 0.16, 0.42),
        [
            ("box", (0, 0.35, 0.2), (1, 0.65, 1)),
            ("box", (0.45, 0.4, 0), (0.55, 0.6, 0.2)),
            ("box", (0.3, 0, 0), (0.7, 1, 0.04)),
        ],
    ),
    "cabinet": ((0.9, 0.45, 1.2), [("box", (0, 0, 0), (1, 1, 1))]),
    "sofa": (
        (1.8, 0.85, 0.8),
        [
            ("box", (0, 0, 0), (1, 1, 0.5)),
            ("box", (0, 0.75, 0), (1, 1, 1)),
            ("box", (0, 0, 0), (0.1, 1, 0.75)),
            ("box", (0.9, 0, 0), (1, 1, 0.75)),
        ],
    ),
}
CLASSES = tuple(SHAPES)


class Room(NamedTuple):
    walls: Box3D
    objects: list  # (class name, Box3D); the table is first


class Shot(NamedTuple):
    frame: DepthFrame
    detections: Detections
    shown: list  # for each detection, its object's index in the room
    owner: np.ndarray  # for each pixel, its object's index or -1


def make_room(rng):
    walls = Box3D(np.array([0, 0, 1.4]), np.array([*rng.uniform(6.1, 6.6, 2), 2.8]), rng.uniform(0, np.pi))
    objects = []

    def place(name, base, where, turn, z=0.0, scale=1.0):
        """`where` maps the object's size to a position on `base`. It tries again after a collision."""
        for _ in range(20):
            size = np.array(SHAPES[name][0]) * rng.uniform(0.8, 1.2, 3) * scale
            xy = base.centre[:2] + base.axes[:2, :2] @ where(size)
            box = Box3D(np.array([*xy, z + size[2] / 2]), size, base.heading + turn)
            if all(box.iou(other) < 1e-6 for _, other in objects):
                objects.append((name, box))
                return

    place("table", walls, lambda _: rng.uniform(-0.2, 0.2, 2), rng.uniform(0, np.pi))
    table = objects[0][1]
    for name, scale in (("tv", 1), ("bottle", 1), ("box", 0.6)):
        place(
            name,
            table,
            lambda _: rng.uniform(-0.35, 0.35, 2) * table.size[:2],
            rng.uniform(0, np.pi),
            table.size[2],
            scale,
        )
    for side in (1, -1):

        def beside(size, side=side):
            return [rng.uniform(-0.4, 0.4), side * ((table.size[1] + size[1]) / 2 + rng.uniform(0.02, 0.4))]

        place("chair", table, beside, (side < 0) * np.pi + rng.normal(0, 0.3))
    for name in ("box", "bag"):
        place(name, walls, lambda _: rng.uniform(-1.4, 1.4, 2), rng.uniform(0, np.pi))
    for name, side in (("cabinet", 1), ("sofa", -1)):

        def against_wall(size, side=side):
            return [rng.uniform(-1.5, 1.5), side * (walls.size[1] - size[1] - 0.04) / 2]

        place(name, walls, against_wall, (side < 0) * np.pi)
    return Room(walls, objects)


def look(position, target):
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    return np.vstack([np.c_[right, np.cross(forward, right), forward, position], [0, 0, 0, 1]])


def walk(pattern, rng, steps):
    """Pairs of poses: where a picture is taken, and where the camera is 0.1 s later at 1 m/s.

    The paper's patterns: 2 m along a line past the table, 2 m straight towards it, and a circle around it.
    """
    start, eye = rng.uniform(0, 2 * np.pi), rng.uniform(1.4, 1.75)
    turn = np.array([[np.cos(start), -np.sin(start)], [np.sin(start), np.cos(start)]])
    length = 2 * np.pi * 2.0 * (1 - 1 / steps) if pattern == "around" else 2.0

    def pose(walked):
        circle = 2.0 * np.array([np.cos(walked / 2.0), np.sin(walked / 2.0)])
        xy = {"sideways": [2.0, walked - 1], "towards": [3.0 - walked, 0], "around": circle}[pattern]
        return look([*turn @ xy, eye], rng.normal([0, 0, 0.6], 0.06))

    return [(pose(walked), pose(walked + 0.1)) for walked in np.linspace(0, length, steps)]


def _hit(kind, origin, rays):
    """Where rays enter and leave a solid that spans -1 to 1 on each axis; NaN or enter > leave for a miss."""
    round_axes = {"box": 0, "cylinder": 2, "ball": 3}[kind]
    enter, leave = -np.inf, np.inf
    for axis in range(round_axes, 3):
        a, b = (-1 - origin[axis]) / rays[..., axis], (1 - origin[axis]) / rays[..., axis]
        enter, leave = np.maximum(enter, np.minimum(a, b)), np.minimum(leave, np.maximum(a, b))
    if round_axes:
        o, r = origin[:round_axes].astype(float), rays[..., :round_axes].astype(float)
        a, b = (r * r).sum(-1), r @ o
        root = np.sqrt(b * b - a * (o @ o - 1))
        enter, leave = np.maximum(enter, (-b - root) / a), np.minimum(leave, (-b + root) / a)
    return enter, leave


def cast(room, pose):
    """Exact depth, and the object that each pixel shows."""

    def hit(kind, box, low, high, window=np.s_[:, :]):
        half = np.subtract(high, low) * box.size / 2
        middle = (np.add(high, low) / 2 - 0.5) * box.size
        origin = ((pose[:3, 3] - box.centre) @ box.axes - middle) / half
        to_part = (pose[:3, :3].T @ box.axes / half).astype(np.float32)
        with np.errstate(all="ignore"):
            return _hit(kind, origin.astype(np.float32), RAYS[window] @ to_part)

    depth = hit("box", room.walls, (0, 0, 0), (1, 1, 1))[1]
    owner = np.full(depth.shape, -1)
    for index, (name, box) in enumerate(room.objects):
        pixels = (box.corners() - pose[:3, 3]) @ pose[:3, :3] @ INTRINSICS.T
        pixels = (pixels[:, :2] / pixels[:, 2:].clip(1e-3)).clip(0, [WIDTH, HEIGHT]).astype(int)
        window = np.s_[
            pixels[:, 1].min() : pixels[:, 1].max() + 2, pixels[:, 0].min() : pixels[:, 0].max() + 2
        ]
        for kind, low, high in SHAPES[name][1]:
            enter, leave = hit(kind, box, low, high, window)
            nearer = (enter > 0) & (enter < leave) & (enter < depth[window])
            depth[window][nearer], owner[window][nearer] = enter[nearer], index
    return depth, owner


def sense(depth, rng):
    """A structured-light sensor: ragged edges, blotchy noise, steps in disparity, shadows and dropouts."""

    def field(grain):
        coarse = rng.standard_normal((HEIGHT // grain, WIDTH // grain), np.float32)
        return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)

    x, y = np.meshgrid(np.arange(WIDTH, dtype=np.float32), np.arange(HEIGHT, dtype=np.float32))
    depth = cv2.remap(depth, x + field(4), y + field(4), cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    shadow = cv2.erode(depth, np.ones((1, 7), np.uint8), anchor=(0, 0)) < depth - 0.15
    depth = depth + (0.0012 + 0.0019 * (depth - 0.4) ** 2) * field(4)
    depth = 348 / np.round(348 / depth)
    return np.where(shadow | (field(16) > 1.4) | (depth > 6), 0, depth).astype(np.float32)


def shoot(room, pose, rng):
    """A noisy frame and pose, and a jittered 2D box around what shows of each object (400 pixels or more)."""
    depth, owner = cast(room, pose)
    shown, xyxy = [], []
    for index in np.flatnonzero(np.bincount(owner.ravel() + 1)[1:] >= 400):
        x, y, width, height = cv2.boundingRect((owner == index).astype(np.uint8))
        jitter = rng.normal(0, 0.04, 4) * [width, height, width, height]
        xyxy.append((jitter + np.array([x, y, x + width, y + height])) / [WIDTH, HEIGHT, WIDTH, HEIGHT])
        shown.append(int(index))
    tracked = pose.copy()
    tracked[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.2, 3), degrees=True).as_matrix() @ pose[:3, :3]
    tracked[:3, 3] += rng.normal(0, 0.005, 3)
    class_id = np.array([CLASSES.index(room.objects[index][0]) for index in shown], int)
    return Shot(
        DepthFrame(sense(depth, rng), Camera.from_matrix(INTRINSICS, WIDTH, HEIGHT, tracked)),
        Detections(np.reshape(xyxy, (-1, 4)).clip(0, 1), class_id, np.ones(len(shown))),
        shown,
        owner,
    )


def record(seed, pattern, steps=8):
    """A room, and for each step of a walk the shot that the detector sees and the later depth frame."""
    rng = np.random.default_rng([seed, PATTERNS.index(pattern)])
    room = make_room(rng)
    return room, [
        (shoot(room, then, rng), shoot(room, now, rng).frame) for then, now in walk(pattern, rng, steps)
    ]
