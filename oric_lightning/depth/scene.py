"""What a moving camera has seen: the cache of 3D boxes, and the surfaces that a detector has looked at."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from oric_lightning.depth.geometry import WHOLE_IMAGE, Box3D, Camera, DepthFrame, grown, tolerance, within
from oric_lightning.depth.lift import View, align, cut_out, fit_box
from oric_lightning.runtime.detections import Detections

SECTOR = np.deg2rad([20, 10])  # of bearing and elevation: an object keeps the latest view from each
VIEWS = 18  # at most, for one object
BLOCKS = (40, 30)  # columns and rows of the map of what is new
KEY_FRAMES = 64  # remembered, at most
REFRESH = 30
CREDIT = 3  # earned by each sighting
BLUR = 8  # how many times coarser the picture is outside the regions of interest


@dataclass(eq=False)
class SceneObject:
    id: int
    class_id: int
    score: float  # its highest confidence
    box: Box3D
    views: dict[tuple[int, int], View]  # by sector, oldest first
    credit: int = 0  # how many more detections it may be missing from while in plain view

    def sector(self, camera: Camera) -> tuple[int, int]:
        x, y, z = camera.position - self.box.centre
        return int(np.arctan2(y, x) // SECTOR[0]), int(np.arctan2(z, np.hypot(x, y)) // SECTOR[1])


class Scene:
    """Asks for a detection when `new_share` of the view is new, or after `refresh` frames without one."""

    def __init__(self, new_share: float = 0.15, refresh: float = REFRESH) -> None:
        self.objects: list[SceneObject] = []
        self.new_share, self.refresh = new_share, refresh
        self._key_frames: deque[tuple[Camera, np.ndarray, np.ndarray]] = deque(maxlen=KEY_FRAMES)
        self._created = self._skipped = 0

    def in_view(self, camera: Camera) -> list[SceneObject]:
        """The cached objects in the camera's frustum, hidden or not."""
        return [item for item in self.objects if camera.outline(item.box) is not None]

    def regions_to_detect(self, frame: DepthFrame, seen_from: Camera | None = None) -> np.ndarray | None:
        """The blocks of the picture that a detector should see sharply, or None if the cache will do.

        Call it once a frame. A frame that gets regions counts as looked at from then on.
        """
        camera = seen_from or frame.camera
        xy, depth = frame.sample(WHOLE_IMAGE, *BLOCKS)
        # A block with no reading is placed far away, so that turning the camera still makes it new.
        points = frame.camera.unproject(xy, np.where(depth > 0, depth, 10))
        unseen = self._unseen(points, depth > 0)
        if self._skipped + 1 >= self.refresh:
            unseen[:] = True  # a small newcomer changes too little of the view to be noticed
        elif unseen.mean() < self.new_share:
            self._skipped += 1
            return None
        self._skipped = 0
        window = np.ones((3, 3), np.uint8)
        nearest, farthest = cv2.erode(np.where(depth > 0, depth, np.inf), window), cv2.dilate(depth, window)
        self._key_frames.appendleft((frame.camera, nearest, farthest))

        # Each block of the picture takes after the depth frame's nearest block in the same direction.
        column, row = _block(frame.camera.project(camera.unproject(xy, np.full(depth.shape, 10)))[0])
        regions = cv2.dilate(unseen[row, column].astype(np.uint8), window).astype(bool)
        for item in self.objects:
            if (outline := camera.outline(item.box)) is not None:
                regions |= within(xy, grown(outline, 0.15) + np.array([-1, -1, 1, 1]) / np.tile(BLOCKS, 2))
        return regions

    def add(
        self, frame: DepthFrame, detections: Detections, seen_from: Camera | None = None
    ) -> list[SceneObject | None]:
        """Lift each 2D box and return its object, new or refined; None for a box that has no depth.

        `seen_from` is the camera that took the picture, if it is not the depth frame's.
        """
        xyxy = detections.xyxy.astype(float).clip(0, 1)
        if seen_from is not None:
            xyxy = align(xyxy, seen_from, frame)
        lifted: list[SceneObject | None] = [None] * len(xyxy)
        areas = (xyxy[:, 2:] - xyxy[:, :2]).prod(1)
        boxes: dict[int, Box3D] = {}
        # Small things first, so that a table can leave out what stands on it.
        for row in np.argsort(areas, kind="stable"):
            shared = (np.minimum(xyxy[:, 2:], xyxy[row, 2:]) - np.maximum(xyxy[:, :2], xyxy[row, :2])).clip(0)
            share = shared.prod(1) / max(areas[row], 1e-9)
            view = cut_out(frame, xyxy[row], [box for other, box in boxes.items() if 0 < share[other] < 0.6])
            if view is not None:
                boxes[row] = fit_box([view])
                class_id = int(detections.class_id[row])
                others = [item for item in self.objects if item.class_id == class_id and item not in lifted]
                lifted[row] = self._merge(
                    view, boxes[row], frame.camera, others, class_id, float(detections.score[row])
                )
        # A stray box would otherwise stay for good, because the surface under it is real.
        for item in self.objects:
            if item not in lifted and _share_seen(frame, item).at > 0.5:
                item.credit -= 1
        self.objects = [item for item in self.objects if item.credit > 0]
        return lifted

    def forget_moved(self, frame: DepthFrame) -> None:
        """Drop the objects that the camera now sees straight through."""
        self.objects = [item for item in self.objects if _share_seen(frame, item).through < 0.8]

    def _merge(
        self, view: View, box: Box3D, camera: Camera, others: list[SceneObject], class_id: int, score: float
    ) -> SceneObject:
        item = min(others, key=lambda other: _separation(box, other.box), default=None)
        if item is None or _separation(box, item.box) > 1:
            item = SceneObject(self._created, class_id, score, box, {})
            self.objects.append(item)
            self._created += 1
        item.views.pop(item.sector(camera), None)
        item.views = dict([*item.views.items(), (item.sector(camera), view)][-VIEWS:])
        item.box = fit_box(list(item.views.values())) if len(item.views) > 1 else box
        item.score = max(item.score, score)
        item.credit += CREDIT
        return item

    def _unseen(self, points: np.ndarray, measured: np.ndarray) -> np.ndarray:
        unseen = np.ones(measured.shape, bool)
        for key_camera, nearest, farthest in self._key_frames:
            then, depth_then = key_camera.project(points[unseen])
            column, row = _block(then)
            error = 2 * tolerance(depth_then)
            same = (depth_then > nearest[row, column] - error) & (depth_then < farthest[row, column] + error)
            unseen[unseen] = ~(within(then, WHOLE_IMAGE) & (same | ~measured[unseen]))
        return unseen


