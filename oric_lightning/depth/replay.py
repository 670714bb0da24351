"""A recorded folder, played through a source of 2D boxes and a scene as a live camera would be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from oric_lightning.depth.folder import Folder, FrameFiles
from oric_lightning.depth.geometry import Box3D, Camera
from oric_lightning.depth.room import find_up, levelling
from oric_lightning.depth.scene import Scene, SceneObject
from oric_lightning.depth.sources import Source
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.drawing import draw_boxes
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import read_image

LIFTED, TRUE = (80, 255, 80), (255, 255, 255)


class Step(NamedTuple):
    files: FrameFiles
    image: np.ndarray
    camera: Camera  # the picture's
    detected: bool  # False if the cache answered
    sent: int  # bytes
    detections: Detections
    lifted: list[SceneObject | None]  # for each detection
    in_view: list[SceneObject]


@dataclass(eq=False)
class Replay:
    """Works in the folder's world turned level; `describe` turns boxes back."""

    folder: Folder
    source: Source
    scene: Scene
    conf: float = 0.25
    units_per_metre: float = 1000
    colour_focal: float | None = None  # in pixels, if the pictures are not registered to the depth images

    @cached_property
    def to_level(self) -> np.ndarray:
        if self.folder.up is not None:
            return levelling(self.folder.up)
        spread = self.folder.frames[:: len(self.folder.frames) // 8 + 1]
        return levelling(find_up(files.read_depth(self.units_per_metre) for files in spread))

    def __iter__(self) -> Iterator[Step]:
        for files in self.folder.frames:
            image, frame = read_image(files.colour), files.read_depth(self.units_per_metre)
            frame = replace(frame, camera=frame.camera.turned(self.to_level))
            size = np.array(image.shape[1::-1])
            seen_from = None
            if self.colour_focal:
                seen_from = Camera(self.colour_focal / size, np.array([0.5, 0.5]), frame.camera.pose)
            elif np.ptp(np.log(size / frame.depth.shape[::-1])) > 0.02:
                raise InputError(f"{files.colour} and its depth image differ in shape. Give --colour-focal.")

            self.scene.forget_moved(frame)
            regions = self.scene.regions_to_detect(frame, seen_from)
            found, lifted, sent = Detections.empty(), [], 0
            answer = None if regions is None else self.source.find(files, image, regions)
            if answer:
                found, sent = answer
                found = found.take(found.score >= self.conf)
                lifted = self.scene.add(frame, found, seen_from)
            camera = seen_from or frame.camera
            yield Step(files, image, camera, bool(answer), sent, found, lifted, self.scene.in_view(camera))

    def describe(self, item: SceneObject) -> dict[str, object]:
        return {
            "id": item.id,
            "class": self.source.classes[item.class_id],
            "confidence": round(item.score, 4),
            "centre": (item.box.centre @ self.to_level).round(4).tolist(),
            "size": item.box.size.round(4).tolist(),
            "rotation": (self.to_level.T @ item.box.axes).round(5).tolist(),
            "views": len(item.views),
        }

    def true_boxes(self, files: FrameFiles) -> list[Box3D | None]:
        """The 3D boxes in the frame's file. They stand along z, so they count only if z is up."""
        level = np.allclose(self.to_level, np.eye(3))
        return [box if level else None for box in files.boxes.truth] if files.boxes else []

    def overlay(self, step: Step) -> np.ndarray:
        canvas = step.image.copy()
        _draw_edges(canvas, step.camera, [box for box in self.true_boxes(step.files) if box], TRUE, 1)
        _draw_edges(canvas, step.camera, [item.box for item in step.in_view], LIFTED, 2)
        names = [f"{self.source.classes[item.class_id]} #{item.id}" for item in step.in_view]
        ends = [step.camera.edges(item.box).reshape(-1, 2) for item in step.in_view]
        corners = np.array([np.tile(xy[xy[:, 1].argmin()], 2) for xy in ends]).reshape(-1, 4)  # for the names
        return draw_boxes(
            canvas, Detections(corners, np.arange(len(names)), np.ones(len(names))), names, LIFTED
        )


def _draw_edges(
    canvas: np.ndarray, camera: Camera, boxes: Sequence[Box3D], colour: tuple[int, ...], stroke: int
) -> None:
    for box in boxes:
        ends = (camera.edges(box) * canvas.shape[1::-1]).astype(np.int32)
        cv2.polylines(canvas, list(ends), False, colour, stroke, cv2.LINE_AA)
