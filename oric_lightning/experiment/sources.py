"""Where a run's labels and boxes come from. Every command starts with `load_pair`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from oric_lightning.boxes.classes import ClassMap, ClassNames
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.join import Outputs, join_table
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.detectors.base import Detector
from oric_lightning.runtime.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Data(ABC):
    """A labelled data set. Constructing one reads nothing."""

    class_map: ClassMap | None = None  # detector's class name -> labels' class name
    strict: bool = True  # whether a result that looks like a misread stops the run

    @abstractmethod
    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        """`pixels` says whether a live detector will need the images."""


@dataclass(frozen=True)
class Files(Data):
    """The user's own files, with the arguments of `read_labels`."""

    labels: str | Path
    images: str | Path | None = None
    split: str | None = None
    classes: ClassNames | None = None
    groups: str | None = None

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        return read_labels(
            self.labels, self.images, split=self.split, classes=self.classes, groups=self.groups
        )


@dataclass(frozen=True)
class Demo(Data):
    """Generated scenes."""

    count: int = 2000
    seed: int = 0

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        from datamodules.demo import write_demo

        dataset = read_labels(write_demo(cache_dir, self.count, self.seed))
        return replace(dataset, notes=(*dataset.notes, "labels: the demo's scenes are synthetic"))


@dataclass(frozen=True)
class SavedOutputs:
    """A detector's boxes in files, with the arguments of `read_outputs`."""

    path: str | Path
    classes: ClassNames | None = None
    numbering: str | None = None
    format: str | None = None


def load_pair(
    data: Data,
    weak: SavedOutputs | Detector,
    strong: SavedOutputs | Detector,
    cache_dir: Path,
    taps: Sequence[str] = (),
    workers: int = 1,
) -> tuple[Pair, dict[str, np.ndarray]]:
    """The checked pair, and the weak detector's maps by tap, in the pair's image order."""
    sources = {"weak": weak, "strong": strong}
    live = {role: source for role, source in sources.items() if not isinstance(source, SavedOutputs)}
    if taps and "weak" not in live:
        raise InputError(
            f"Saved outputs hold boxes only, so there is no {taps[0]!r} map to read. With weak=saved, use "
            "input=output. For a map, run the weak detector: weak=yolo weak.weights=FILE data.images=FOLDER."
        )
    dataset = data.read(Path(cache_dir), pixels=bool(live))
    if live and not dataset.has_pixels:
        role = next(iter(live))
        raise InputError(
            f"The {role} detector has to run, and no images were found for these labels. "
            f"Set data.images=FOLDER, or give its outputs with {role}=saved {role}.path=PATH."
        )
    # Saved outputs go first: a fault in them should not wait for a detector's pass.
    outputs = {
        role: _read(source, dataset, role, data.class_map)
        for role, source in sources.items()
        if isinstance(source, SavedOutputs)
    }
    maps = {}
    for role, detector in live.items():
        wanted = taps if role == "weak" else ()
        outputs[role], maps[role] = _run(
            detector, dataset, role, data.class_map, Path(cache_dir), wanted, workers
        )
    notes = dataset.notes + outputs["weak"].notes + outputs["strong"].notes
    pair = Pair(
        dataset.labels, outputs["weak"].boxes, outputs["strong"].boxes, dataset.files, dataset.groups, notes
    )
    return pair, maps.get("weak", {})


def _read(saved: SavedOutputs, dataset: Dataset, role: str, class_map: ClassMap | None) -> Outputs:
    return read_outputs(
        saved.path,
        dataset,
        classes=saved.classes,
        class_map=class_map,
        numbering=saved.numbering,
        format=saved.format,
        role=role,
    )


def _run(
    detector: Detector,
    dataset: Dataset,
    role: str,
    class_map: ClassMap | None,
    cache_dir: Path,
    taps: Sequence[str],
    workers: int,
) -> tuple[Outputs, dict[str, np.ndarray]]:
    from datamodules.detector_pass import run_detector

    images = dict(zip(dataset.labels.images, dataset.files or (), strict=True))
    result = run_detector(detector, images, cache_dir, taps=taps, workers=workers)
    return join_table(result.boxes, dataset, role, class_map), dict(result.maps)
