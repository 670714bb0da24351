"""A detector without torch, and `python -m tests.server.fake PORT [DELAY]` to serve it."""

import sys
import time

import cv2
import numpy as np

from oric_lightning.detectors.base import Detector, DetectorOutput
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.wire import read_token
from oric_lightning.server.app import create_app
from oric_lightning.server.backends import ImageBackend
from oric_lightning.server.hosting import serve

CLASSES = ("cat", "dog", "sofa")
CRASHING_SHADE = 255


def picture(shade, size=(24, 32)):
    return np.full((*size, 3), shade, np.uint8)


def encoded(shade, size=(24, 32), suffix=".png"):
    return cv2.imencode(suffix, picture(shade, size))[1].tobytes()


def shade_of(found):
    """The image that a strong result belongs to."""
    return round(255 * float(found.xyxy[0, 2]))


class ShadeDetector(Detector):
    """One box per class, as wide as the image is bright."""

    classes = CLASSES

    def __init__(self, delay=0.0):
        self.delay, self.batches = delay, []

    def fingerprint(self):
        return {}

    def detect(self, images, taps=()):
        shades = [int(image[0, 0, 0]) for image in images]
        self.batches.append(shades)
        time.sleep(self.delay * len(images))
        if CRASHING_SHADE in shades:
            raise MemoryError("private detail")
        corners = [np.tile([0, 0, shade / 255, 1], (3, 1)) for shade in shades]
        return DetectorOutput(
            [Detections(xyxy, np.arange(3), np.array([0.9, 0.8, 0.7])) for xyxy in corners], {}
        )


if __name__ == "__main__":
    backend = ImageBackend(ShadeDetector(float(sys.argv[2])), max_pixels=1_000_000)
    serve(create_app(backend), port=int(sys.argv[1]), token=read_token(), max_bytes=500_000)
