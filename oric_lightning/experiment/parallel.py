"""Fit the folds side by side: a tiny network gains from a second process, not from a second thread."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import joblib
import torch

Result = TypeVar("Result")

_inherited_jobs: Sequence[Callable[[], Any]] = ()


def run_all(jobs: Sequence[Callable[[], Result]], workers: int | None = None) -> Iterator[Result]:
    """The jobs' results in order, from forked processes that share the parent's data and imports.

    A job gets one thread however many workers there are, so its result does not depend on them.
    """
    # CUDA does not survive a fork, and Lightning touches it even when it trains on the CPU.
    if sys.platform != "linux" or torch.cuda.is_available():
        yield from (job() for job in jobs)
        return
    workers = min(workers or joblib.cpu_count(), len(jobs))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        if workers == 1 or multiprocessing.current_process().daemon:
            yield from (job() for job in jobs)
            return
        with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _inherit, (jobs,)) as pool:
            yield from pool.map(_run, range(len(jobs)))
    finally:
        torch.set_num_threads(threads)


def _inherit(jobs: Sequence[Callable[[], Any]]) -> None:
    global _inherited_jobs
    _inherited_jobs = jobs


def _run(index: int) -> Any:
    return _inherited_jobs[index]()
