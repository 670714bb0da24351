"""Progress bars that do not flood a redirected log."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

LOG_INTERVAL = 60  # seconds


def progress(task: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm[Any]:
    """A bar on a terminal. In a log, it is drawn at the start, once a minute, and at the end."""
    if not sys.stderr.isatty():
        options |= dict.fromkeys(("mininterval", "maxinterval"), LOG_INTERVAL)
    return tqdm(items, task, **options)
