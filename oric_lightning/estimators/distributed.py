"""Lightning's DDP for one fit among many, on the devices of one machine."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import torch
from pytorch_lightning.strategies import DDPStrategy


class LocalDDP(DDPStrategy):
    """Spawns its processes for this fit alone: the usual `ddp` would run the whole command again in each.

    They meet through a file and talk over loopback, so no port is open to the network.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(start_method="spawn")
        self.meeting = (folder / "meeting").as_uri()
        self.seed = torch.initial_seed()

    def setup_distributed(self) -> None:
        if sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        self.set_world_ranks()
        torch.manual_seed(self.seed + self.global_rank)  # for dropout
        torch.distributed.init_process_group(
            self._get_process_group_backend(), self.meeting, world_size=self.world_size, rank=self.global_rank
        )
