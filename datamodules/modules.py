"""Batches from tensors in memory and maps on disk: the base of every LightningDataModule here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from datamodules.observations import Observations
from oric_lightning.boxes.table import Boxes
from oric_lightning.runtime.packing import pack

Batch = dict[str, Tensor]

# Images at a time outside training: their box-by-box overlaps then stay in the processor's cache.
CHUNK = 64


class Batches:
    """Slices whole batches at once: a DataLoader would cost a tiny network more than its own step.

    With a `seed`, each epoch has its own order, which a resumed fit repeats.
    """

    batch_sampler = None  # Lightning expects one beside a `sampler`

    def __init__(
        self, read: Callable[[Tensor], Batch], rows: Tensor, batch_size: int, seed: int | None = None
    ) -> None:
        self.read, self.rows, self.batch_size = read, rows, batch_size
        self.shuffler = None if seed is None else torch.Generator().manual_seed(seed)
        self.epochs = 0

    @property
    def sampler(self) -> Batches:
        """Lightning tells a loader's sampler which epoch starts."""
        return self

    def set_epoch(self, epoch: int) -> None:
        while self.epochs < epoch:
            self._next_order()

    def __len__(self) -> int:
        count = -(-len(self.rows) // self.batch_size)
        # Batch norm cannot train on a single row.
        return max(1, count if self.shuffler is None else min(count, len(self.rows) // 2))

    def __iter__(self) -> Iterator[Batch]:
        for batch_rows in self._next_order().tensor_split(len(self)):
            yield self.read(batch_rows)

    def _next_order(self) -> Tensor:
        self.epochs += 1
        if self.shuffler is None:
            return self.rows
        return self.rows[torch.randperm(len(self.rows), generator=self.shuffler)]


class WeakOutputDataModule(LightningDataModule):
    """Tensors with one row an example and, given `observations`, their maps.

    Maps are read from disk a batch at a time, so they may be larger than memory.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        fit: np.ndarray,
        holdout: np.ndarray,
        batch_size: int,
        seed: int,
        observations: Observations | None = None,
    ) -> None:
        super().__init__()
        self.tensors, self.observations, self.batch_size, self.seed = tensors, observations, batch_size, seed
        self.fit_rows, self.holdout_rows = torch.from_numpy(fit), torch.from_numpy(holdout)

    def read(self, rows: Tensor) -> Batch:
        batch = {name: tensor.index_select(0, rows) for name, tensor in self.tensors.items()}
        return batch if self.observations is None else batch | read_maps(self.observations, rows)

    def in_order(self, rows: Tensor) -> Batches:
        has_maps = self.observations is not None and self.observations.maps
        return Batches(self.read, rows, self.batch_size if has_maps else max(self.batch_size, 256))

    def share_of(self, rank: int, processes: int) -> Batches:
        """One process's training batches. DDP needs as many steps in each, so the last share wraps around."""
        share = -(-len(self.fit_rows) // processes)
        rows = self.fit_rows[torch.arange(rank * share, (rank + 1) * share) % len(self.fit_rows)]
        return Batches(self.read, rows, -(-self.batch_size // processes), self.seed)

    def train_dataloader(self) -> Batches:
        return self.share_of(*process_of(self))

    def val_dataloader(self) -> Batches:
        return self.in_order(self.holdout_rows)


def process_of(data: LightningDataModule) -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    return (data.trainer.global_rank, data.trainer.world_size) if data.trainer else (0, 1)


def read_maps(observations: Observations, rows: Tensor) -> Batch:
    map_rows = observations.map_rows[rows.numpy()]
    return {tap: torch.from_numpy(maps[map_rows]).float() for tap, maps in observations.maps.items()}


def packed(boxes: Boxes, size: int) -> Tensor:
    """(images, size, 6): x1, y1, x2, y2, confidence and class of the most confident boxes."""
    return torch.from_numpy(pack(boxes.xyxy, boxes.class_id, boxes.score, boxes.offsets.tolist(), size))


def observed(observations: Observations, top_boxes: int) -> Batches:
    """What a device would give an estimator, image after image."""
    boxes = packed(observations.weak, top_boxes)
    return Batches(
        lambda rows: {"boxes": boxes[rows], **read_maps(observations, rows)},
        torch.arange(len(observations)),
        CHUNK,
    )
