"""The interface of a live detector."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from oric_lightning.runtime.detections import Detections


class DetectorOutput(NamedTuple):
    detections: list[Detections]  # one per image
    maps: dict[str, np.ndarray]  # tap -> (images, channels, height, width)


class Detector(ABC):
    """A detector that we run ourselves. Constructing one is cheap: weights load on first use."""

    batch_size: int = 16  # images per `detect` call in a pass over a data set
    _given: tuple[tuple[Any, ...], dict[str, Any]] | None

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        detector = super().__new__(cls)
        vars(detector)["_given"] = positional, named
        return detector

    def __getstate__(self) -> dict[str, Any]:
        """What the constructor did not keep may not be picklable."""
        return vars(self) | {"_given": None}

    def arguments(self) -> dict[str, Any] | None:
        """The constructor's arguments by name, with which a run can build it again. None if unknown."""
        if self._given is None:
            return None
        positional, named = self._given
        parameters = list(inspect.signature(type(self).__init__).parameters.values())[1:][: len(positional)]
        if any(parameter.kind != parameter.POSITIONAL_OR_KEYWORD for parameter in parameters):
            return None
        return {
            parameter.name: value for parameter, value in zip(parameters, positional, strict=True)
        } | named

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
