import asyncio
import socket
from contextlib import ExitStack, closing

import numpy as np
import pytest

from oric_lightning.runtime.client import Client
from oric_lightning.runtime.wire import Payload
from oric_lightning.server.admission import FairQueue, OverloadedError, Uploads
from tests.server.fake import CLASSES, encoded, shade_of


def test_half_finished_uploads_lock_nobody_out(healthy):
    with ExitStack() as stack:
        for _ in range(100):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", healthy.port)))
            stalled.sendall(
                b"POST /v1/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\nhalf"
            )
        client = stack.enter_context(closing(Client(healthy.url, CLASSES)))
        assert [shade_of(client.detect(Payload(encoded(n)), 20).detections) for n in (7, 8)] == [7, 8]


def test_the_longest_upload_is_given_up_when_memory_is_short():
    async def body(*lengths):
        for length in lengths:
            yield bytes(length)
            await asyncio.sleep(0)

    async def upload():
        uploads = Uploads(max_bytes=100)
        first = await asyncio.gather(
            uploads.read(body(90, 1)), uploads.read(body(20, 20)), return_exceptions=True
        )
        return *first, *await asyncio.gather(uploads.read(body(25, 25)), uploads.read(body(25, 25)))

    long, short, *later = asyncio.run(upload())
    assert isinstance(long, OverloadedError) and short == bytes(40) and later == [bytes(50)] * 2


def test_a_client_that_filled_the_queue_makes_room_and_takes_turns():
    served = []

    async def frame(queue, client):
        async with queue.turn(client):
            await asyncio.sleep(0)
            served.append(client)

    async def flood():
        queue = FairQueue(size=8, working=1)
        return await asyncio.gather(
            *(frame(queue, client) for client in "a" * 20 + "bbc"), return_exceptions=True
        )

    assert asyncio.run(flood())[20:] == [None] * 3
    assert "".join(served) == "aabcabaa"


@pytest.mark.parametrize("seed", range(10))
def test_no_place_is_lost_or_gained_when_clients_hang_up(seed):
    rng, working = np.random.default_rng(seed), []

    async def frame(queue, client):
        async with queue.turn(client):
            working.append(client)
            try:
                assert len(working) <= 2
                for _ in range(rng.integers(1, 9)):
                    await asyncio.sleep(0)
            finally:
                working.remove(client)

    async def churn():
        queue, tasks = FairQueue(size=6, working=2), []
        for _ in range(300):
            tasks.append(asyncio.ensure_future(frame(queue, rng.integers(4))))
            if rng.random() < 0.4:
                rng.choice(tasks[-8:]).cancel()
            if rng.random() < 0.5:
                await asyncio.sleep(0)
        ends = await asyncio.gather(*tasks, return_exceptions=True)
        assert {type(end) for end in ends} == {type(None), OverloadedError, asyncio.CancelledError}
        return await asyncio.gather(*(frame(queue, 0) for _ in range(7)), return_exceptions=True)

    assert [end is None for end in asyncio.run(churn())] == [True] * 6 + [False]
