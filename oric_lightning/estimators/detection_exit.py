"""Train a light detection head at a cut through one model, on that model's cached maps."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.detector_pass import run_detector
from datamodules.modules import WeakOutputDataModule, packed
from datamodules.observations import Observations
from oric_lightning.boxes.frames import Frames
from oric_lightning.boxes.table import Boxes, Kind
from oric_lightning.detectors.stages import layer_of, with_light_head
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.detectors.yolo_network import run_layers
from oric_lightning.estimators.network import Inputs
from oric_lightning.estimators.schedule import Schedule, ScheduledModule
from oric_lightning.estimators.training import train
from oric_lightning.runtime.letterbox import placement
from oric_lightning.runtime.packing import CLASS


@dataclass(frozen=True)
class DetectionExit:
    cut: str | int = "backbone"
    scales: int = 2  # the maps that the head reads, from the coarsest
    dropout: float = 0.1  # of their channels: cached maps cannot be augmented in any other way
    schedule: Schedule = field(default_factory=lambda: Schedule(epochs=15, batch_size=16))
    trainer: Mapping[str, Any] = field(default_factory=dict)

    def fit(self, whole: YoloDetector, labels: Boxes, frames: Frames, cache_dir: Path, seed: int) -> Any:
        """The layers up to the cut and the trained head, as a DetectionModel in the labels' classes."""
        torch.manual_seed(seed)
        cut = layer_of(whole.model, self.cut)
        model = with_light_head(whole.model, cut, labels.classes, whole.imgsz, self.scales)
        taps = [str(layer.f) for layer in model.model[cut + 1 : -1]]
        found = run_detector(whole, frames, cache_dir, taps)
        objects = _on_canvas(labels.where(labels.kind != Kind.CROWD), frames, whole.imgsz)
        rows = np.arange(len(frames))
        data = WeakOutputDataModule(
            {"objects": packed(objects, int(objects.counts.max()))},
            rows,
            rows[:0],
            self.schedule.batch_size,
            seed,
            Observations.of(found.boxes, found.maps),
        )
        model.model[: cut + 1].requires_grad_(False)
        module = _HeadTraining(model.train(), taps, self.dropout, self.schedule)
        train(module, data, {"enable_progress_bar": sys.stdout.isatty(), **self.trainer})
        return model


class _HeadTraining(ScheduledModule):
    """Ultralytics' own detection loss. The layers before the cut never run."""

    def __init__(self, model: Any, taps: Sequence[str], dropout: float, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.model, self.taps = model.to(memory_format=torch.channels_last), taps
        self.dropout = torch.nn.Dropout2d(dropout)

    def training_step(self, batch: Inputs) -> Tensor:
        last = len(self.model.model) - 1
        maps = {int(tap): self.dropout(batch[tap]) for tap in self.taps}
        present = batch["objects"][..., CLASS] >= 0
        objects = batch["objects"][present]
        low, high = objects[:, :2], objects[:, 2:4]
        targets = {
            "batch_idx": present.nonzero()[:, 0].float(),
            "cls": objects[:, CLASS],
            "bboxes": torch.cat(((low + high) / 2, high - low), dim=1),
        }
        return self.model.loss(targets, run_layers(self.model, maps, last)[last])[0].sum() / len(present)


def _on_canvas(labels: Boxes, frames: Frames, size: int) -> Boxes:
    """Normalised to the letterboxed square, in place of the image."""
    shapes = frames.sizes[:, ::-1].astype(int).tolist()
    places = np.array([placement(shape, size) for shape in shapes])[labels.image_index] / size
    return replace(labels, xyxy=labels.xyxy * np.tile(places[:, 2:], 2) + np.tile(places[:, :2], 2))
