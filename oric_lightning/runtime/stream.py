"""Frames in, one result each out, in order, whatever the server does.

One thread pulls jobs (and so runs the weak detector), one short-lived thread sends each chosen frame, and the
caller's thread hands out results. So neither a slow camera nor a slow server holds back the other.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, Callable, Generator, Iterable, NamedTuple

from .client import Client, Reply, ServerError
from .detections import Detections
from .errors import InputError
from .sources import Frame
from .wire import Payload

log = logging.getLogger(__name__)

_SLOW_FAILURE_SECONDS = 0.25


class Job(NamedTuple):
    """A frame, once the device has decided. An unreadable frame needs only `Job(frame)`."""

    frame: Frame
    local: Detections | Callable[[], Detections] | None = None  # called only if the server gives no boxes
    offload: bool = False
    payload: Payload | None = None  # sent in place of the frame
    note: Any = None  # the caller's own, such as the score and the local timings


class Result(NamedTuple):
    job: Job
    status: str  # local, offloaded, unreadable, or why the local boxes stand in: docs/server.md lists them
    detections: Detections  # the server's if `status` is offloaded, else the local ones
    detail: str | None = None  # what went wrong
    sent_bytes: int = 0
    transmission_ms: float | None = None  # with the time to make a JPEG, if the stream had to
    queue_ms: float | None = None
    strong_ms: float | None = None


@dataclass(frozen=True)
class Limits:
    deadline: float = 2.0  # seconds from sending a frame to giving up on it
    connections: int = 4  # frames at the server at once
    frames: int = 64  # frames waiting to be handed out
    nbytes: int = 256_000_000  # their pixels and payloads

    def __post_init__(self) -> None:
        if not 0 < self.deadline < math.inf or min(self.connections, self.frames, self.nbytes) < 1:
            raise InputError(f"Expected a finite deadline above 0 and limits of at least 1, got {self}.")


def stream(
    jobs: Iterable[Job], client: Client | None, limits: Limits | None = None, live: bool = False
) -> Generator[Result, None, None]:
    """One result per job, in order. `jobs` is read on another thread, a bounded way ahead.

    Files can wait for a server that still meets the deadline; a `live` source never waits for it. An error in
    `jobs`, or a wrong token or class list, is raised once every job already taken has had its result.
    """
    return _Stream(client, limits or Limits(), live).results(jobs)


@dataclass(eq=False)
class _Entry:
    job: Job
    nbytes: int
    encoding_ms: float = 0.0
    sent_bytes: int = 0
    deadline: float | None = None  # None: never wait for it
    outcome: Reply | ServerError | None = None


class _Stream:
    def __init__(self, client: Client | None, limits: Limits, live: bool) -> None:
        self._client, self._limits, self._live = client, limits, live
        self._changed = threading.Condition()  # guards all that follows
        self._window: deque[_Entry] = deque()
        self._held_bytes = 0
        self._sending = 0
        self._allowed = limits.connections if live else 1
        self._seconds_each = 1e-6
        self._stalled = False  # while it is, nothing waits for the server
        self._reported: str | None = None
        self._stopping = self._finished = False
        self._error: BaseException | None = None

    def results(self, jobs: Iterable[Job]) -> Generator[Result, None, None]:
        if self._client is not None:
            try:
                self._client.check(self._limits.deadline)
            except ServerError as error:
                self._learn(error)
        reader = threading.Thread(target=self._read, args=(jobs,), name="jobs", daemon=True)
        reader.start()
        try:
            while (entry := self._next()) is not None:
                yield _result(entry)
        finally:
            self._stop(None)
            reader.join(5)  # bounded, because a camera's read can hang
            if self._client is not None:
                self._client.close()
        if self._error is not None:
            raise self._error

    def _next(self) -> _Entry | None:
        """The oldest entry, once it has an answer or may wait no longer."""
        with self._changed:
            self._changed.wait_for(lambda: self._window or self._finished)
            if not self._window:
                return None
            entry = self._window[0]
            if entry.deadline is not None:
                in_time = self._changed.wait_for(
                    lambda: entry.outcome is not None or (self._live and self._is_full()),
                    entry.deadline - time.monotonic(),
                )
                if not in_time:
                    entry.outcome = ServerError("timeout", f"No answer within {self._limits.deadline:g} s.")
                    self._learn(entry.outcome)
            if entry.sent_bytes and entry.outcome is None:
                entry.outcome = ServerError("skipped", "Sent, but the stream could not wait for the answer.")
            self._window.popleft()
            self._held_bytes -= entry.nbytes
            self._changed.notify_all()
            return entry

    def _is_full(self) -> bool:
        return len(self._window) >= self._limits.frames or self._held_bytes >= self._limits.nbytes

    def _stop(self, error: BaseException | None) -> None:
        with self._changed:
            self._stopping, self._error = True, self._error or error
            self._changed.notify_all()

    def _read(self, jobs: Iterable[Job]) -> None:
        try:
            for job in jobs:
                entry = _Entry(job, job.frame.nbytes + (len(job.payload.data) if job.payload else 0))
                if job.offload and job.frame.error is None:
                    self._offload(entry)
                with self._changed:
                    self._window.append(entry)
                    self._held_bytes += entry.nbytes
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._stopping or not self._is_full())
                    if self._stopping:
                        break
        except BaseException as error:
            self._stop(error)
        finally:
            with self._changed:
                self._finished = True
                self._changed.notify_all()

    def _offload(self, entry: _Entry) -> None:
        if self._client is None or not self._take_connection():
            reason = "No server was given." if self._client is None else "The server is not keeping up."
            entry.outcome = ServerError("skipped", reason)
            return
        started = time.perf_counter()
        payload = entry.job.payload or entry.job.frame.payload()
        entry.encoding_ms, entry.sent_bytes = 1e3 * (time.perf_counter() - started), len(payload.data)
        # A stalled server is tried with one frame at a time, and that frame does not wait.
        entry.deadline = None if self._stalled else time.monotonic() + self._limits.deadline
        arguments = (self._client, entry, payload, self._sending)
        threading.Thread(target=self._send, args=arguments, name="send", daemon=True).start()

    def _take_connection(self) -> bool:
        with self._changed:
            self._changed.wait_for(
                lambda: self._sending < self._allowed or self._live or self._stalled or self._stopping,
                self._limits.deadline,
            )
            free = self._sending < self._allowed and not self._stopping
            self._sending += free
            return free

    def _send(self, client: Client, entry: _Entry, payload: Payload, at_once: int) -> None:
        started = time.monotonic()
        outcome: Reply | ServerError
        try:
            outcome = client.detect(payload, self._limits.deadline)
        except ServerError as error:
            outcome = error
        except Exception as error:
            outcome = ServerError("failed", str(error))
            self._stop(error)
        seconds = time.monotonic() - started
        with self._changed:
            if isinstance(outcome, Reply):
                self._pace(seconds / at_once)
            elif not outcome.sent:
                entry.sent_bytes = 0
            self._learn(outcome, seconds)
            entry.outcome = entry.outcome or outcome
            self._sending -= 1
            self._changed.notify_all()

    def _pace(self, seconds_each: float) -> None:
        """Allow as many at once as fit in three quarters of the deadline: more would time each other out."""
        # Slow to believe good news, since a frame may just have overtaken the others.
        self._seconds_each = max(seconds_each, 0.9 * self._seconds_each)
        fitting = int(0.75 * self._limits.deadline / self._seconds_each)
        self._allowed = min(max(fitting, 1), self._limits.connections)

    def _learn(self, outcome: Reply | ServerError, seconds: float = 0.0) -> None:
        status = outcome.status if isinstance(outcome, ServerError) else None
        # A closed port fails at once, but a host that is switched off can take seconds over each attempt.
        slow = self._stalled or seconds > _SLOW_FAILURE_SECONDS
        self._stalled = status == "timeout" or (status == "unreachable" and slow)
        if self._stalled:
            self._allowed = 1
        if status != self._reported and not self._stopping:
            if status is None:
                log.info("The server answers again.")
            else:
                log.warning("Using the local boxes (%s). %s", status, outcome)
        self._reported = status


def _result(entry: _Entry) -> Result:
    job, outcome = entry.job, entry.outcome
    if job.frame.error is not None:
        return Result(job, "unreadable", Detections.empty(), job.frame.error)
    if isinstance(outcome, Reply):
        times = (entry.encoding_ms + outcome.transmission_ms, outcome.queue_ms, outcome.strong_ms)
        return Result(job, "offloaded", outcome.detections, None, entry.sent_bytes, *times)
    local = job.local() if callable(job.local) else job.local
    if local is None:
        raise InputError(f"Frame {job.frame.name} needs local boxes, or a function that makes them.")
    if outcome is None:
        return Result(job, "local", local)
    return Result(job, outcome.status, local, str(outcome), entry.sent_bytes)
