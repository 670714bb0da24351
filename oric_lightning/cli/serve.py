"""`oric serve`: the strong detector as an edge server."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from oric_lightning.boxes.rows import some
from oric_lightning.cli.building import build
from oric_lightning.cli.config import run_task
from oric_lightning.detectors.base import Detector
from oric_lightning.detectors.torch_detector import TorchDetector
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.wire import detector_digest, read_token
from oric_lightning.server.app import create_app
from oric_lightning.server.backends import Backend, ImageBackend
from oric_lightning.server.hosting import check_bind, serve
from oric_lightning.server.strong import ServedBundle


def main(arguments: Sequence[str]) -> None:
    keys = [word.partition("=")[0].lstrip("+") for word in arguments]
    # strong.role chooses between the demo's detectors.
    chosen = any(key.partition("@")[0] in ("strong", "strong.role") for key in keys)
    changed = None
    if "bundle" in keys and not chosen:  # strong.KEY then changes the bundle's own, unknown to Hydra
        changed = [key for key in keys if key.startswith("strong.")]
        arguments = [f"++{word}" if word.startswith("strong.") else word for word in arguments]
    run_task(partial(_serve, changed), arguments, "serve")


def _serve(changed: list[str] | None, config: DictConfig) -> None:
    bundle = None if config.bundle is None else ServedBundle(Path(str(config.bundle)).expanduser())
    if bundle is None or changed is None:
        detector = build(config.strong)
    elif bundle.strong.live:
        detector = bundle.own_detector({key.split(".")[-1]: OmegaConf.select(config, key) for key in changed})
    elif set(changed) <= {"strong.device"}:
        detector = build(config.strong)
    else:
        raise InputError(
            f"{bundle.folder} knows no strong detector. Name one: strong=yolo strong.weights=FILE."
        )
    if not isinstance(detector, Detector):
        raise InputError("The server needs a detector that it can run: strong=yolo strong.weights=FILE.")
    serve_detector(detector, bundle, config)


def serve_detector(detector: Detector, bundle: ServedBundle | None, config: DictConfig) -> None:
    """`config` has the settings of conf/serve.yaml."""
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
    if bundle is not None:
        if not config.other_detector:
            bundle.check(detector)
        backend = bundle.backend(detector, config.max_pixels)
        if backend.missing:
            print(f"The strong detector never gives these classes of the bundle: {some(backend.missing, 10)}")
    digest = detector_digest(detector.fingerprint())
    app = create_app(backend, config.batch_size, config.queue_size, digest, config.other_detector)
    with suppress(KeyboardInterrupt):
        serve(app, host, config.port, token, config.max_bytes)


def _batch_size(detector: Detector) -> int:
    """On a CPU, more than one frame a thread overflows the caches and makes every frame slower."""
    if isinstance(detector, TorchDetector) and detector.torch_device.type == "cpu":
        import torch

        return min(torch.get_num_threads(), detector.batch_size)
    return detector.batch_size
