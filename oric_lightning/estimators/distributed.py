"""Lightning's DDP for one fit among many, on the devices of one machine."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from uuid import uuid4

import torch
from pytorch_lightning.strategies import DDPStrategy

from oric_lightning.runtime.errors import InputError


def local_strategy(name: object, folder: Path) -> LocalDDP:
    """What stands in for Lightning's strategy of this name, on more than one device."""
    if not (name in (None, "auto") or (isinstance(name, str) and name.startswith("ddp"))):
        raise InputError(
            f"strategy is {name!r}. A run fits many models, so it takes auto or one of the ddp names. "
            "For any other strategy, fit a RewardRegressor with your own Trainer."
        )
    return LocalDDP(folder, str(name).endswith("find_unused_parameters_true"))


class LocalDDP(DDPStrategy):
    """Spawns its processes for this fit alone: the usual `ddp` would run the whole command again in each.

    They meet through a file and talk over loopback, so no port is open to the network.
    """

    def __init__(self, folder: Path, find_unused_parameters: bool) -> None:
        super().__init__(start_method="spawn", find_unused_parameters=find_unused_parameters)
        self.meeting = (folder.absolute() / f"meeting-{uuid4().hex}").as_uri()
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
