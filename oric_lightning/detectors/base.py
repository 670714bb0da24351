"""The interface of a live detector."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oric_lightning.runtime.detections import Detections


class DetectorOutput(NamedTuple):
    detections: list[Detections]  # one per image
    maps: dict[str, np.ndarray]  # tap -> (images, channels, height, width)


class Detector(ABC):
    """A detector that we run ourselves. Constructing one is cheap: weights load on first use."""

    batch_size: int = 16  # images per `detect` call in a pass over a data set

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]:
        """The names that its class ids index."""

    @abstractmethod
    def fingerprint(self) -> dict[str, object]:
        """Everything that changes its output, as JSON values. The cache is keyed on this."""

    @abstractmethod
    def detect(self, images: Sequence[np.ndarray], taps: Sequence[str] = ()) -> DetectorOutput:
        """The boxes and tapped maps of BGR uint8 images of any sizes, from one forward pass."""

    def start_worker(self, rank: int, workers: int) -> None:  # noqa: B027
        """Take a share of the machine. Called on the copy in each process of a sharded pass."""
