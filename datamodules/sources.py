"""Where a run's labels and boxes come from. Every command starts with `load_pair`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from datamodules.checks import check_pair, check_sizes, refuse_problems
from datamodules.damage import check_saved
from oric_lightning.boxes.classes import ClassMap, ClassNames, class_names
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.folders import existing
from oric_lightning.boxes.join import Outputs, join_table
from oric_lightning.boxes.layout import names_in
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.boxes.splits import NoSplitsError
from oric_lightning.detectors.base import Detector
from oric_lightning.detectors.description import Description, describe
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
    format: str | None = None

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        return read_labels(
            self.labels,
            self.images,
            split=self.split,
            classes=self.classes,
            groups=self.groups,
            format=self.format,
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


@dataclass(frozen=True, kw_only=True)
class Coco(Data):
    """COCO 2017: from `root` or a usual place, or else downloaded. Images are fetched only if needed."""

    url: str
    root: str | Path | None = None
    images: str | Path | None = None
    split: str = "val"

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        from datamodules.downloads import download_archive

        if self.split not in ("val", "train"):
            raise InputError(f"data.split is {self.split!r}; COCO has labels for val and train.")
        name = f"{self.split}2017"
        file = f"annotations/instances_{name}.json"
        labels = _find(self.root, [file, f"coco/{file}"])
        labels = (
            labels
            or download_archive(f"{self.url}/annotations/annotations_trainval2017.zip", cache_dir) / file
        )
        dataset = _read_split(labels, self.images, self.split, Coco.split)
        if pixels and not dataset.has_pixels:
            return _read_split(
                labels, download_archive(f"{self.url}/zips/{name}.zip", cache_dir), self.split, Coco.split
            )
        return dataset


@dataclass(frozen=True, kw_only=True)
class Voc(Data):
    """Pascal VOC: from `root` or a usual place, or else downloaded."""

    url: str
    root: str | Path | None = None
    images: str | Path | None = None
    year: int = 2007
    split: str = "test"

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        from datamodules.downloads import download_archive

        archive = _VOC_ARCHIVES.get((self.year, self.split))
        if archive is None:
            valid = ", ".join(f"{year} {split}" for year, split in _VOC_ARCHIVES)
            raise InputError(
                f"VOC has no labels for {self.year} {self.split}. data.year and data.split can be: {valid}."
            )
        inner = f"VOCdevkit/VOC{self.year}"
        found = _find(self.root, [f"VOC{self.year}", inner, f"VOC/{inner}"])
        if found and (self.root or (found / "ImageSets" / "Main" / f"{self.split}.txt").is_file()):
            dataset = _read_split(found, self.images, self.split, Voc.split, "voc")
            if dataset.has_pixels or not pixels:
                return dataset
        folder = download_archive(f"{self.url}/voc{self.year}/{archive}", cache_dir) / inner
        return read_labels(folder, self.images, split=self.split, classes="voc")


_VOC_ARCHIVES = {
    (2007, "test"): "VOCtest_06-Nov-2007.tar",
    **{(2007, split): "VOCtrainval_06-Nov-2007.tar" for split in ("train", "val", "trainval")},
    **{(2012, split): "VOCtrainval_11-May-2012.tar" for split in ("train", "val", "trainval")},
}


def _read_split(
    labels: Path, images: str | Path | None, split: str, usual: str, classes: str | None = None
) -> Dataset:
    """A copy of a public set that names no splits is taken for the usual one, and for no other."""
    try:
        return read_labels(labels, images, split=split, classes=classes)
    except NoSplitsError:
        if split != usual:
            raise
    return read_labels(labels, images, classes=classes)


def _find(root: str | Path | None, names: Sequence[str]) -> Path | None:
    """The first of the names under the user's root, else that root; without one, look in the usual places."""
    given = None if root is None else existing(root, "data.root")
    folders = [given] if given else [Path("datasets"), Path("../datasets")]
    return next((folder / name for folder in folders for name in names if (folder / name).exists()), given)


@dataclass(frozen=True)
class SavedOutputs:
    """A detector's boxes in files, with the arguments of `read_outputs`."""

    path: str | Path
    classes: ClassNames | None = None
    numbering: str | None = None
    format: str | None = None

    def describe(self, role: str) -> Description:
        names = self.classes or names_in(Path(self.path).expanduser())
        return Description(classes=class_names(names, f"{role}.classes") if names else None)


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
    if live and not isinstance(data, Demo):
        _refuse_demo_detectors(live, data, Path(cache_dir))
    dataset = data.read(Path(cache_dir), pixels=bool(live))
    if live and not dataset.has_pixels:
        role = next(iter(live))
        raise InputError(
            f"The {role} detector has to run, and no images were found for these labels. "
            f"Set data.images=FOLDER, or give its outputs with {role}=saved {role}.path=PATH."
        )
    findings = check_sizes(dataset) if live else []
    if data.strict:
        refuse_problems(findings)
    # Saved outputs go first: a fault in them should not wait for a detector's pass.
    outputs = {
        role: _read(source, dataset, role, data.class_map)
        for role, source in sources.items()
        if isinstance(source, SavedOutputs)
    }
    detectors = {role: one.describe(role) for role, one in sources.items() if isinstance(one, SavedOutputs)}
    maps = {}
    for role, detector in live.items():
        wanted = taps if role == "weak" else ()
        outputs[role], maps[role], detectors[role] = _run(
            detector, dataset, role, data.class_map, Path(cache_dir), wanted, workers
        )
    notes = dataset.notes + outputs["weak"].notes + outputs["strong"].notes
    pair = Pair(dataset.labels, outputs["weak"].boxes, outputs["strong"].boxes, dataset.frames, notes)
    pair = replace(pair, detectors=detectors, class_map=data.class_map)
    findings += check_pair(pair)
    for role in sorted(outputs.keys() - live.keys(), reverse=True):
        findings += check_saved(role, outputs[role].boxes, dataset)
    if data.strict:
        refuse_problems(findings)
    return replace(pair, notes=(*notes, *map(str, findings))), maps.get("weak", {})


def _refuse_demo_detectors(live: Mapping[str, Detector], data: Data, cache_dir: Path) -> None:
    """They are the default, so a forgotten setting leaves them in place."""
    from datamodules import demo

    weights = [demo.weights_file(role) for role in demo.IMAGE_SIZES]
    roles = [role for role in live if getattr(live[role], "weights", None) in weights]
    if roles and not (
        isinstance(data, Files) and data.read(cache_dir, False).labels.classes == tuple(demo.scenes.CLASSES)
    ):
        choices = [f"{role}=saved {role}.path=PATH, or {role}=yolo {role}.weights=FILE" for role in roles]
        raise InputError(
            f"{' and '.join(f'{role}=demo' for role in roles)} (the default) finds only the demo's shapes. "
            f"For other data, set {'; and '.join(choices)}."
        )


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
) -> tuple[Outputs, dict[str, np.ndarray], Description]:
    from datamodules.detector_pass import run_detector

    images = dict(zip(dataset.labels.images, dataset.files or (), strict=True))
    described = describe(detector, classes=())  # before the pass, during which its weights may be replaced
    result = run_detector(detector, images, cache_dir, taps=taps, workers=workers)
    described = replace(described, classes=result.boxes.classes)
    return join_table(result.boxes, dataset, role, class_map), dict(result.maps), described
