"""One frame to the edge server and its boxes back, by a deadline.

Built on http.client, which reads no proxy variable and follows no redirect: frames and the token go only to
the URL that was given.
"""

from __future__ import annotations

import json
import logging
import secrets
import selectors
import socket
import ssl
import threading
import time
from collections import deque
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from itertools import zip_longest
from typing import Any, NamedTuple, Sequence
from urllib.parse import quote, urlsplit

from . import wire
from .detections import Detections
from .errors import InputError

log = logging.getLogger(__name__)

_MAX_REPLY_BYTES = 16_000_000
_SERVE_THE_BUNDLE = "Start it with `oric serve bundle=BUNDLE`."
_STATUSES = {408: "timeout", 413: "refused", 422: "refused", 429: "overloaded", 503: "overloaded"}


class Reply(NamedTuple):
    detections: Detections
    transmission_ms: float  # the round trip, less the two times below
    queue_ms: float  # waiting in the server
    strong_ms: float  # decoding, and the batch that the frame was in


class ServerError(Exception):
    """This frame got no answer, but the next one may. A wrong setup is an InputError."""

    def __init__(self, status: str, detail: str, sent: bool = True) -> None:
        super().__init__(detail)
        self.status = status  # timeout, unreachable, overloaded, refused or failed
        self.sent = sent  # whether a connection was made, so that bytes left the device


