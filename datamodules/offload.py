"""The LightningDataModule of an estimator: what the weak detector saw, with each image's reward."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from datamodules.folds import apart_from, assign_folds, in_units
from datamodules.loading import Sources
from datamodules.modules import CHUNK, Batches, WeakOutputDataModule, observed, packed, process_of
from datamodules.observations import Observations
from datamodules.sources import Data, SavedOutputs
from datamodules.training_fold import TrainingFold
from oric_lightning.boxes.pair import Pair
from oric_lightning.detectors.base import Detector
from oric_lightning.metrics import Metric
from oric_lightning.rewards import Reward, moric
from oric_lightning.runtime.errors import InputError

TOP_BOXES, BATCH_SIZE = 48, 64  # for a LightningModule that asks for no others


class _Request(NamedTuple):
    top_boxes: int = TOP_BOXES
    batch_size: int = BATCH_SIZE
    encode: Callable[[Tensor], Tensor] | None = None
    targets: Callable[[TrainingFold], Mapping[str, Tensor]] | None = None


class FoldDataModule(LightningDataModule):
    """Serves one training fold. A batch is a dictionary of tensors, with a row an image:

    - "boxes", (images, top boxes, 6): x1, y1, x2, y2, confidence and class. Padding has class -1.
    - each tapped map under its tap's name, (images, channels, height, width).
    - "reward", and "rank": the reward's rank within the fold, from 0 to 1 (MORIC).
    """

    def __init__(self, batch_size: int | None = None) -> None:
        super().__init__()
        self._batch_size = batch_size
        self._fold: TrainingFold | None = None
        self._table: WeakOutputDataModule | None = None
        self._request = _Request()

    def on(self, fold: TrainingFold) -> FoldDataModule:
        """A copy that serves this fold, and knows no other images."""
        data = copy(self)
        FoldDataModule.__init__(data, self._batch_size)
        data._fold = fold
        return data

    @property
    def pair(self) -> Pair:
        """The images, with their labels and both detectors' boxes."""
        return self.fold.pair

    @property
    def observations(self) -> Observations:
        """What a device would know of the images."""
        return self.fold.observations

    @property
    def classes(self) -> tuple[str, ...]:
        return self.pair.labels.classes

    @property
    def fold(self) -> TrainingFold:
        assert self._fold
        return self._fold

    @property
    def batch_size(self) -> int:
        return self._batch_size or self._request.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self._batch_size = size

    def setup(self, stage: str | None = None) -> None:
        """Shape the batches for the Trainer's module."""
        if attach := getattr(self.trainer and self.trainer.lightning_module, "attach", None):
            attach(self)
        else:
            self.serve(TOP_BOXES)

    def serve(
        self,
        top_boxes: int,
        batch_size: int = BATCH_SIZE,
        encode: Callable[[Tensor], Tensor] | None = None,
        targets: Callable[[TrainingFold], Mapping[str, Tensor]] | None = None,
    ) -> None:
        """Shape the batches: add the "features" that `encode` makes of the boxes, and more `targets`.

        A module calls this in its `setup`. A `batch_size` that the DataModule was given stands.
        """
        if (request := _Request(top_boxes, batch_size, encode, targets)) != self._request:
            self._request, self._table = request, None

    @property
    def table(self) -> WeakOutputDataModule:
        """Every column of the fold, computed once."""
        self._table = self._table or self._tabulate(self.fold)
        return self._table

    def train_dataloader(self) -> Batches:
        self.table.batch_size = self.batch_size
        return self.table.share_of(*process_of(self))

    def val_dataloader(self) -> Batches:
        return self.table.val_dataloader()

    def _targets(self, fold: TrainingFold) -> dict[str, Tensor]:
        return {
            "reward": torch.tensor(fold.rewards, dtype=torch.float32),
            "rank": torch.tensor(moric(fold.rewards), dtype=torch.float32),
            **(self._request.targets(fold) if self._request.targets else {}),
        }

    @torch.no_grad()
    def _tabulate(self, fold: TrainingFold) -> WeakOutputDataModule:
        columns = _over_draws(self._targets, fold)
        if self._request.top_boxes:
            columns["boxes"] = boxes = packed(fold.observations.weak, self._request.top_boxes)
            if self._request.encode:
                columns["features"] = torch.cat([self._request.encode(chunk) for chunk in boxes.split(CHUNK)])
        size = self.batch_size
        return WeakOutputDataModule(columns, fold.fit, fold.holdout, size, fold.seed, fold.observations)


