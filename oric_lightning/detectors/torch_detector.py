"""What detectors that are torch modules share: settings, lazy loading, and the choice of device."""

from __future__ import annotations

import copy
import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from importlib.metadata import version
from inspect import signature
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from oric_lightning.detectors.base import Detector, DetectorOutput
from oric_lightning.detectors.weights import file_digest
from oric_lightning.runtime.errors import InputError

if TYPE_CHECKING:
    import torch

    from oric_lightning.detectors.streams import Streams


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
        self._streams: Streams | None = None
        self._loaded: dict[Path, str] = {}

    @property
    def _settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def arguments(self) -> dict[str, Any] | None:
        settings = self._settings
        own_constructor = signature(self.__init__).parameters.keys() != settings.keys()  # type: ignore[misc]
        return super().arguments() if own_constructor else settings

    def fingerprint(self) -> dict[str, object]:
        return {self.library: version(self.library), "conf": float(self.conf), "max_det": self.max_det}

    @cached_property
    def model(self) -> Any:
        """The network in eval mode. It stays float32 on the CPU: `detect` runs copies."""
        import torch

        self._loaded = {path: file_digest(path) for path in self._weights_files()}
        with torch.inference_mode(False):  # tracing and autograd refuse tensors made in that mode
            return self._load().eval().requires_grad_(False)

    def detect(self, images: Sequence[np.ndarray], taps: Sequence[str] = ()) -> DetectorOutput:
        import torch

        from oric_lightning.detectors.streams import Streams

        if not len(images):
            return DetectorOutput([], {})
        with self.__dict__.setdefault("_lock", threading.Lock()):
            if self._streams is None or self._streams.threads != torch.get_num_threads():
                self._streams = Streams(self._copy_network, self.torch_device)
            # Padding to a neighbour's shape would make an image's boxes depend on its batch.
            order = sorted(range(len(images)), key=lambda index: self._input_shape(images[index]))
            parts = self._streams.map(
                partial(self._detect_by_shape, taps), [images[index] for index in order]
            )
        outputs = [output for part in parts for output in part]
        detections = [found for output in outputs for found in output.detections]
        restore = np.argsort(order)
        maps = {tap: np.concatenate([output.maps[tap] for output in outputs])[restore] for tap in taps}
        return DetectorOutput([detections[index] for index in restore], maps)

    def _detect_by_shape(
        self, taps: Sequence[str], network: Any, images: Sequence[np.ndarray]
    ) -> list[DetectorOutput]:
        outputs = []
        for _, alike in groupby(images, self._input_shape):
            while batch := list(islice(alike, self.batch_size)):
                outputs.append(self._detect(network, batch, taps))
        return outputs

    def _digest(self, path: Path) -> str:
        """Once the weights are loaded, the fingerprint is theirs, whatever becomes of the file."""
        return self._loaded.get(path) or file_digest(path)

    def _weights_files(self) -> list[Path]:
        return []

    @abstractmethod
    def _load(self) -> Any: ...

    @abstractmethod
    def _detect(self, network: Any, images: Sequence[np.ndarray], taps: Sequence[str]) -> DetectorOutput:
        """One forward pass, over images that share their `_input_shape`."""

    def _input_shape(self, image: np.ndarray) -> tuple[int, ...]:
        return image.shape

    def _copy_network(self) -> Any:
        return copy.deepcopy(self.model).to(self.torch_device)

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
        return self._settings | {"_streams": None, "_given": None, "_loaded": {}}


def check_share(name: str, value: float) -> None:
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise InputError(f"Expected {name} from 0 to 1, got {value!r}.")


def check_count(name: str, value: int, multiple: int = 1) -> None:
    if not (isinstance(value, int) and value > 0 and value % multiple == 0):
        expected = "whole number" if multiple == 1 else f"multiple of {multiple}"
        raise InputError(f"Expected {name} to be a positive {expected}, got {value!r}.")
