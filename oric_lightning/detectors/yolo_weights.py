"""Find, load and save Ultralytics weights, without running code from them."""

from __future__ import annotations

import importlib
import io
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from oric_lightning.detectors.weights import download
from oric_lightning.detectors.yolo_checkpoints import LEGACY_ADVICE, read_checkpoint, training_size
from oric_lightning.runtime.errors import InputError

FORMAT_VERSION = "1"  # of our .safetensors files
RELEASES = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
OFFICIAL_NAME = re.compile(r"(yolov5[nsmlx]6?u|yolov8[nsmlx](-oiv7)?|yolo(11|26)[nsmlx])\.pt")
LEGACY_NAME = re.compile(r"yolov5[nsmlx]6?\.pt")
DEFAULT_SIZE = 640
LUMA = (0.299, 0.587, 0.114)  # the shares of red, green and blue in OpenCV's grey


def import_ultralytics() -> Any:
    """The package, with analytics and self-installs off, and our threads and print options as they were."""
    if "ultralytics.nn.tasks" not in sys.modules:
        # Torch reads OMP_NUM_THREADS, which Ultralytics sets to 1, so it goes first.
        importlib.import_module("torch")
        opencv_threads = cv2.getNumThreads()
        environment = os.environ.copy()
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
        with np.printoptions():
            importlib.import_module("ultralytics.nn.tasks")
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        cv2.setNumThreads(opencv_threads)
    return sys.modules["ultralytics"]


def find_weights(weights: str | Path) -> Path:
    """The file itself or, for an official name that is no file here, a downloaded copy."""
    path = Path(weights).expanduser()
    if path.is_file():
        return path
    if LEGACY_NAME.fullmatch(path.name):
        raise InputError(f"{weights} {LEGACY_ADVICE}")
    if not OFFICIAL_NAME.fullmatch(str(weights)):
        raise InputError(
            f"{weights}: no such weights file. Give the path of a .pt or .safetensors file, or an "
            "official name such as yolov5nu.pt, yolov8n.pt, yolo11n.pt or yolo26n.pt."
        )
    offline = os.environ.get("YOLO_OFFLINE", "").lower() in ("1", "true")
    return download(f"{RELEASES}/{weights}", offline)


def own_size(path: Path) -> int:
    """The input size that the weights were trained at, rounded up to the stride as Ultralytics does."""
    from safetensors import safe_open

    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy") as file:
                size = int(file.metadata()["imgsz"])
        else:
            size = int(np.max(training_size(path)))
    except Exception:  # none is stated, or the file is damaged, which loading it will say
        return DEFAULT_SIZE
    return -(-size // 32) * 32


def load_model(path: Path) -> Any:
    """The file's DetectionModel: fused, float32, in eval mode, with the head whose output needs NMS."""
    tasks = import_ultralytics().nn.tasks
    try:
        model = _read_safetensors(path) if path.suffix == ".safetensors" else read_checkpoint(path, tasks)
    except InputError:
        raise
    except Exception as error:  # stray bytes make an unpickler raise almost anything
        raise InputError(
            f"{path}: expected Ultralytics weights, but the file is damaged or in another format."
        ) from error
    head = model.model[-1] if isinstance(model, tasks.BaseModel) else model
    if type(head) not in (tasks.Detect, tasks.v10Detect):
        raise InputError(
            f"{path}: expected a YOLO detection model, got {type(head).__name__}. For any other kind, "
            "save its boxes and use `weak=saved` or `strong=saved`."
        )
    if head.cv2 is None:  # saved after fusing: only the one-to-one head is left
        head.cv2, head.cv3, head.one2one_cv2, head.one2one_cv3 = (
            head.one2one_cv2,
            head.one2one_cv3,
            None,
            None,
        )
    _take_colour(model, path)
    head.end2end = False
    head.shape = None  # the saved anchors may be half precision
    return model.float().eval().requires_grad_(False).fuse(verbose=False)


def build_model(architecture: dict[str, Any]) -> Any:
    """An untrained DetectionModel. Unrestricted, Ultralytics would `eval` text that came from a file."""
    tasks = import_ultralytics().nn.tasks
    with tasks._SafeLoad.loading(io.BytesIO()):
        return tasks.DetectionModel(architecture, verbose=False)


def save_safetensors(model: Any, path: Path, imgsz: int = DEFAULT_SIZE) -> None:
    """Write an unfused DetectionModel in half precision, with its architecture, class names and size."""
    from safetensors.torch import save

    state = {
        name: (tensor.half() if tensor.is_floating_point() else tensor).contiguous()
        for name, tensor in model.state_dict().items()
    }
    metadata = {
        "format_version": FORMAT_VERSION,
        "architecture": json.dumps(model.yaml),
        "classes": json.dumps(list(model.names.values())),
        "imgsz": str(imgsz),
    }
    path.write_bytes(save(state, metadata))


def _take_colour(model: Any, path: Path) -> None:
    """A one-channel model's first convolution gets the conversion to grey, so every model takes RGB."""
    import torch

    channels = model.yaml.get("channels", model.yaml.get("ch", 3))
    if channels == 3:
        return
    first = next(layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d))
    if first.in_channels != 1:
        raise InputError(
            f"{path}: expected a model of colour or grey images, but its first layer reads "
            f"{first.in_channels} channels. Save its boxes and use `weak=saved` or `strong=saved`."
        )
    first.weight = torch.nn.Parameter(first.weight.float() * torch.tensor(LUMA).view(1, 3, 1, 1))
    first.in_channels = model.yaml["channels"] = model.yaml["ch"] = 3


def _read_safetensors(path: Path) -> Any:
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        metadata, state = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if metadata.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path}: expected format_version {FORMAT_VERSION} in the metadata, as `save_safetensors` "
            f"writes it, got {metadata.get('format_version')}."
        )
    model = build_model(json.loads(metadata["architecture"]))
    model.load_state_dict(state)
    model.names = dict(enumerate(json.loads(metadata["classes"])))
    return model