class Client:
    """Safe to share between threads. It keeps connections open, and never sends a payload twice.

    `detector` is the digest of the strong detector that it expects, if it knows one.
    """

    def __init__(
        self, url: str, classes: Sequence[str], token: str | None = None, detector: str | None = None
    ) -> None:
        scheme, self._host, self._port, self._prefix = _split(url)
        self.url, self.classes = url, tuple(classes)
        self._tls = ssl.create_default_context() if scheme == "https" else None
        self._detector = detector
        self._headers = {
            wire.CLASSES_HEADER: wire.classes_digest(classes),
            wire.DEVICE_HEADER: secrets.token_hex(4),
        }
        if detector is not None:
            self._headers[wire.DETECTOR_HEADER] = detector
        if token is not None:
            self._headers["Authorization"] = f"Bearer {wire.check_token(token)}"
        self._idle: deque[HTTPConnection] = deque()

    def served_classes(self, timeout: float = 2.0) -> tuple[str, ...]:
        """Raises InputError for a wrong URL or token, and ServerError if the server is away."""
        return self._served(timeout)[0]

    def _served(self, timeout: float) -> tuple[tuple[str, ...], dict[str, Any]]:
        code, body = self.request("/v1/classes", None, timeout)
        if code >= 500 or code in _STATUSES:
            raise _failure(code, body)
        try:
            about = json.loads(body)
            return tuple(about["classes"]), about
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.url} is not an oric server (HTTP {code}). Check the URL.") from None

    def check(self, timeout: float = 2.0) -> None:
        """Raises as `served_classes` does, and InputError if they or the detector are not this client's."""
        theirs, about = self._served(timeout)
        for index, (served, wanted) in enumerate(zip_longest(theirs, self.classes)):
            if served != wanted:
                raise InputError(
                    f"{self.url} has {len(theirs)} classes and this device {len(self.classes)}; class "
                    f"{index} is {served!r} there and {wanted!r} here. {_SERVE_THE_BUNDLE}"
                )
        if self._detector and about.get("detector") not in (None, self._detector):
            if not about.get("other_detector"):
                raise InputError(f"{self.url} {wire.OTHER_DETECTOR}")
            log.warning(
                "%s runs another strong detector than this bundle's, and says that is meant.", self.url
            )

    def detect(self, payload: wire.Payload, timeout: float = 2.0) -> Reply:
        """The strong detector's boxes, within `timeout` seconds in all."""
        started = time.perf_counter()
        code, body = self.request("/v1/detect", payload, timeout)
        round_trip_ms = 1e3 * (time.perf_counter() - started)
        if code != 200:
            raise _failure(code, body)
        try:
            found, queue_ms, strong_ms = wire.decode_reply(body, len(self.classes))
        except ValueError as error:
            raise ServerError("failed", f"Bad reply: {error}.") from error
        return Reply(found, max(round_trip_ms - queue_ms - strong_ms, 0.0), queue_ms, strong_ms)

    def close(self) -> None:
        """Drop the open connections. The client can still be used."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def request(self, path: str, payload: wire.Payload | None, timeout: float) -> tuple[int, bytes]:
        """The status and body of a GET or, with a payload, a POST."""
        deadline = time.monotonic() + timeout
        connection = None
        try:
            connection = self._reuse() or self._connect(timeout)
            code, body = self._exchange(connection, path, payload, deadline)
        except ssl.SSLCertVerificationError as error:
            raise InputError(f"{self.url}: {error.verify_message}. Name its CA in SSL_CERT_FILE.") from error
        except (OSError, HTTPException) as error:
            sent = connection is not None
            if connection is not None:
                connection.close()
            if isinstance(error, socket.timeout) or time.monotonic() >= deadline:
                raise ServerError("timeout", f"No answer within {timeout:g} s.", sent) from error
            raise ServerError("unreachable", f"No connection: {error!r}.", sent) from error
        if connection.sock is not None:
            self._idle.append(connection)
        self._check_setup(code, body)
        return code, body

    def _exchange(
        self, connection: HTTPConnection, path: str, payload: wire.Payload | None, deadline: float
    ) -> tuple[int, bytes]:
        # A socket's own timeout restarts with every byte, so a trickle could outlast it.
        connection.sock.settimeout(None)
        watchdog = threading.Timer(deadline - time.monotonic(), _hang_up, [connection.sock])
        watchdog.start()
        try:
            if payload is None:
                connection.request("GET", self._prefix + path, headers=self._headers)
            else:
                headers = {**self._headers, "Content-Type": payload.media_type}
                connection.request("POST", self._prefix + path, payload.data, headers)
            with connection.getresponse() as response:
                body = response.read(_MAX_REPLY_BYTES)
                if response.length or response.read(1):
                    raise HTTPException("the reply was cut short, or is too long")
            if time.monotonic() >= deadline:
                raise HTTPException("the reply came too late")
            return response.status, body
        finally:
            watchdog.cancel()
            watchdog.join()

    def _reuse(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                with selectors.DefaultSelector() as selector:
                    selector.register(connection.sock, selectors.EVENT_READ)
                    if not selector.select(0):  # an idle socket is readable once the server has closed it
                        return connection
                connection.close()
        return None

    def _connect(self, timeout: float) -> HTTPConnection:
        connection = (
            HTTPSConnection(self._host, self._port, timeout=timeout, context=self._tls)
            if self._tls
            else HTTPConnection(self._host, self._port, timeout=timeout)
        )
        connection.connect()
        return connection

    def _check_setup(self, code: int, body: bytes) -> None:
        if code == 401:
            raise InputError(
                f"{self.url} refused the token. Set {wire.TOKEN_VARIABLE} to the one that the server has."
            )
        if code == 403:
            raise InputError(f"{self.url} refused this device: {_detail(body)}")
        if code == 409:
            raise InputError(f"{self.url} has another class list. {_SERVE_THE_BUNDLE}")
        if code == wire.OTHER_DETECTOR_CODE:
            raise InputError(f"{self.url} {wire.OTHER_DETECTOR}")
        if 300 <= code < 400:
            raise InputError(f"{self.url} redirects, and frames never follow. Give the server's own URL.")


def _split(url: str) -> tuple[str, str, int, str]:
    """Scheme, host, port and path. A bare host means the edge server's usual port."""
    with suppress(ValueError):
        parts = urlsplit(url.strip() if "://" in url else f"//{url.strip()}")
        usual = {"": wire.PORT, "http": 80, "https": 443}.get(parts.scheme)
        host = (parts.hostname or "").encode("idna").decode()
        if usual and host and " " not in host and not ("@" in parts.netloc or parts.query):
            return parts.scheme, host, parts.port or usual, quote(parts.path.rstrip("/"), "/%")
    # Not quoted, because it may hold a password.
    raise InputError(
        f"Expected a server URL such as http://127.0.0.1:{wire.PORT}, with no password or query. "
        f"A token goes in {wire.TOKEN_VARIABLE}."
    )


def _hang_up(sock: socket.socket) -> None:
    with suppress(OSError):
        # SSLSocket's own method would switch encryption off under the thread that is sending.
        socket.socket.shutdown(sock, socket.SHUT_RDWR)


def _failure(code: int, body: bytes) -> ServerError:
    return ServerError(_STATUSES.get(code, "failed"), f"HTTP {code}: {_detail(body)}")


def _detail(body: bytes) -> str:
    try:
        return "".join(filter(str.isprintable, str(json.loads(body)["detail"])[:200]))
    except (ValueError, KeyError, TypeError):
        return "no reason given."
