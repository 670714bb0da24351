"""`oric tail`: the edge server of a partitioned model."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.runtime.bundle import read_manifest
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.wire import PORT, read_token
from oric_lightning.server.app import create_app
from oric_lightning.server.backends import MappedBackend
from oric_lightning.server.hosting import check_bind, serve

MAX_BYTES = 64_000_000


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="oric tail",
        description="Serve a partitioned model: its tail on tensors, or all of it on images.",
    )
    add = parser.add_argument
    add("bundle", type=Path, metavar="BUNDLE", help="exported from a run of `oric partition`")
    add("weights", metavar="WEIGHTS", help="the whole model, which that run had as its strong detector")
    add("--host", default="127.0.0.1", help="any address but loopback needs a token (%(default)s)")
    add("--port", type=int, default=PORT, help="0 takes a free one (%(default)s)")
    add("--token-file", metavar="FILE", help="the default is the token in ORIC_TOKEN, if any")
    add("--device", default="auto", help="such as cpu or cuda:0 (%(default)s)")
    options = parser.parse_args(arguments)

    token = read_token(options.token_file)
    check_bind(options.host, token)
    manifest = read_manifest(options.bundle.expanduser())
    if not (cut := manifest["weak"].get("cut")):
        raise InputError(f"{options.bundle} does not come from `oric partition`. Serve it with `oric serve`.")
    from oric_lightning.server.tail import TailBackend

    tail = TailBackend(YoloDetector(options.weights, **cut["whole"], device=options.device), cut["layer"])
    if tail.cut["key"] != cut["key"]:
        raise InputError(f"{options.weights} is not the model that this bundle was cut from. Give that file.")
    app = create_app(MappedBackend(tail, manifest["classes"], manifest["class_map"]))
    with suppress(KeyboardInterrupt):
        serve(app, options.host, options.port, token, MAX_BYTES)
