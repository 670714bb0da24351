"""Run parts of a batch side by side, each on its own thread and its own copy of a network.

Splitting every small convolution over the cores makes them wait for each other hundreds of times a pass,
and stalls badly when another program holds one of them. Streams meet once a batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from typing import Any, TypeVar

import torch

MAX_STREAMS = 4  # they share the interpreter's lock, so further cores go to each stream's own threads

Result = TypeVar("Result")


class Streams:
    """Uses as many cores as torch is set to. A GPU gets one stream."""

    def __init__(self, make_network: Callable[[], Any], device: torch.device) -> None:
        self.threads = torch.get_num_threads()
        count = 1
        if device.type == "cpu":
            count = max(range(1, MAX_STREAMS + 1), key=lambda n: (self.threads // n * n, n))
        self.networks = [make_network() for _ in range(count)]
        self.pools = [ThreadPoolExecutor(1) for _ in range(count)] if count > 1 else []
        for pool in self.pools:
            pool.submit(torch.get_num_threads).result()  # torch sets a new thread up on its first call
            pool.submit(torch.set_num_threads, self.threads // count).result()
        torch.set_num_threads(self.threads)  # the default for threads that start later

    def map(self, run: Callable[[Any, Sequence[Any]], Result], items: Sequence[Any]) -> list[Result]:
        """`run(network, part)` for consecutive parts of `items`."""
        run = torch.inference_mode()(run)
        count = len(self.pools)
        if not 0 < count <= len(items):
            return [run(self.networks[0], items)]
        parts = [items[a:b] for a, b in pairwise(len(items) * index // count for index in range(count + 1))]
        jobs = [pool.submit(run, *work) for pool, *work in zip(self.pools, self.networks, parts, strict=True)]
        wait(jobs)  # a failure must not leave a network in use
        return [job.result() for job in jobs]
