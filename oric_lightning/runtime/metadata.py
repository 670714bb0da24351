"""An image file without what is not pixels: EXIF with its GPS position, XMP, comments, thumbnails, trailers.

Only the parts that a decoder needs are copied, so a kind of metadata that is unknown here goes too.
"""

from __future__ import annotations

import re
import struct

import cv2
import numpy as np

from .images import chunks, header_size, is_turned

# Frame headers and Huffman tables; a scan; quantisation tables, the line count and the restart interval.
_JPEG_PIXELS = {*range(0xC0, 0xD0), 0xDA, 0xDB, 0xDC, 0xDD}
_JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")
_START_OF_SCAN, _END_OF_IMAGE, _JFIF, _ADOBE = 0xDA, 0xD9, 0xE0, 0xEE


def pixels_only(data: bytes, image: np.ndarray) -> bytes | None:
    """A file that decodes to `image`, as `data` does. None if `image` is best sent as a new JPEG."""
    if header_size(data) is None:
        return data  # no image file, but a payload of the caller's own
    jpeg, webp = data.startswith(b"\xff\xd8"), data[8:12] == b"WEBP"
    if not is_turned(data):  # the turn is in the EXIF
        if jpeg:
            return _jpeg(data)
        if webp:
            return _webp(data)
        if data.startswith(b"\x89PNG"):
            return _png(data)
    lossy = jpeg or webp or data[4:8] == b"ftyp"
    return None if lossy else cv2.imencode(".png", image)[1].tobytes()


def _jpeg(data: bytes) -> bytes | None:
    parts, found = [data[:2]], _JPEG_MARKER.search(data, 2)
    while found and found[1][0] != _END_OF_IMAGE:
        marker, start = found[1][0], found.end()
        end = start + int.from_bytes(data[start : start + 2], "big")
        body, following = data[start + 2 : end], _JPEG_MARKER.search(data, end)
        if marker == _START_OF_SCAN and following:
            end = following.start()
        if marker in _JPEG_PIXELS:
            parts.append(data[found.start() : end])
        # These two tell the colour space. JFIF's last two bytes are the size of a thumbnail.
        elif marker == _JFIF and body.startswith(b"JFIF\0"):
            parts.append(b"\xff\xe0\0\x10" + body[:12].ljust(14, b"\0"))
        elif marker == _ADOBE and body.startswith(b"Adobe"):
            parts.append(b"\xff\xee\0\x0e" + body[:12].ljust(12, b"\0"))
        found = following
    return b"".join([*parts, found[0]]) if found else None


def _png(data: bytes) -> bytes:
    parts = [data[:8]]
    for name, start, end in chunks(data, png=True):
        if name in (b"IHDR", b"PLTE", b"IDAT", b"IEND"):
            parts.append(data[start - 8 : end + 4])
        if name == b"IEND":
            break
    return b"".join(parts)


def _webp(data: bytes) -> bytes | None:
    for name, start, end in chunks(data, png=False):
        if name in (b"VP8 ", b"VP8L"):
            body = b"WEBP" + data[start - 8 : end] + bytes((end - start) % 2)
            alone = b"RIFF" + struct.pack("<I", len(body)) + body
            # The decoder reads on past a chunk whose length is damaged.
            return None if cv2.imdecode(np.frombuffer(alone, np.uint8), cv2.IMREAD_COLOR) is None else alone
    return None  # an animation
