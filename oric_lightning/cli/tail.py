"""`oric tail`: `oric serve` for a partitioned model, whose weights are named."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import hydra

from oric_lightning.cli.overrides import GROUPS
from oric_lightning.cli.serve import serve_detector
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.runtime.errors import InputError
from oric_lightning.server.strong import ServedBundle


def main(arguments: Sequence[str]) -> None:
    with hydra.initialize_config_dir(str(GROUPS), version_base="1.3"):
        config = hydra.compose("serve")
    parser = argparse.ArgumentParser(
        prog="oric tail",
        description="Serve a partitioned model: its tail on tensors, or all of it on images.",
    )
    add = parser.add_argument
    add("bundle", type=Path, metavar="BUNDLE", help="exported from a run of `oric partition`")
    add("weights", metavar="WEIGHTS", help="the whole model, which that run had as its strong detector")
    add("--host", default=config.host, help="any address but loopback needs a token (%(default)s)")
    add("--port", type=int, default=config.port, help="0 takes a free one (%(default)s)")
    add("--token-file", metavar="FILE", help="the default is the token in ORIC_TOKEN, if any")
    add("--device", default="auto", help="such as cpu or cuda:0 (%(default)s)")
    options = parser.parse_args(arguments)

    bundle = ServedBundle(options.bundle.expanduser())
    if not bundle.cut:
        raise InputError(f"{options.bundle} does not come from `oric partition`. Serve it with `oric serve`.")
    whole = YoloDetector(options.weights, **bundle.cut["whole"], device=options.device)
    if not bundle.was_cut_from(whole):
        raise InputError(f"{options.weights} is not the model that this bundle was cut from. Give that file.")
    config.host, config.port, config.token_file = options.host, options.port, options.token_file
    serve_detector(whole, bundle, config)
