"""Workers that do not outlive the process that started them."""

from __future__ import annotations

import os
import signal
import threading
from multiprocessing.connection import Connection


def end_with(listener: Connection) -> None:
    """End this worker as soon as its parent closes the pipe's other end, or dies. Ctrl-C is the parent's."""

    def wait() -> None:
        try:
            listener.poll(None)
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
