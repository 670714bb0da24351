"""What detectors that are torch modules share: settings, lazy loading, and the choice of device."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from oric_lightning.detectors.base import Detector, DetectorOutput
from oric_lightning.runtime.errors import InputError

if TYPE_CHECKING:
    import torch


@dataclass(kw_only=True, eq=False)
class TorchDetector(Detector):
    """Keeps at most `max_det` boxes an image, each more confident than `conf`."""

    library: ClassVar[str]  # the package that defines the network; its version is part of the fingerprint

    conf: float = 0.01
    max_det: int = 100
    device: str = "auto"
    batch_size: int = 16

    def __post_init__(self) -> None:
        check_share("conf", self.conf)
        check_count("max_det", self.max_det)
        check_count("batch_size", self.batch_size)

    def fingerprint(self) -> dict[str, object]:
        return {self.library: version(self.library), "conf": float(self.conf), "max_det": self.max_det}

    def detect(self, images: Sequence[np.ndarray], taps: Sequence[str] = ()) -> DetectorOutput:
        import torch

        if not len(images):
            return DetectorOutput([], {})
        # Taps are hooks on the one shared network, so calls take turns.
        with self.__dict__.setdefault("_lock", threading.Lock()), torch.inference_mode():
            return self._detect(images, taps)

    @abstractmethod
    def _detect(self, images: Sequence[np.ndarray], taps: Sequence[str]) -> DetectorOutput: ...

    @cached_property
    def torch_device(self) -> torch.device:
        import torch

        if self.device == "auto":
            return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        try:
            return torch.empty(0, device=self.device).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"device={self.device} is not available here; try auto or cpu. ({error})"
            ) from error

    def start_worker(self, rank: int, workers: int) -> None:
        import torch

        torch.set_num_threads(max(1, torch.get_num_threads() // workers))
        if self.device in ("auto", "cuda") and torch.cuda.is_available():
            self.device = f"cuda:{rank % torch.cuda.device_count()}"

    def __getstate__(self) -> dict[str, Any]:
        """The settings alone: a copy loads its own network."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name in self.__dict__}


def check_share(name: str, value: float) -> None:
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise InputError(f"Expected {name} from 0 to 1, got {value!r}.")


def check_count(name: str, value: int, multiple: int = 1) -> None:
    if not (isinstance(value, int) and value > 0 and value % multiple == 0):
        expected = "whole number" if multiple == 1 else f"multiple of {multiple}"
        raise InputError(f"Expected {name} to be a positive {expected}, got {value!r}.")
