"""Classes that the tests name in overrides."""

import os
import time
from pathlib import Path

from datamodules.demo import demo_detector
from oric_lightning.detectors.base import Detector
from oric_lightning.estimators.cnn import CNN
from oric_lightning.estimators.mlp import MLP


class CountingDetector(Detector):
    """The demo's detector, which notes the size of each batch in a file."""

    def __init__(self, role, device, log):
        self.detector, self.log = demo_detector(role, device), log

    @property
    def classes(self):
        return self.detector.classes

    def fingerprint(self):
        return self.detector.fingerprint()

    def detect(self, images, taps=()):
        with Path(self.log).open("a") as file:
            print(len(images), file=file)
        return self.detector.detect(images, taps)


class DyingMLP(MLP):
    """Takes its process down, as the system does when memory runs out."""

    def __init__(self, spec, **arguments):
        if arguments["dropout"] == 0:
            os._exit(9)
        super().__init__(spec, **arguments)


class EndlessMLP(MLP):
    """Makes a file, and never gets ready."""

    def __init__(self, spec, log, **arguments):
        Path(log).touch()
        time.sleep(600)


class WatchedCNN(CNN):
    """Notes which images each process trains on. A map's first cell holds its image's number."""

    def __init__(self, spec, log):
        super().__init__(spec, widths=[4])
        self.log = log

    def outputs(self, inputs):
        if self.training:
            with Path(self.log, str(os.getpid())).open("a") as file:
                print(*inputs["tap"][:, 0, 0, 0].mul(128).round().int().tolist(), file=file)
        return super().outputs(inputs)
