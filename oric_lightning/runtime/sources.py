"""Where frames come from: an image, a folder of images, a video or a camera."""

from __future__ import annotations

import itertools
import logging
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, NamedTuple

import cv2
import numpy as np

from .errors import InputError
from .images import COMMON_SUFFIXES, IMAGE_SUFFIXES, decode_image, encode_jpeg, frame_order, writable
from .wire import Payload

log = logging.getLogger(__name__)

_MAX_DAMAGED_RUN = 1000  # frames


@dataclass(eq=False)
class Frame:
    """One picture. An unreadable one has an `error` and no `image`."""

    name: str  # an image's file stem, or a video frame's number
    image: np.ndarray | None  # BGR uint8
    encoded: bytes | None = None  # the file that it came from
    error: str | None = None

    def payload(self) -> Payload:
        """The frame's own file, or a JPEG that is made once."""
        if self.encoded is None:
            if self.image is None:
                raise InputError(f"Frame {self.name} has no pixels to send.")
            self.encoded = encode_jpeg(self.image)
        return Payload(self.encoded)

    @property
    def nbytes(self) -> int:
        return (0 if self.image is None else self.image.nbytes) + len(self.encoded or b"")


class Source(NamedTuple):
    frames: Iterator[Frame]
    live: bool = False  # frames arrive whether or not we are ready
    total: int | None = None  # the number of frames, if known; a video's is its header's estimate
    fps: float | None = None


def open_source(source: str | int | Path) -> Source:
    """A folder, an image, a video file, or a camera: an index, a device, a URL or a GStreamer pipeline."""
    text = str(source)
    if "://" in text or " ! " in text:
        return _camera(text)
    path = Path(text).expanduser()
    if path.is_char_device():
        return _camera(text)
    if text.isdecimal() and (isinstance(source, int) or not path.exists()):
        return _camera(int(text))
    if not text or not path.exists():
        raise InputError(f"{text}: not found. Expected an image, a folder of images, a video or a camera.")
    if path.is_dir():
        files = _image_files(path)
        return Source((_read(file, name) for file, name in files.items()), total=len(files))
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Source(iter([_read(path, path.stem)]), total=1)
    capture = cv2.VideoCapture(str(path.resolve()))
    if not capture.isOpened():
        raise InputError(f"{path}: expected a video, but it is corrupt or in a format that OpenCV lacks.")
    total = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
    return Source(_video_frames(capture, path, total), False, total or None, _fps(capture))


def _image_files(folder: Path) -> dict[Path, str]:
    """The images at any depth, frame2 before frame10, each named by its stem unless two share one."""
    found = (file.relative_to(folder) for file in folder.rglob("*") if file.suffix.lower() in IMAGE_SUFFIXES)
    files = sorted(
        (file for file in found if not any(part[0] == "." for part in file.parts)), key=frame_order
    )
    if not files:
        raise InputError(f"{folder}: expected a folder of images, but it holds none.")
    stems = Counter(file.stem for file in files)
    return {folder / file: file.stem if stems[file.stem] == 1 else file.as_posix() for file in files}


def _read(file: Path, name: str) -> Frame:
    name = writable(name)
    try:
        data = file.read_bytes()
        image = decode_image(data, str(file))
    except OSError as error:
        return Frame(name, None, error=f"{file}: cannot read the image ({error.strerror}).")
    except InputError as error:
        return Frame(name, None, error=str(error))
    return Frame(name, image, data if file.suffix.lower() in COMMON_SUFFIXES else None)


def _video_frames(capture: cv2.VideoCapture, path: Path, total: int) -> Iterator[Frame]:
    """OpenCV reports a damaged frame as it does the end, so only a later good frame tells them apart."""
    count = 0
    try:
        for number in itertools.count():
            readable, image = capture.read()
            if readable:
                for lost in range(count, number):
                    yield Frame(str(lost), None, error=f"{path}: frame {lost} is damaged.")
                yield Frame(str(number), image)
                count = number + 1
            elif number >= total or number - count > _MAX_DAMAGED_RUN:
                break
    finally:
        capture.release()
    if not count:
        raise InputError(f"{path}: no frame of the video can be decoded.")
    if count < total:
        log.warning("%s: the video ended after %d frames, but its header says %d.", path, count, total)


def _camera(address: str | int) -> Source:
    label = re.sub(r"(?<=://)\S*@|\?\S*", "", str(address))  # a camera's URL often holds its password
    capture = cv2.VideoCapture(address)
    if not capture.isOpened():
        raise InputError(f"Cannot open camera {label}. Check that it is connected and not in use.")
    capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # a device slower than its camera should see fresh frames
    return Source(_camera_frames(capture, label), live=True, fps=_fps(capture))


def _camera_frames(capture: cv2.VideoCapture, label: str) -> Iterator[Frame]:
    try:
        for number in itertools.count():
            readable, image = capture.read()
            if not readable:
                raise InputError(f"Camera {label} stopped after {number} frames. Check its connection.")
            yield Frame(str(number), image)
    finally:
        capture.release()


def _fps(capture: cv2.VideoCapture) -> float | None:
    fps = capture.get(cv2.CAP_PROP_FPS)
    return fps if fps > 0 else None
