"""`oric run`, and a bundle's own run.py."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Iterator, Sequence

from .budget import POLICIES, Budget
from .bundle import PRECISIONS, PROVIDERS, Bundle
from .device import Device
from .errors import InputError
from .outputs import Annotations, Breakdown, json_line
from .sources import Frame, open_source
from .stream import Limits
from .wire import read_token

log = logging.getLogger(__name__)

DRAWN_CONFIDENCE = 0.25


def main(arguments: Sequence[str], bundle: Path | None = None) -> None:
    options = _parser(bundle).parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    # A service manager's stop then ends the run as Ctrl-C does, with its files whole.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run(options)
    except InputError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # as after `| head`; Python would report it again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        sys.exit(f"error: cannot write {error.filename or 'the results'} ({error.strerror}).")
    finally:
        signal.signal(signal.SIGTERM, previous)


def _parser(bundle: Path | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="run.py" if bundle else "oric run",
        description="Run a bundle: a line of JSON for each frame, and then a time breakdown on stderr.",
    )
    add = parser.add_argument
    if bundle:
        parser.set_defaults(bundle=bundle)
    else:
        add("bundle", metavar="BUNDLE", help="a folder made by `oric export`")
    add("source", metavar="SOURCE", help="an image, a folder of images, a video, or a camera's index or URL")
    add("--server", metavar="URL", help="where `oric serve` runs; without it, every frame stays local")
    add("--token-file", metavar="FILE", help="the default is the token in ORIC_TOKEN, if any")
    add("--send-tensors", action="store_true", help="send the tensors at the cut, to `oric tail`")
    add("--deadline", type=float, default=Limits.deadline, help="seconds to wait for an answer (%(default)s)")
    add("--ratio", type=float, default=Budget.ratio, help="the share of frames to offload (%(default)s)")
    add("--ratio-file", type=_path, metavar="FILE", help="follow the ratio written here, while running")
    add("--policy", choices=POLICIES, default=Budget.policy, help="(%(default)s)")
    add("--depth", type=float, help="the largest burst: frames for bucket, bytes for bytes")
    add("--rate", type=float, help="bytes a frame, for the policy bytes")
    add("--out", type=_path, metavar="FILE", help="write the lines here, not to stdout")
    add("--annotate", type=_path, metavar="PATH", help="draw the boxes, into a folder, an .mp4 or an .avi")
    add(
        "--conf",
        type=float,
        help=f"the lowest confidence (all boxes are written; {DRAWN_CONFIDENCE} is drawn)",
    )
    add("--precision", choices=PRECISIONS, default=PRECISIONS[0], help="float16 is for GPUs (%(default)s)")
    add("--provider", choices=("auto", *PROVIDERS), default="auto", help="ONNX Runtime's (%(default)s)")
    add("--threads", type=int, help="for the weak detector on a CPU (one a core)")
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _run(options: argparse.Namespace) -> None:
    _check_outputs(options)
    device = Device(
        Bundle(options.bundle, options.precision, options.provider, options.threads),
        options.server,
        Budget(options.policy, options.ratio, options.depth, options.rate),
        token=read_token(options.token_file),
        limits=Limits(options.deadline),
        send_tensors=options.send_tensors,
    )
    device.require_detector()
    if options.ratio_file:
        device.ratio = _read_ratio(options.ratio_file)
    if options.server is None:
        log.warning("No --server was given, so the frames that are chosen keep their local boxes.")
    source = open_source(options.source)
    if options.ratio_file:
        source = source._replace(frames=_following(options.ratio_file, device, source.frames))
    with ExitStack() as stack:
        out = stack.enter_context(options.out.open("w", encoding="utf-8")) if options.out else sys.stdout
        drawn = DRAWN_CONFIDENCE if options.conf is None else options.conf
        annotations = options.annotate and stack.enter_context(
            closing(Annotations(options.annotate, device.classes, drawn, source.fps))
        )
        breakdown = Breakdown()
        with suppress(KeyboardInterrupt), closing(device.run(source)) as results:
            for result in results:
                out.write(json_line(result, device.classes, options.conf or 0.0) + "\n")
                out.flush()
                breakdown.add(result)
                if annotations:
                    annotations.add(result)
    print(breakdown, file=sys.stderr)


def _check_outputs(options: argparse.Namespace) -> None:
    if options.conf is not None and not 0 <= options.conf <= 1:
        raise InputError(f"--conf: expected a confidence from 0 to 1, got {options.conf}.")
    source = _path(options.source).resolve()
    if options.out and options.out.resolve() == source:
        raise InputError(f"--out {options.out} would overwrite the source. Choose another file.")
    if options.annotate:
        target = options.annotate.resolve()
        beside = target == source.parent and source.is_file()
        if target == source or beside or source in target.parents:
            raise InputError(
                f"--annotate {options.annotate} would write among the source's files. Choose another."
            )


def _following(ratio_file: Path, device: Device, frames: Iterator[Frame]) -> Iterator[Frame]:
    for frame in frames:
        with suppress(InputError):  # the file is empty for a moment while it is rewritten
            device.ratio = _read_ratio(ratio_file)
        yield frame


def _read_ratio(file: Path) -> float:
    try:
        return float(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"--ratio-file: expected {file} to hold one number, such as 0.2.") from error
