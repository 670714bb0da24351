"""Ultralytics detectors: YOLOv5u, v8, 11 and 26."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from oric_lightning.detectors.base import DetectorOutput
from oric_lightning.detectors.torch_detector import TorchDetector, check_count, check_share
from oric_lightning.detectors.weights import file_digest
from oric_lightning.detectors.yolo_weights import find_weights, load_model
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.letterbox import letterbox
from oric_lightning.runtime.nms import non_max_suppression

PRECISIONS = ("float32", "bfloat16", "float16")


@dataclass(eq=False)
class YoloDetector(TorchDetector):
    """Gives the boxes of Ultralytics' `predict(rect=False)`, through the runtime's letterbox and NMS.

    `weights` is a .pt or .safetensors file, or an official name. See `yolo_network` for export and stages.
    """

    library = "ultralytics"

    weights: str | Path
    imgsz: int = 640
    iou: float = 0.7
    precision: str = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("imgsz", self.imgsz, multiple=32)
        check_share("iou", self.iou)
        if self.precision not in PRECISIONS:
            raise InputError(
                f"Expected precision to be one of {', '.join(PRECISIONS)}, got {self.precision!r}."
            )

    @cached_property
    def weights_file(self) -> Path:
        return find_weights(self.weights)

    @cached_property
    def model(self) -> Any:
        """The fused DetectionModel, in eval mode. It stays float32 on the CPU: `detect` runs a copy."""
        import torch

        with torch.inference_mode(False):  # tracing and autograd refuse tensors made in that mode
            model = load_model(self.weights_file)
        check_count("imgsz", self.imgsz, multiple=int(model.stride.max()))
        return model

    @property
    def tap_layers(self) -> dict[str, int]:
        """Each standard tap's index in `model.model`."""
        from oric_lightning.detectors.yolo_network import tap_layers

        return tap_layers(self.model)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(str(self.model.names[index]) for index in range(len(self.model.names)))

    def fingerprint(self) -> dict[str, object]:
        return super().fingerprint() | {
            "weights": file_digest(self.weights_file),
            "imgsz": self.imgsz,
            "iou": float(self.iou),
            "precision": self.precision,
        }

    @cached_property
    def _network(self) -> Any:
        import torch

        from oric_lightning.detectors.yolo_network import lower_precision

        network = copy.deepcopy(self.model).to(self.torch_device, memory_format=torch.channels_last)
        network.model[-1].shape = None  # it makes its anchors again, on this device
        if self.precision != "float32":
            lower_precision(network, getattr(torch, self.precision))
        return network

    def _detect(self, images: Sequence[np.ndarray], taps: Sequence[str]) -> DetectorOutput:
        import torch

        from oric_lightning.detectors.taps import to_numpy
        from oric_lightning.detectors.yolo_network import TappedYolo

        squares = np.stack(
            [cv2.cvtColor(letterbox(image, self.imgsz), cv2.COLOR_BGR2RGB) for image in images]
        )
        pixels = torch.from_numpy(squares).to(self.torch_device, getattr(torch, self.precision))
        outputs, *maps = TappedYolo(self._network, taps)(pixels.div_(255).permute(0, 3, 1, 2))
        detections = [
            non_max_suppression(output, image.shape, self.imgsz, self.conf, self.iou, self.max_det)
            for output, image in zip(outputs.cpu().numpy(), images, strict=True)
        ]
        return DetectorOutput(detections, to_numpy(dict(zip(taps, maps, strict=True))))
