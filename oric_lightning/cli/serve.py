"""`oric serve`: the strong detector as an edge server."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig

from oric_lightning.boxes.classes import ClassMap
from oric_lightning.boxes.rows import some
from oric_lightning.cli.config import build, run_task
from oric_lightning.detectors.base import Detector
from oric_lightning.detectors.torch_detector import TorchDetector
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.wire import read_token
from oric_lightning.server.app import create_app
from oric_lightning.server.backends import Backend, ImageBackend, MappedBackend
from oric_lightning.server.hosting import check_bind, serve


def main(arguments: Sequence[str]) -> None:
    run_task(serve_detector, arguments, "serve")


def serve_detector(config: DictConfig) -> None:
    detector = build(config.strong)
    if not isinstance(detector, Detector):
        raise InputError("The server needs a detector that it can run: strong=yolo strong.weights=FILE.")
    if config.batch_size is None:
        config.batch_size = _batch_size(detector)
    for name in ("port", "batch_size", "queue_size", "max_bytes", "max_pixels"):
        least = 0 if name == "port" else 1
        if not isinstance(config[name], int) or config[name] < least:
            raise InputError(f"{name}: expected a whole number from {least} up, got {config[name]!r}.")
    host = str(config.host)
    token = read_token(None if config.token_file is None else str(config.token_file))
    check_bind(host, token)  # before the weights load

    backend: Backend = ImageBackend(detector, config.max_pixels)
    if config.bundle is not None:
        wanted = _bundle_classes(Path(str(config.bundle)).expanduser())
        backend = MappedBackend(backend, *wanted)
        if backend.missing:
            print(
                f"The strong detector never gives these classes of the bundle: {some(backend.missing, 100)}"
            )
    app = create_app(backend, config.batch_size, config.queue_size)
    with suppress(KeyboardInterrupt):
        serve(app, host, config.port, token, config.max_bytes)


def _batch_size(detector: Detector) -> int:
    """On a CPU, more than one frame a thread overflows the caches and makes every frame slower."""
    if isinstance(detector, TorchDetector) and detector.torch_device.type == "cpu":
        import torch

        return min(torch.get_num_threads(), detector.batch_size)
    return detector.batch_size


def _bundle_classes(bundle: Path) -> tuple[list[str], ClassMap | None]:
    try:
        manifest = json.loads((bundle / "manifest.json").read_bytes())
        return manifest["classes"], manifest.get("class_map")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"bundle: expected a folder made by `oric export`, but {bundle / 'manifest.json'} is missing or "
            "lists no classes."
        ) from error
