import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from oric_lightning.runtime.images import decode_image
from oric_lightning.runtime.sources import open_source

SECRET = b"51.5007N-0.1246W"
GPS, ORIENTATION, DESCRIPTION = 0x8825, 274, 270


def photo(form, orientation=1, mode="RGB", **options):
    """With the secret wherever the format has room for it."""
    coarse = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
    image, exif, file = Image.fromarray(coarse).resize((64, 48)).convert(mode), Image.Exif(), io.BytesIO()
    exif[ORIENTATION], exif[DESCRIPTION], exif[GPS] = orientation, SECRET.decode(), {18: SECRET.decode()}
    text = PngImagePlugin.PngInfo()
    text.add_text("place", SECRET.decode())
    if form == "MPO":
        options |= {"save_all": True, "append_images": [image]}
    image.save(file, form, exif=exif.tobytes(), xmp=SECRET, comment=SECRET, pnginfo=text, **options)
    return file.getvalue() + SECRET


def sent(data, folder):
    (folder / "photo.jpg").write_bytes(data)  # the content decides, not the suffix
    (frame,) = open_source(folder / "photo.jpg").frames
    payload = frame.payload().data
    assert (
        SECRET not in payload
        and b"Exif" not in payload
        and GPS not in Image.open(io.BytesIO(payload)).getexif()
    )
    return decode_image(payload), frame.image, len(payload)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True, "icc_profile": SECRET}),
        ("JPEG", {"restart_marker_blocks": 1}),
        ("JPEG", {"mode": "CMYK"}),
        ("JPEG", {"keep_rgb": True}),
        ("MPO", {}),
        ("PNG", {}),
        ("PNG", {"mode": "P", "transparency": 0}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True, "mode": "RGBA"}),
        ("TIFF", {}),
        ("BMP", {}),
    ],
)
def test_the_same_pixels_leave_and_nothing_else(form, options, tmp_path):
    data = photo(form, **options)
    received, seen, length = sent(data, tmp_path)
    np.testing.assert_array_equal(received, seen)
    assert length < len(data)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", [2, 3, 6])
def test_a_turned_photo_arrives_upright(form, orientation, tmp_path):
    received, seen, _ = sent(photo(form, orientation), tmp_path)
    assert received.shape == seen.shape and np.abs(received.astype(int) - seen).mean() < 5


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
def test_a_damaged_file_that_decodes_still_gives_a_payload(form, tmp_path):
    rng, whole, decoded = np.random.default_rng(0), photo(form), 0
    for _ in range(150):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        (tmp_path / "photo.jpg").write_bytes(data)
        (frame,) = open_source(tmp_path / "photo.jpg").frames
        if frame.image is not None:
            decoded += 1
            assert decode_image(frame.payload().data).shape == frame.image.shape
    assert decoded
