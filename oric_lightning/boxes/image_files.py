"""What we need of image files without decoding them."""

from __future__ import annotations

from pathlib import Path

from oric_lightning.runtime.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_ORIENTATION_TAG = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)


def upright_size(file: str | Path) -> tuple[int, int]:
    """The (width, height) after the EXIF orientation is applied, from the header alone."""
    from PIL import Image

    # Pillow's limit on pixels is lower than the decoder's, and no pixel is read here.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with Image.open(file) as image:
            width, height = image.size
            # The base method reads no pixels; PNG's own decodes the image to look for late EXIF data.
            # Pillow has already turned a TIFF's size.
            turned = (
                image.format != "TIFF" and Image.Image.getexif(image).get(_ORIENTATION_TAG) in _QUARTER_TURNS
            )
    except Exception as error:  # Pillow's plugins raise many types, and Ultralytics patches Image.open
        raise InputError(f"{file}: cannot be read as an image ({error}). Replace or remove it.") from None
    finally:
        Image.MAX_IMAGE_PIXELS = limit
    return (height, width) if turned else (width, height)
