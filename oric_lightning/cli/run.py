"""`oric run`. The command lives in the runtime, because each bundle carries it too."""

from oric_lightning.runtime.command import main

__all__ = ["main"]
