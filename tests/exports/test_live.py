"""A device that is slower than its camera, and cameras that fail."""

import itertools
import signal
import threading
import time
from contextlib import closing

import pytest

from oric_lightning.runtime import cameras
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.device import Device
from oric_lightning.runtime.stream import Limits
from tests.cameras import FPS, HAS_RTSP, Mjpeg, Rtsp, age, stamped

WORK = 3 / FPS


def slow_detector(image):
    time.sleep(WORK)
    return Detections.empty()


def watch(results, seconds):
    """Each result's frame, and its age when it came."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        frame = next(results).frame
        yield frame, age(frame.image)


def assert_all_counted(frames):
    assert sum(1 + frame.dropped for frame in frames) == int(frames[-1].name) + 1


@pytest.mark.parametrize(
    "kind", ["mjpeg", pytest.param("rtsp", marks=pytest.mark.skipif(not HAS_RTSP, reason="needs mediamtx"))]
)
def test_results_stay_fresh_and_the_run_outlives_the_cameras_server(saved, kind, tmp_path, caplog):
    device = Device(saved.bundle, detector=slow_detector)
    with Mjpeg() if kind == "mjpeg" else Rtsp(tmp_path) as camera, closing(device.run(camera.url)) as results:
        seen = list(watch(results, 0.1))
        started = time.monotonic()
        seen += watch(results, 4)
        camera.kill()
        (restart := threading.Timer(1, camera.start)).start()
        while "is back" not in caplog.text:
            seen += watch(results, 0.1)
        restart.join()
        seen += watch(results, 0.5)
        seconds = time.monotonic() - started
    frames, ages = zip(*seen, strict=True)
    assert max(ages) < 2 * WORK + Limits.deadline
    assert_all_counted(frames)
    assert int(frames[-1].name) - int(frames[0].name) == pytest.approx(FPS * seconds, rel=0.3)
    assert caplog.text.count("Reconnecting") == 1 and max(frame.dropped for frame in frames) > FPS / 2


def test_a_truncated_jpeg_and_a_silent_camera_are_survived(saved, monkeypatch, caplog):
    monkeypatch.setattr(cameras, "SILENT_SECONDS", 1.5)
    device = Device(saved.bundle, detector=lambda image: Detections.empty())
    with Mjpeg() as camera, closing(device.run(camera.url.replace("//", "//me:secret@"))) as results:
        frames = [next(results).frame]
        for length in (1, 100, 400, 700):
            camera.truncate = length
            frames += (result.frame for result in itertools.islice(results, 4))
        assert camera.connections == 1
        camera.silent = True
        while "is back" not in caplog.text:
            frames.append(next(results).frame)
    assert_all_counted(frames)
    assert camera.connections == 2 and "secret" not in caplog.text


def ticking():
    """Like a camera's buffer: frames that were not taken in time wait."""
    started = time.monotonic()
    for number in itertools.count():
        time.sleep(max(started + number / FPS - time.monotonic(), 0))
        yield stamped(started + number / FPS)


def test_a_live_iterable_gives_its_newest_frame(saved):
    with closing(Device(saved.bundle, detector=slow_detector).run(ticking(), live=True)) as results:
        frames, ages = zip(*watch(results, 2), strict=True)
    assert_all_counted(frames)
    assert max(ages) < 1 and int(frames[-1].name) > 2 * len(frames)


def test_results_do_not_grow_old_behind_a_stalled_server_and_a_slow_caller(saved, server):
    device = Device(saved.bundle, server.start().url, 1.0, lambda image: Detections.empty(), limits=Limits(1))
    with closing(device.run(ticking(), live=True)) as results:
        first = next(results).frame
        server.process.send_signal(signal.SIGSTOP)
        frames, ages = zip(*(seen for seen in watch(results, 3.5) if not time.sleep(0.2)), strict=True)
    assert_all_counted([first, *frames])
    assert 0.9 < max(ages) < 2.5 and ages[-1] < 1