def blur_outside(image: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The picture with detail only in the regions. As a JPEG it is smaller, and any server can read it."""
    size = image.shape[1::-1]
    coarse = cv2.resize(image, [max(side // BLUR, 1) for side in size], interpolation=cv2.INTER_AREA)
    sharp = cv2.resize(regions.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    return cv2.copyTo(image, sharp, cv2.resize(coarse, size))


def _block(xy: np.ndarray) -> np.ndarray:
    return np.moveaxis((xy.clip(0, 0.9999) * BLOCKS).astype(int), -1, 0)


def _separation(a: Box3D, b: Box3D) -> float:
    """The distance between centres, in half-diagonals of the larger box."""
    return 2 * math.dist(a.centre, b.centre) / max(math.hypot(*a.size), math.hypot(*b.size))


class _Shares(NamedTuple):
    at: float  # where they should be
    through: float  # with free space in their place


def _share_seen(frame: DepthFrame, item: SceneObject) -> _Shares:
    """What the frame shows of an object's points. The rest are hidden, out of view or without a reading."""
    xy, expected = frame.camera.project(np.concatenate([view.points[::4] for view in item.views.values()]))
    shown = within(xy, WHOLE_IMAGE)
    column, row = (xy[shown] * frame.depth.shape[::-1]).astype(int).T
    beyond = (frame.depth[row, column] - expected[shown]) / (0.03 + 2 * tolerance(expected[shown]))
    return _Shares(np.sum(abs(beyond) <= 1) / len(xy), np.sum(beyond > 1) / len(xy))
