"""LightningDataModules over the cached weak outputs and feature maps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from mmap import mmap
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from datamodules.observations import Observations

Batch = dict[str, Tensor]


class Batches:
    """Slices whole batches at once: a DataLoader would cost a tiny network more than its own step."""

    def __init__(
        self, read: Callable[[Tensor], Batch], rows: Tensor, batch_size: int, seed: int | None = None
    ) -> None:
        self.read, self.rows, self.batch_size = read, rows, batch_size
        self.shuffler = None if seed is None else torch.Generator().manual_seed(seed)

    def __len__(self) -> int:
        return max(1, -(-len(self.rows) // self.batch_size))

    def __iter__(self) -> Iterator[Batch]:
        rows = self.rows
        if self.shuffler is not None:
            rows = rows[torch.randperm(len(rows), generator=self.shuffler)]
        # Even batches: a last one of a single row would break batch norm.
        for batch_rows in rows.tensor_split(len(self)):
            yield self.read(batch_rows)


class WeakOutputDataModule(LightningDataModule):
    """Tensors made from the weak boxes, and their targets, held in memory with one row an example."""

    def __init__(
        self, tensors: Mapping[str, Tensor], fit: np.ndarray, holdout: np.ndarray, batch_size: int, seed: int
    ) -> None:
        super().__init__()
        self.tensors, self.batch_size, self.seed = tensors, batch_size, seed
        self.fit_rows, self.holdout_rows = torch.from_numpy(fit), torch.from_numpy(holdout)

    def read(self, rows: Tensor) -> Batch:
        return {name: tensor.index_select(0, rows) for name, tensor in self.tensors.items()}

    def in_order(self, rows: Tensor) -> Batches:
        return Batches(self.read, rows, max(self.batch_size, 256))

    def train_dataloader(self) -> Batches:
        rank, processes = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        # DDP needs as many steps in every process, so the last share wraps around.
        share = -(-len(self.fit_rows) // processes)
        rows = self.fit_rows[torch.arange(rank * share, (rank + 1) * share) % len(self.fit_rows)]
        return Batches(self.read, rows, max(2, -(-self.batch_size // processes)), self.seed)

    def val_dataloader(self) -> Batches:
        return self.in_order(self.holdout_rows)


class FeatureMapDataModule(WeakOutputDataModule):
    """Adds the tapped maps, read from disk a batch at a time, so they may be larger than memory."""

    def __init__(
        self,
        observations: Observations,
        tensors: Mapping[str, Tensor],
        fit: np.ndarray,
        holdout: np.ndarray,
        batch_size: int,
        seed: int,
    ) -> None:
        super().__init__(tensors, fit, holdout, batch_size, seed)
        self.observations = observations

    def read(self, rows: Tensor) -> Batch:
        return super().read(rows) | read_maps(self.observations, rows)

    def in_order(self, rows: Tensor) -> Batches:
        return Batches(self.read, rows, self.batch_size)

    def __getstate__(self) -> dict[str, Any]:
        """A DDP process gets the names of the maps' files: pickling the maps would load them whole."""
        maps = self.observations.maps
        files = {
            tap: getattr(maps[tap], "filename", None) for tap in maps if isinstance(maps[tap].base, mmap)
        }
        in_memory = {tap: maps[tap] for tap in maps if tap not in files}
        return vars(self) | {"observations": replace(self.observations, maps=in_memory), "files": files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        opened = {tap: np.load(file, mmap_mode="r") for tap, file in state.pop("files").items()}
        vars(self).update(state)
        self.observations = replace(self.observations, maps={**self.observations.maps, **opened})


def read_maps(observations: Observations, rows: Tensor) -> Batch:
    map_rows = observations.map_rows[rows.numpy()]
    return {tap: torch.from_numpy(maps[map_rows]).float() for tap, maps in observations.maps.items()}
