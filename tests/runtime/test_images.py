import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from oric_lightning.runtime import images
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import decode_image, read_image


@pytest.fixture
def picture():
    rows, columns = np.mgrid[:48, :64]
    return Image.fromarray(np.stack([rows * 5, columns * 4, rows + columns], -1).astype(np.uint8))


def encoded(picture, kind, **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def assert_shows(pixels, picture):
    expected = np.asarray(picture.convert("RGB"))[..., ::-1]
    assert (pixels.shape, pixels.dtype) == (expected.shape, np.uint8)
    assert np.abs(pixels.astype(int) - expected).mean() < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_as_pillow_does(picture, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(picture, kind, exif=exif)
    assert_shows(decode_image(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG")],
)
def test_colour_modes_become_bgr(picture, mode, kind):
    assert_shows(decode_image(encoded(picture.convert(mode), kind)), picture.convert(mode))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_16_bits_are_scaled_not_clipped(picture, kind):
    grey = picture.convert("L")
    assert_shows(decode_image(encoded(Image.fromarray(np.asarray(grey, np.uint16) * 257), kind)), grey)


def test_a_path_may_hold_any_letters(picture, tmp_path):
    path = tmp_path / "Straße 写真.b.png"
    picture.save(path)
    assert_shows(read_image(path), picture)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.9])
def test_a_truncated_file_is_named(picture, tmp_path, kind, share):
    data = encoded(picture, kind)
    (tmp_path / "cut").write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match=r"cut: .*corrupt"):
        read_image(tmp_path / "cut")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.jpg: cannot read"):
        read_image(tmp_path / "absent.jpg")


@pytest.mark.parametrize(("kind", "decodes"), [("JPEG", False), ("PNG", False), ("BMP", True)])
def test_the_pixel_limit_is_checked_before_decoding_where_it_can_be(picture, monkeypatch, kind, decodes):
    monkeypatch.setattr(images, "MAX_PIXELS", 3000)
    if not decodes:
        monkeypatch.delattr(images.cv2, "imdecode")
    with pytest.raises(InputError, match="64x48 is over the limit of 3,000"):
        decode_image(encoded(picture, kind))