def _over_draws(
    targets: Callable[[TrainingFold], dict[str, Tensor]], fold: TrainingFold
) -> dict[str, Tensor]:
    """The fold's targets: under a teacher, their mean over the draws of the labels."""
    first, *others = map(targets, fold.draws or [fold])
    return {
        name: sum((other[name] for other in others), column) / (1 + len(others))
        if column.is_floating_point()
        else column
        for name, column in first.items()
    }


class OffloadDataModule(FoldDataModule):
    """Images and two detectors, as batches for any `Trainer`. `FoldDataModule` describes a batch.

    Args:
        data: The images, and their labels if any: `Files`, `Footage` or `Demo`.
        weak: The device's detector: `Yolo`, another `Detector`, or `Saved` outputs.
        strong: The server's detector, likewise.
        input: What the estimator reads beside the weak boxes: a tap such as "backbone", or a list of taps.
        metric: The mAP that rewards are measured in.
        reward: The size and number of the contexts that a reward is measured against.
        holdout: The share of the training images that validates, and sets the device's thresholds.
        fold: Cut this fold away first, for `Trainer.test`. By default nothing is cut.
        folds: The number of folds, if one is cut.
        batch_size: By default that of the module's schedule.
        seed: Decides the splits, the contexts and the order of the batches.
        cache_dir: Where detections and maps are kept. By default the user's cache folder.
        detector_workers: Processes that share a detector's pass over the images.
    """

    def __init__(
        self,
        data: Data,
        weak: Detector | SavedOutputs,
        strong: Detector | SavedOutputs,
        *,
        input: str | int | Sequence[str | int] = "output",
        metric: Metric | None = None,
        reward: Reward | None = None,
        holdout: float = 0.2,
        fold: int | None = None,
        folds: int = 5,
        batch_size: int | None = None,
        seed: int = 0,
        cache_dir: str | Path | None = None,
        detector_workers: int = 1,
    ) -> None:
        super().__init__(batch_size=batch_size)
        if fold is not None and not 0 <= fold < folds:
            raise InputError(f"fold: expected a number from 0 to {folds - 1}, got {fold}.")
        self.sources: Sources | None = Sources.of(data, weak, strong, input, cache_dir, detector_workers)
        self.metric, self.reward = metric or Metric(), reward or Reward()
        self.holdout, self.test_fold, self.folds, self.seed = holdout, fold, folds, seed

    def on(self, fold: TrainingFold) -> FoldDataModule:
        data = super().on(fold)
        vars(data).update(sources=None)
        return data

    @property
    def pair(self) -> Pair:
        return self.sources.load()[0] if self.sources else super().pair

    @property
    def observations(self) -> Observations:
        return (
            Observations.of(self.pair.weak, self.sources.load()[1]) if self.sources else super().observations
        )

    @property
    def fold(self) -> TrainingFold:
        self._fold = self._fold or self._cut(self._images(tested=False))
        return self._fold

    def prepare_data(self) -> None:
        """Run the detectors on each image that the cache lacks."""
        _ = self.pair

    def setup(self, stage: str | None = None) -> None:
        """Cut the fold, and compute its rewards."""
        if stage != "predict":
            _ = self.fold
        super().setup(stage)

    def test_dataloader(self) -> Batches:
        """The fold that was cut away, with rewards from its own images."""
        if self.test_fold is None:
            raise InputError("No images were cut away for a test. Give the OffloadDataModule fold=0.")
        images = self._images(tested=True)
        return self._tabulate(self._cut(images)).in_order(torch.arange(len(images)))

    def predict_dataloader(self) -> Batches:
        """Every image, in the order of `pair`, without targets."""
        return observed(self.observations, self._request.top_boxes)

    def _images(self, tested: bool) -> np.ndarray:
        if self.test_fold is None:
            return np.arange(len(self.pair))
        test = np.flatnonzero(assign_folds(self.pair.frames, self.folds, self.seed) == self.test_fold)
        return test if tested else apart_from(self.pair.frames, test)

    def _cut(self, images: np.ndarray) -> TrainingFold:
        pair = replace(self.pair, frames=in_units(self.pair.frames, self.folds)).take(images)
        observations = self.observations.take(images)
        return TrainingFold.of(pair, observations, self.metric, self.reward, self.holdout, self.seed)
