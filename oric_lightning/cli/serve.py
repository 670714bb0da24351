"""`oric serve`: the strong detector as an edge server."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.errors import HydraException
from hydra.utils import instantiate
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from oric_lightning.boxes.classes import ClassMap
from oric_lightning.boxes.rows import some
from oric_lightning.detectors.base import Detector
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.wire import read_token
from oric_lightning.server.app import create_app
from oric_lightning.server.backends import Backend, ImageBackend, MappedBackend
from oric_lightning.server.hosting import check_bind, serve


def main(arguments: Sequence[str]) -> None:
    config, detector = _configure(arguments)
    for name in ("port", "batch_size", "queue_size", "max_bytes", "max_pixels"):
        least = 0 if name == "port" else 1
        if not isinstance(config[name], int) or config[name] < least:
            raise InputError(f"{name}: expected a whole number from {least} up, got {config[name]!r}.")
    if not isinstance(detector, Detector):
        raise InputError("The server needs a detector that it can run: strong=yolo strong.weights=FILE.")
    host = str(config["host"])
    token = read_token(None if config["token_file"] is None else str(config["token_file"]))
    check_bind(host, token)  # before the weights load

    backend: Backend = ImageBackend(detector, config["max_pixels"])
    if config["bundle"] is not None:
        wanted = _bundle_classes(Path(str(config["bundle"])).expanduser())
        backend = MappedBackend(backend, *wanted)
        if backend.missing:
            print(
                f"The strong detector never gives these classes of the bundle: {some(backend.missing, 100)}"
            )
    app = create_app(backend, config["batch_size"], config["queue_size"])
    with suppress(KeyboardInterrupt):
        serve(app, host, config["port"], token, config["max_bytes"])


def _configure(arguments: Sequence[str]) -> tuple[Any, object]:
    parser = argparse.ArgumentParser(
        prog="oric serve",
        description="Serve the strong detector. Example: oric serve strong=yolo strong.weights=FILE",
        epilog=(files("conf") / "serve.yaml").read_text("utf-8"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="changes to the settings below")
    overrides = parser.parse_args(arguments).overrides
    try:
        with initialize_config_module("conf", version_base="1.3"):
            config = compose("serve", overrides)
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True), instantiate(config.strong)
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(
            str(error.__cause__ if isinstance(error.__cause__, InputError) else error)
        ) from error


def _bundle_classes(bundle: Path) -> tuple[list[str], ClassMap | None]:
    try:
        manifest = json.loads((bundle / "manifest.json").read_bytes())
        return manifest["classes"], manifest.get("class_map")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"bundle: expected a folder made by `oric export`, but {bundle / 'manifest.json'} is missing or "
            "lists no classes."
        ) from error
