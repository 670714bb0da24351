"""Numba functions that are compiled once, and again when any code that they use changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

from oric_lightning.code_digest import code_digest

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`njit`, cached on disk and without the GIL."""

    def compiled(function: Function) -> Function:
        # Numba watches only the function's own file, though it copies in callees and constants from others.
        # It names the cache's files after the function.
        function.__qualname__ += f"_{code_digest(function.__module__)}"
        return njit(cache=True, nogil=True, **options)(function)

    return compiled
