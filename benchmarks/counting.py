"""A YOLO detector that counts the frames it is given, in a file, so that any process can."""

from dataclasses import dataclass
from pathlib import Path

from oric_lightning.detectors.yolo import YoloDetector


@dataclass(eq=False)
class Counting(YoloDetector):
    tally: str = ""

    def detect(self, images, taps=()):
        with Path(self.tally).open("ab") as file:
            file.write(b"." * len(images))
        return super().detect(images, taps)


def take_count(tally):
    count = len(tally.read_bytes()) if tally.exists() else 0
    tally.unlink(missing_ok=True)
    return count
