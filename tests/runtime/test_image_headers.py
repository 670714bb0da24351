"""Sizes from headers, against the decoder."""

import io
import os

import numpy as np
import pytest
from PIL import Image

from oric_lightning.runtime.images import decode_image, header_size, upright_size
from oric_lightning.runtime.sources import open_source

FORMS = [
    ("RGB", "JPEG", {}),
    ("L", "JPEG", {"progressive": True}),
    ("CMYK", "JPEG", {}),
    ("RGBA", "PNG", {}),
    ("I;16", "PNG", {}),
    ("RGB", "WEBP", {}),
    ("RGB", "WEBP", {"lossless": True}),
    ("RGB", "TIFF", {}),
    ("I;16B", "TIFF", {}),
    ("RGB", "TIFF", {"big_tiff": True}),
    ("RGB", "BMP", {}),
    ("RGBA", "AVIF", {}),
]


def encoded(mode, format, options, orientation=None):
    file, exif = io.BytesIO(), Image.Exif()
    if orientation:
        exif[0x0112] = orientation
        options = {**options, "exif": exif}
    Image.new(mode, (300, 32)).save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize("form", FORMS)
def test_headers_agree_with_the_decoder(form):
    for orientation in range(9):
        data = encoded(*form, orientation)
        assert header_size(data) == decode_image(data).shape[1::-1]


@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_header_gives_a_size_or_none(form):
    rng, data = np.random.default_rng(0), np.frombuffer(encoded(*form, 6)[:400], np.uint8)
    for _ in range(200):
        damaged = data[: rng.integers(1, len(data))].copy()
        damaged[rng.integers(len(damaged), size=3)] = rng.integers(256, size=3)
        size = header_size(damaged.tobytes())
        assert size is None or min(size) > 0


@pytest.mark.parametrize("suffix", ["jpg", "png", "ppm", "gif"])
def test_a_file_of_any_type_has_a_size(suffix, tmp_path):
    Image.new("RGB", (48, 32)).save(tmp_path / f"a.{suffix}")
    assert upright_size(tmp_path / f"a.{suffix}") == (48, 32)


def test_a_latin_1_name_can_be_written(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / os.fsdecode(b"caf\xe9.jpg"))
    assert [frame.name for frame in open_source(tmp_path).frames] == ["caf\\xe9"]
