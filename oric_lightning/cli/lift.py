"""`oric lift FOLDER --out OUT`: 3D boxes and overlay pictures from an RGB-D folder."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from oric_lightning.boxes.folders import existing
from oric_lightning.depth.folder import Folder, read_folder
from oric_lightning.depth.replay import Replay, Step
from oric_lightning.depth.scene import REFRESH, Scene
from oric_lightning.depth.sources import FileSource, LocalSource, ServerSource, Source
from oric_lightning.runtime.client import ServerError
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import encode_jpeg
from oric_lightning.runtime.wire import read_token

FORMAT = 1


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    folder = read_folder(existing(options.folder, "folder"))
    if options.up is not None:
        if not 0 < np.linalg.norm(options.up) < math.inf:
            raise InputError(f"--up: expected a direction such as 0 0 1, got {options.up}.")
        folder = folder._replace(up=np.array(options.up))
    if folder.untracked:
        print(f"Left out {len(folder.untracked)} frames with no finite pose, from {folder.untracked[0]} on.")
    try:
        source = _source(options, folder)
        scene = Scene(refresh=1 if isinstance(source, FileSource) else options.refresh)
        _write(
            Replay(folder, source, scene, options.conf, options.depth_scale, options.colour_focal),
            options.out,
        )
    except ServerError as error:
        raise InputError(f"{options.server}: {error} Check that `oric serve` runs there.") from None
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written ({error.strerror}).") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="oric lift", description="Lift 2D boxes to 3D boxes with depth and poses."
    )
    parser.add_argument("folder", help="an RGB-D sequence with poses, or one SUN RGB-D frame")
    parser.add_argument(
        "--out", type=Path, required=True, help="for objects.json, frames.jsonl and overlays/"
    )
    source = parser.add_argument_group("2D boxes (the default is the folder's boxes files)")
    detector = source.add_mutually_exclusive_group()
    detector.add_argument("--weights", help="an Ultralytics detector to run here")
    detector.add_argument("--server", metavar="URL", help="an edge server to offload to")
    source.add_argument("--token-file", help="the default is the token in ORIC_TOKEN, if any")
    source.add_argument(
        "--conf", type=share, default=0.25, help="the lowest confidence to lift (%(default)s)"
    )
    source.add_argument(
        "--refresh",
        type=positive,
        default=REFRESH,
        metavar="FRAMES",
        help="detect at least this often; 1 turns the savings off (%(default)s)",
    )
    camera = parser.add_argument_group("camera")
    camera.add_argument(
        "--depth-scale", type=positive, default=1000, metavar="UNITS", help="per metre (%(default)s)"
    )
    camera.add_argument(
        "--colour-focal", type=positive, metavar="PIXELS", help="if colour is not registered to depth"
    )
    camera.add_argument(
        "--up", type=float, nargs=3, metavar=("X", "Y", "Z"), help="the default is found from depth"
    )
    return parser


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ValueError
    return float(text)


def _source(options: argparse.Namespace, folder: Folder) -> Source:
    if options.server:
        return ServerSource(options.server, read_token(options.token_file))
    if options.weights:
        from oric_lightning.detectors.yolo import YoloDetector

        return LocalSource(YoloDetector(options.weights, conf=options.conf))
    return FileSource(folder.frames)


def _write(replay: Replay, out: Path) -> None:
    up = replay.to_level[2].round(5).tolist()
    (out / "overlays").mkdir(parents=True, exist_ok=True)
    detected = sent = 0
    try:
        with (out / "frames.jsonl").open("w") as lines:
            for step in tqdm(
                replay, total=len(replay.folder.frames), unit="frame", disable=None, leave=False
            ):
                record = {"frame": step.files.name, "detected": step.detected, "bytes": step.sent}
                print(json.dumps(record | {"objects": list(map(replay.describe, step.in_view))}), file=lines)
                (out / "overlays" / f"{step.files.name}.jpg").write_bytes(encode_jpeg(replay.overlay(step)))
                detected, sent = detected + step.detected, sent + step.sent
                if isinstance(replay.source, FileSource):
                    _print_ious(replay, step)
    finally:  # a bad frame or a lost server leaves what was found until then
        objects = list(map(replay.describe, replay.scene.objects))
        (out / "objects.json").write_text(
            json.dumps({"format": FORMAT, "up": up, "objects": objects}, indent=1)
        )
    print(
        f"{out}: {len(objects)} objects; 2D boxes taken on {detected} of {len(replay.folder.frames)} frames"
        + (f", {sent:,} bytes sent" if sent else "")
    )


def _print_ious(replay: Replay, step: Step) -> None:
    names = step.files.boxes.names if step.files.boxes else []
    for name, truth, item in zip(names, replay.true_boxes(step.files), step.lifted, strict=True):
        if truth:
            print(f"{name}: 3D IoU {item.box.iou(truth) if item else 0:.2f}")
