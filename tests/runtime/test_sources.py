from unittest import mock

import cv2
import numpy as np
import pytest

from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import decode_image
from oric_lightning.runtime.sources import open_source


def grey(shade):
    return np.full((48, 64, 3), shade, np.uint8)


def write_video(path, count=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 48))
    for number in range(count):
        writer.write(grey(20 * number))
    writer.release()
    return path


def test_a_folder_gives_every_image_in_natural_order(tmp_path):
    png = cv2.imencode(".png", grey(7))[1].tobytes()
    for name in (
        "f10.png",
        "f2.PNG",
        "é 1.2.png",
        "x/a.png",
        "y/a.png",
        "._f2.png",
        ".cache/b.png",
        "notes.txt",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(png)
    (tmp_path / "f3.jpg").write_bytes(b"broken")
    source = open_source(tmp_path)
    frames = list(source.frames)
    assert [frame.name for frame in frames] == ["f2", "f3", "f10", "x/a.png", "y/a.png", "é 1.2"]
    assert (source.total, source.live) == (6, False)
    assert frames[0].payload().data == png and (frames[0].image == 7).all()
    assert frames[1].image is None and "f3.jpg" in frames[1].error


def test_a_format_that_the_server_lacks_is_sent_as_a_jpeg(tmp_path):
    cv2.imwrite(str(tmp_path / "a.ppm"), grey(7))
    (frame,) = open_source(tmp_path / "a.ppm").frames
    assert frame.payload().data.startswith(b"\xff\xd8")


def test_a_video_gives_numbered_frames(tmp_path):
    source = open_source(write_video(tmp_path / "clip.avi"))
    assert (source.total, source.fps, source.live) == (10, 5, False)
    sent = {frame.name: decode_image(frame.payload().data).mean() for frame in source.frames}
    assert sent == pytest.approx({str(number): 20 * number for number in range(10)}, abs=4)


def test_a_damaged_frame_does_not_end_the_video(tmp_path):
    path = write_video(tmp_path / "clip.avi")
    parts = path.read_bytes().split(b"\xff\xd8")
    end = parts[5].index(b"\xff\xd9")
    parts[5] = bytes(end) + parts[5][end:]
    path.write_bytes(b"\xff\xd8".join(parts))
    frames = list(open_source(path).frames)
    assert [frame.error is None for frame in frames] == [number != 4 for number in range(10)]
    assert frames[9].image.mean() == pytest.approx(180, abs=4)


@pytest.mark.parametrize(("address", "opened"), [("0", 0), ("rtsp://me:secret@camera.example/a",) * 2])
def test_a_camera_is_live_and_says_when_it_stops(address, opened, monkeypatch):
    capture = mock.Mock(**{"read.side_effect": [(True, grey(1)), (False, None)], "get.return_value": 30})
    monkeypatch.setattr(cv2, "VideoCapture", {opened: capture}.get)
    source = open_source(address)
    assert source.live and next(source.frames).name == "0"
    with pytest.raises(InputError, match="stopped after 1 frames") as error:
        next(source.frames)
    assert "secret" not in str(error.value) and capture.release.called


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "not found"), ("", "holds none"), ("a.mp4", "corrupt")]
)
def test_bad_sources_are_named(tmp_path, name, message):
    (tmp_path / "a.mp4").write_bytes(b"broken")
    with pytest.raises(InputError, match=message):
        open_source(tmp_path / name)
