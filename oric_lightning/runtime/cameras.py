"""Live sources: always the newest frame, and a camera that is opened again when it fails."""

from __future__ import annotations

import logging
import os
import re
import threading
import time
from typing import Generator, Iterable, Iterator

import cv2

from .frames import Frame, Source

log = logging.getLogger(__name__)

SILENT_SECONDS = 10.0  # without a frame, after which a network camera is opened again
RETRY_SECONDS, SLOWEST_RETRY_SECONDS = 0.5, 5.0
_MAX_CATCH_UP_SECONDS = 1.0
_MAX_DAMAGED_RUN = 3  # frames
_DECODER_THREADS = 4  # each one holds back a frame


def open_capture(address: str | int) -> cv2.VideoCapture:
    """OpenCV's reader for a video file or a camera, set to give upright frames."""
    network = isinstance(address, str) and "://" in address and " ! " not in address
    if (
        network
        and hasattr(cv2, "CAP_PROP_READ_TIMEOUT_MSEC")
        and cv2.videoio_registry.hasBackend(cv2.CAP_FFMPEG)
    ):
        wait = int(1e3 * SILENT_SECONDS)
        settings = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, wait, cv2.CAP_PROP_READ_TIMEOUT_MSEC, wait]
        if hasattr(cv2, "CAP_PROP_N_THREADS"):
            settings += [cv2.CAP_PROP_N_THREADS, min(os.cpu_count() or 1, _DECODER_THREADS)]
        capture = cv2.VideoCapture(address, cv2.CAP_FFMPEG, settings)
    else:
        capture = cv2.VideoCapture(address)
    if hasattr(cv2, "CAP_PROP_ORIENTATION_AUTO"):
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 has it off
    return capture


def without_secrets(address: str | int) -> str:
    """A camera's URL often holds its password."""
    return re.sub(r"(?<=://)\S*@|\?\S*", "", str(address))


def newest(frames: Iterable[Frame | None], fps: float | None = None) -> Source:
    """A live source that reads `frames` as they come. A None among them only lets it see a stop."""
    latest = _Latest(frames)
    return Source(latest.taken(), live=True, fps=fps, stop=latest.stop)


class _Latest:
    """Holds one frame. Neither FFmpeg nor GStreamer can be told to drop those that wait in its buffers."""

    def __init__(self, frames: Iterable[Frame | None]) -> None:
        self._changed = threading.Condition()
        self._frame: Frame | None = None
        self._error: BaseException | None = None
        self._ended = False
        self._thread = threading.Thread(target=self._read, args=(frames,), name="camera", daemon=True)
        self._thread.start()

    def taken(self) -> Iterator[Frame]:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._frame or self._ended)
                    frame, self._frame = self._frame, None
                if frame is None:
                    break
                yield frame
        finally:
            self.stop()
        if self._error is not None:
            raise self._error

    def stop(self) -> None:
        if not self._ended:
            self._end()
            self._thread.join(1)  # bounded, because a camera's read can hang

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _read(self, frames: Iterable[Frame | None]) -> None:
        try:
            for frame in frames:
                if self._ended:
                    break
                if frame is not None:
                    frame.arrived = frame.arrived or time.monotonic()
                    with self._changed:
                        frame.dropped += self._frame.dropped + 1 if self._frame else 0
                        self._frame = frame
                        self._changed.notify_all()
        except BaseException as error:
            self._error = error
        finally:
            self._end()


class Camera:
    """Frames numbered from 0, for ever. The numbers of those that were lost are left out."""

    def __init__(self, address: str | int) -> None:
        self._address, self.label = address, without_secrets(address)
        self._given = 0
        self._last_arrival: float | None = None
        self._frames_seen, self._seconds_seen = 0, 0.0
        self._open()

    def _open(self) -> None:
        started = time.monotonic()
        self.capture = open_capture(self._address)
        # Frames pile up while a stream is probed, and take a part of that time to read.
        self._fresh_from = time.monotonic() + min((time.monotonic() - started) / 2, _MAX_CATCH_UP_SECONDS)

    def frames(self) -> Iterator[Frame | None]:
        """None stands for each attempt that gave no frame."""
        away_since = None
        try:
            while True:
                if (yield from self._connected(away_since is not None)) or away_since is None:
                    log.warning("Camera %s stopped after %d frames. Reconnecting.", self.label, self._given)
                    away_since = time.monotonic()
                self.capture.release()
                time.sleep(
                    min(max((time.monotonic() - away_since) / 20, RETRY_SECONDS), SLOWEST_RETRY_SECONDS)
                )
                yield None
                self._open()
        finally:
            self.capture.release()

    def _connected(self, was_away: bool) -> Generator[Frame | None, None, bool]:
        """The frames of one connection. Returns whether there were any."""
        damaged, previous, heard = 0, None, time.monotonic()
        while damaged <= _MAX_DAMAGED_RUN:
            readable, image = self.capture.read()
            now = time.monotonic()
            if not readable:  # OpenCV reports a damaged frame as it does the end
                if now - heard >= SILENT_SECONDS:
                    break
                damaged += 1
                continue
            heard = now
            if now < self._fresh_from:
                yield None
                continue
            lost = damaged
            if previous is not None:
                self._frames_seen += 1 + damaged
                self._seconds_seen += now - previous
            elif was_away:
                lost = self._lost_until(now)
            yield Frame(str(self._given + lost), image, arrived=now, dropped=lost)
            self._given += lost + 1
            damaged, previous, self._last_arrival = 0, now, now
        return previous is not None

    def _lost_until(self, now: float) -> int:
        """By the rate at which frames have really come: that in a stream's header is often a guess."""
        gap = now - (self._last_arrival or now)
        lost = max(round(gap * self._frames_seen / max(self._seconds_seen, 1.0)) - 1, 0)
        log.warning(
            "Camera %s is back after %.1f s, in which about %d frames were lost.", self.label, gap, lost
        )
        return lost
