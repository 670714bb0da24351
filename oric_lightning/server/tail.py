"""A backend that runs only the layers after a cut when it is sent the tensors there, and else all of them."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from oric_lightning.detectors.stages import crossing
from oric_lightning.detectors.weights import file_digest
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.detectors.yolo_network import run_layers
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.nms import non_max_suppression
from oric_lightning.runtime.tensors import TENSORS, decode_tensors
from oric_lightning.runtime.wire import Payload
from oric_lightning.server.backends import MAX_PIXELS, ImageBackend


class _Crossing(NamedTuple):
    tensors: list[np.ndarray]
    image_shape: tuple[int, int]


def cut_key(whole: YoloDetector, layer: int) -> str:
    """It changes with the weights, the size and the layer."""
    return hashlib.sha256(f"{file_digest(whole.weights_file)} {whole.imgsz} {layer}".encode()).hexdigest()[
        :16
    ]


def describe_cut(whole: YoloDetector, layer: int) -> dict[str, Any]:
    """What a device and a server must agree on."""
    tensors = sorted(crossing(whole.model, layer, whole.imgsz).items())
    return {
        "layer": layer,
        "key": cut_key(whole, layer),
        "taps": [str(index) for index, _ in tensors],
        "shapes": [list(tensor.shape[1:]) for _, tensor in tensors],
        "whole": {name: getattr(whole, name) for name in ("imgsz", "conf", "iou", "max_det")},
    }


class TailBackend:
    def __init__(self, whole: YoloDetector, layer: int, max_pixels: int = MAX_PIXELS) -> None:
        self.classes, self.cut = whole.classes, describe_cut(whole, layer)
        self._whole, self._images = whole, ImageBackend(whole, max_pixels)
        self._network = copy.deepcopy(whole.model).to(whole.torch_device, memory_format=torch.channels_last)

    def warm_up(self) -> None:
        self._images.warm_up()
        self._tail([_Crossing([np.zeros(shape, np.float32) for shape in self.cut["shapes"]], (1, 1))])

    def decode(self, payload: Payload) -> np.ndarray | _Crossing:
        if payload.media_type != TENSORS:
            return self._images.decode(payload)
        return _Crossing(*decode_tensors(payload.data, self.cut["key"], self.cut["shapes"]))

    def detect(self, inputs: Sequence[np.ndarray | _Crossing]) -> list[Detections]:
        tails = iter(self._tail([item for item in inputs if isinstance(item, _Crossing)]))
        wholes = iter(self._images.detect([item for item in inputs if isinstance(item, np.ndarray)]))
        return [next(tails if isinstance(item, _Crossing) else wholes) for item in inputs]

    @torch.inference_mode()
    def _tail(self, batch: Sequence[_Crossing]) -> list[Detections]:
        if not batch:
            return []
        whole, last = self._whole, len(self._network.model) - 1
        stacks = map(np.stack, zip(*(item.tensors for item in batch), strict=True))
        tensors = {
            int(tap): torch.from_numpy(stack).to(whole.torch_device, memory_format=torch.channels_last)
            for tap, stack in zip(self.cut["taps"], stacks, strict=True)
        }
        outputs = run_layers(self._network, tensors, last)[last].cpu().numpy()
        return [
            non_max_suppression(output, item.image_shape, whole.imgsz, whole.conf, whole.iou, whole.max_det)
            for output, item in zip(outputs, batch, strict=True)
        ]
