"""A user's callbacks and networks. Overrides and checkpoints name them, so they are importable."""

import os
import signal
import time
from pathlib import Path

from pytorch_lightning import Callback
from torch import nn

from oric_lightning import Network


class Epochs(Callback):
    """Keeps each epoch's figures."""

    def __init__(self):
        self.seen = []

    def on_train_epoch_end(self, trainer, module):
        self.seen.append({name: float(value) for name, value in trainer.callback_metrics.items()})


class Diary(Callback):
    """Notes each epoch of each process in a file. The environment can make it stall, or press Ctrl-C."""

    def __init__(self, file):
        self.file = str(file)

    def on_train_epoch_start(self, trainer, module):
        with Path(self.file).open("a") as file:
            print(os.getpid(), trainer.current_epoch, file=file)
        line = str(len(Path(self.file).read_text().splitlines()))
        if line == os.environ.get("INTERRUPT_AT"):
            signal.raise_signal(signal.SIGINT)
        if os.environ.get("STALL"):
            time.sleep(600)


class Pooled(Network):
    """Reads one map."""

    def __init__(self, spec, width=4):
        super().__init__(spec)
        ((self.tap, (channels, _, _)),) = spec.maps.items()
        self.layers = nn.Sequential(nn.Linear(channels, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, inputs):
        return self.layers(inputs[self.tap].mean((2, 3))).flatten()
