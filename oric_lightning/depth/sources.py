"""Where the 2D boxes come from: the folder's own files, a local detector or an edge server."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Protocol

import numpy as np

from oric_lightning.depth.folder import FrameFiles
from oric_lightning.depth.scene import blur_outside
from oric_lightning.detectors.base import Detector
from oric_lightning.runtime.client import Client
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import encode_jpeg
from oric_lightning.runtime.wire import Payload

TIMEOUT = 30.0

Answer = tuple[Detections, int]  # a picture's boxes, and the bytes sent to get them


class Source(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...

    def find(self, files: FrameFiles, image: np.ndarray, regions: np.ndarray) -> Answer | None:
        """None if it has nothing to say about this picture."""


class FileSource:
    def __init__(self, frames: Sequence[FrameFiles]) -> None:
        if not any(files.boxes for files in frames):
            raise InputError(f"{frames[0].depth.parent} has no boxes file. Give --weights or --server.")
        self.classes = sorted({name for files in frames if files.boxes for name in files.boxes.names})

    def find(self, files: FrameFiles, image: np.ndarray, regions: np.ndarray) -> Answer | None:
        if files.boxes is None:
            return None
        class_id = np.array([self.classes.index(name) for name in files.boxes.names], np.int32)
        return Detections(
            files.boxes.xyxy / np.tile(image.shape[1::-1], 2), class_id, np.ones(len(class_id))
        ), 0


class LocalSource:
    def __init__(self, detector: Detector) -> None:
        self._detector, self.classes = detector, detector.classes

    def find(self, files: FrameFiles, image: np.ndarray, regions: np.ndarray) -> Answer | None:
        return self._detector.detect([image]).detections[0], 0


class ServerSource:
    """Takes the server's classes as its own, and sends detail only in the regions of interest."""

    def __init__(self, url: str, token: str | None = None) -> None:
        with closing(Client(url, (), token)) as asking:
            self.classes = asking.served_classes(TIMEOUT)
        self._client = Client(url, self.classes, token)

    def find(self, files: FrameFiles, image: np.ndarray, regions: np.ndarray) -> Answer | None:
        data = encode_jpeg(blur_outside(image, regions))
        return self._client.detect(Payload(data), TIMEOUT).detections, len(data)
