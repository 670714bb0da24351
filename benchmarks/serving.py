"""A real server, in a process of its own."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def serving(*arguments):
    """The URL of `oric ARGUMENTS`, once it listens."""
    command = [sys.executable, "-m", "oric_lightning", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stdout if line.startswith("Serving on")).split()[-1]
        finally:
            server.terminate()
