"""Sharing the server out, so that no client can lock out another. All of it runs on the event loop."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Hashable
from contextlib import asynccontextmanager

UPLOAD_BYTES = 1_000_000_000


class OverloadedError(Exception):
    """The frame was given up to make room. The next may get in."""


class Uploads:
    """Bodies that are still arriving. They hold no place in the queue, so one that stalls blocks nobody."""

    def __init__(self, max_bytes: int = UPLOAD_BYTES) -> None:
        self._max_bytes, self._held = max_bytes, 0
        self._bodies: dict[int, bytearray] = {}

    async def read(self, chunks: AsyncIterable[bytes]) -> bytes:
        """When all the bodies pass `max_bytes` together, the longest is given up."""
        body = bytearray()
        self._bodies[id(body)] = body
        try:
            async for chunk in chunks:
                if id(body) not in self._bodies:
                    break
                body += chunk
                self._held += len(chunk)
                while self._held > self._max_bytes and len(self._bodies) > 1:
                    self._forget(max(self._bodies.values(), key=len))
            if id(body) not in self._bodies:
                raise OverloadedError("Too much is being uploaded at once.")
            return bytes(body)
        finally:
            self._forget(body)

    def _forget(self, body: bytearray) -> None:
        self._bodies.pop(id(body), None)
        self._held -= len(body)
        body.clear()


class FairQueue:
    """Holds `size` frames, of which `working` are worked on. Clients take turns.

    When it is full, a frame takes the place of one from a client that has more of them waiting.
    """

    def __init__(self, size: int, working: int) -> None:
        self._free = min(working, max(size // 2, 1))
        self._places = size - self._free
        self._waiting: dict[Hashable, deque[asyncio.Future[bool]]] = {}  # the next client first

    @asynccontextmanager
    async def turn(self, client: Hashable) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            await self._wait(client)
        try:
            yield
        finally:
            self._pass_on()

    async def _wait(self, client: Hashable) -> None:
        if sum(map(len, self._waiting.values())) >= self._places:
            longest = max(self._waiting.values(), key=len, default=deque())
            if len(longest) <= len(self._waiting.get(client, ())) + 1:
                raise OverloadedError("The queue is full.")
            longest.pop().set_result(False)
        called: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        line = self._waiting.setdefault(client, deque())
        line.append(called)
        try:
            if not await asyncio.shield(called):
                raise OverloadedError("The queue is full, and this client had the most frames in it.")
        except asyncio.CancelledError:
            if not called.done():
                line.remove(called)
                if not line:
                    del self._waiting[client]
            elif called.result():
                self._pass_on()
            raise

    def _pass_on(self) -> None:
        if not self._waiting:
            self._free += 1
            return
        client = next(iter(self._waiting))
        line = self._waiting.pop(client)
        line.popleft().set_result(True)
        if line:
            self._waiting[client] = line
