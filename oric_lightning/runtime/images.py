"""Image files and bytes, to and from upright BGR uint8 pixels."""

from __future__ import annotations

import mmap
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Iterator, Union

import cv2
import numpy as np

from .errors import InputError

MAX_PIXELS = 250_000_000  # above a 200-megapixel phone photo; 750 MB once decoded
JPEG_QUALITY = 90

# Every build of OpenCV decodes the common types. The others are images too: one that it lacks is named.
COMMON_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp")
IMAGE_SUFFIXES = (*COMMON_SUFFIXES, ".avif", ".dng", ".gif", ".heic", ".heif", ".jp2", ".pgm", ".ppm")

_Bytes = Union[bytes, mmap.mmap]
_UNDECODED = re.compile(r"[\ud800-\udfff]")
_JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # those that a length follows
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 256, 257, 274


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
    _check_size(name, *(header_size(data) or (0, 0)))
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(
            f"{name}: expected a whole JPEG, PNG, WebP, TIFF or BMP image, but it is corrupt or in "
            "another format. Replace it, or leave it out."
        )
    _check_size(name, *image.shape[1::-1])
    return image


def encode_jpeg(image: np.ndarray, quality: int = JPEG_QUALITY) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def writable(name: str) -> str:
    """A name that CSV, JSON and Parquet can hold: bytes of a file name that are not UTF-8 become `\\xe9`."""
    return _UNDECODED.sub(lambda byte: f"\\x{ord(byte[0]) % 256:02x}", name)


def frame_order(name: str | Path) -> tuple[str, str]:
    """A sort key that puts frame2 before frame10."""
    text = Path(name).as_posix()
    return re.sub(r"\d+", lambda digits: digits.group().zfill(32), text), text


def upright_size(path: str | Path) -> tuple[int, int]:
    """The (width, height) of `read_image(path)`, without decoding it where the header tells."""
    with suppress(OSError, ValueError), Path(path).open("rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            size = header_size(data)
        if size:
            return size
    height, width = read_image(path).shape[:2]
    return width, height


def header_size(data: _Bytes) -> tuple[int, int] | None:
    """The upright (width, height) that a JPEG, PNG, WebP, TIFF, BMP or AVIF header states.

    OpenCV tells a size only by decoding, and a device has no Pillow.
    """
    try:
        width, height, exif = _header(data)
    except (struct.error, LookupError, ValueError, OverflowError):
        return None
    if _orientation(exif) in (5, 6, 7, 8):
        width, height = height, width
    return (width, height) if width > 0 and height > 0 else None


def is_turned(data: bytes) -> bool:
    """Whether the EXIF of a file that has a `header_size` turns or mirrors its pixels."""
    return 2 <= _orientation(_header(data)[2]) <= 8


def _orientation(exif: _Bytes) -> int:
    with suppress(struct.error, LookupError, OverflowError):  # the decoder passes over damaged EXIF too
        return _tiff_tags(exif)[_ORIENTATION_TAG]
    return 1


def _check_size(name: str, width: int, height: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(f"{name}: {width}x{height} is over the limit of {MAX_PIXELS:,} pixels. Shrink it.")


def _header(data: _Bytes) -> tuple[int, int, _Bytes]:
    """The stored width and height, and the EXIF block."""
    start, exif = data[:32], b""
    if start.startswith(b"\xff\xd8"):
        for marker, body in _jpeg_segments(data):
            if marker in _JPEG_FRAME_MARKERS:
                height, width = struct.unpack_from(">HH", body, 1)
                return width, height, exif
            if marker == 0xE1 and body.startswith(b"Exif") and not exif:
                exif = body[6:]
    elif start.startswith(b"\x89PNG"):
        width, height = struct.unpack_from(">II", start, 16)
        return width, height, _exif_chunk(data, png=True)
    elif start[8:16] == b"WEBPVP8 ":
        width, height = struct.unpack_from("<HH", start, 26)
        return width & 0x3FFF, height & 0x3FFF, exif
    elif start[8:16] == b"WEBPVP8L":
        (bits,) = struct.unpack_from("<I", start, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1, exif
    elif start[8:16] == b"WEBPVP8X":
        width, height = (int.from_bytes(start[at : at + 3], "little") + 1 for at in (24, 27))
        return width, height, _exif_chunk(data, png=False)
    elif start.startswith((b"II", b"MM")):
        tags = _tiff_tags(data)
        return tags[_WIDTH_TAG], tags[_HEIGHT_TAG], data
    elif start.startswith(b"BM"):
        width, height = struct.unpack_from("<HH" if start[14] == 12 else "<ii", start, 18)
        return width, abs(height), exif
    elif start[4:11] == b"ftypavi":
        # Tiles and thumbnails state sizes too. OpenCV does not apply AVIF's own rotation.
        stated = re.findall(rb"(?s)\x14ispe\0{4}(.{8})", data[: data.find(b"mdat")])
        width, height = max((struct.unpack(">II", size) for size in stated), key=lambda s: s[0] * s[1])
        return width, height, exif
    return 0, 0, exif


def _jpeg_segments(data: _Bytes) -> Iterator[tuple[int, bytes]]:
    found = _JPEG_MARKER.search(data, 2)
    while found:
        end = found.end() + struct.unpack_from(">H", data, found.end())[0]
        yield found[1][0], data[found.end() + 2 : end]
        found = _JPEG_MARKER.search(data, end)


def chunks(data: _Bytes, png: bool) -> Iterator[tuple[bytes, int, int]]:
    """The name of each chunk of a PNG or WebP file, and where its body starts and ends."""
    at = 8 if png else 12
    while at + 8 <= len(data):
        length, name = (
            struct.unpack_from(">I4s", data, at) if png else struct.unpack_from("<4sI", data, at)[::-1]
        )
        yield name, at + 8, at + 8 + length
        at += 8 + length + (4 if png else length % 2)


def _exif_chunk(data: _Bytes, png: bool) -> bytes:
    return next((data[start:end] for name, start, end in chunks(data, png) if name.upper() == b"EXIF"), b"")


def _tiff_tags(data: _Bytes) -> dict[int, int]:
    """The whole numbers in the first directory of a TIFF file, which an EXIF block also is."""
    order = {b"II": "<", b"MM": ">"}[data[:2]]
    big = struct.unpack_from(order + "H", data, 2) == (43,)
    header, count, entry = (
        order + form for form in (("8xQ", "Q", "HH8x8s") if big else ("4xI", "H", "HH4x4s"))
    )
    (at,) = struct.unpack_from(header, data)
    first = at + struct.calcsize(count)
    entries = data[first : first + struct.unpack_from(count, data, at)[0] * struct.calcsize(entry)]
    forms = {3: "H", 4: "I", 16: "Q"}
    return {
        tag: struct.unpack_from(order + forms[kind], value)[0]
        for tag, kind, value in reversed(list(struct.iter_unpack(entry, entries)))  # a tag's first entry wins
        if kind in forms
    }
