"""Image files and bytes, to and from upright BGR uint8 pixels."""

from __future__ import annotations

import re
import struct
from pathlib import Path

import cv2
import numpy as np

from .errors import InputError

MAX_PIXELS = 250_000_000  # above a 200-megapixel phone photo; 750 MB once decoded
JPEG_QUALITY = 90

_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def read_image(path: str | Path) -> np.ndarray:
    """The file's pixels, as `decode_image` gives them."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read the image ({error.strerror}).") from error
    return decode_image(data, name=str(path))


def decode_image(data: bytes, name: str = "image") -> np.ndarray:
    """(height, width, 3) BGR uint8, turned as its EXIF orientation says. Errors start with `name`.

    Grey, CMYK and 16-bit images are converted, and alpha is dropped.
    """
    _check_size(name, *_declared_size(data))
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(
            f"{name}: expected a whole JPEG, PNG, WebP, TIFF or BMP image, but it is corrupt or in "
            "another format. Replace it, or leave it out."
        )
    _check_size(name, *image.shape[:2])
    return image


def encode_jpeg(image: np.ndarray, quality: int = JPEG_QUALITY) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def frame_order(name: str | Path) -> tuple[str, str]:
    """A sort key that puts frame2 before frame10."""
    text = Path(name).as_posix()
    return re.sub(r"\d+", lambda digits: digits.group().zfill(32), text), text


def _check_size(name: str, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(f"{name}: {width}x{height} is over the limit of {MAX_PIXELS:,} pixels. Shrink it.")


def _declared_size(data: bytes) -> tuple[int, int]:
    """Height and width from a PNG or JPEG header, else zeros. OpenCV tells a size only by decoding."""
    if data.startswith(b"\x89PNG") and len(data) >= 24:
        return struct.unpack_from(">II", data, 16)[::-1]
    if data.startswith(b"\xff\xd8"):
        at = 2
        while at + 9 <= len(data) and data[at] == 0xFF:
            marker, length, _, height, width = struct.unpack_from(">BHBHH", data, at + 1)
            if marker in _JPEG_FRAME_MARKERS:
                return height, width
            at += 1 if marker == 0xFF else 2 + length
    return 0, 0
