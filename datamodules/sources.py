"""Where a run's labels and boxes come from. Every command starts with `load_pair`."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules import unlabelled
from datamodules.checks import WARNING, Finding, check_pair, check_sizes, refuse_problems
from datamodules.damage import check_saved
from datamodules.detector_pass import run_detector
from datamodules.only import chosen_classes, restricted
from datamodules.sequences import find_sequences
from datamodules.store import Store
from datamodules.teacher import draw_labels
from oric_lightning.boxes.classes import ClassMap, ClassNames, class_names, is_numbered
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.folders import existing
from oric_lightning.boxes.footage_labels import label_footage
from oric_lightning.boxes.frames import NO_CLIP, Frames
from oric_lightning.boxes.groups import with_groups
from oric_lightning.boxes.join import Outputs, join_table
from oric_lightning.boxes.layout import names_in
from oric_lightning.boxes.output_files import output_rows
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.boxes.rows import Rows, some
from oric_lightning.boxes.splits import NoSplitsError
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.base import Detector
from oric_lightning.detectors.description import Description, describe
from oric_lightning.detectors.torch_detector import check_count
from oric_lightning.runtime.errors import InputError

TEACHER = "teacher"  # as `labels`, the strong detector stands in for them


@dataclass(frozen=True, kw_only=True)
class Data(ABC):
    """A data set. Constructing one reads nothing."""

    labels: str | Path | None = None
    only: str | Sequence[str] | None = None  # the classes to keep
    sequences: bool | None = None  # whether numbered stills are frames of clips; None decides from the boxes
    fps: float | None = None  # of such stills
    class_map: ClassMap | None = None  # detector's class name -> labels' class name
    strict: bool = True  # whether a result that looks like a misread stops the run

    @abstractmethod
    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        """`pixels` says whether a live detector will need the images."""

    def with_sequences(self, frames: Frames, found: Sequence[Boxes]) -> tuple[Frames, list[str]]:
        """The frames with the clips among their stills, and a note if there are any."""
        if self.sequences is False:
            return frames, []
        clipped = find_sequences(frames, found, bool(self.sequences), self.fps)
        count = np.count_nonzero((clipped.clip != NO_CLIP) & (frames.clip == NO_CLIP))
        note = f"frames: {count:,} numbered images form {len(clipped.clips) - len(frames.clips):,} sequences"
        return clipped, [note] if count else []

    def _as_asked(self, dataset: Dataset) -> Dataset:
        """A data set that brings its own labels, without them if the teacher is to stand in."""
        if self.labels is None:
            return dataset
        if self.labels != TEACHER:
            raise InputError(
                f"data.labels is {self.labels!r}; this data takes only {TEACHER}. Use data=files."
            )
        none = dataset.labels.where(np.zeros(len(dataset.labels), bool))
        return replace(dataset, labels=none, labelled=np.zeros_like(dataset.labelled), notes=())


@dataclass(frozen=True)
class Files(Data):
    """The user's own files, with the arguments of `read_labels`.

    With `labels="teacher"` the images are those in `images` or, without it, those in the saved outputs.
    """

    labels: str | Path = field()
    images: str | Path | None = None
    split: str | None = None
    classes: ClassNames | None = None
    groups: str | None = None
    format: str | None = None
    labelled: str | None = None

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        if self.labels != TEACHER:
            return read_labels(
                self.labels,
                self.images,
                split=self.split,
                classes=self.classes,
                groups=self.groups,
                format=self.format,
                labelled=self.labelled,
            )
        if self.split is not None:
            raise InputError(
                "data.split chooses among labels. For the teacher, give its folder as data.images."
            )
        if self.images is None:
            return Dataset.unlabelled(Frames.of(()), _named(self.classes))
        return Footage(self.images, max_frames=sys.maxsize, classes=self.classes).read(cache_dir, pixels)


@dataclass(frozen=True)
class Footage(Data):
    """A video, or a folder of videos, frames or photos. Beyond `max_frames`, runs of frames are sampled.

    Labels are read only if `labels` names their file or folder. `classes` and `groups` are as for `Files`.
    """

    path: str | Path
    _: KW_ONLY
    labels: str | Path | None = TEACHER
    max_frames: int = 6000
    run_length: int = 150
    classes: ClassNames | None = None
    groups: str | None = None
    labelled: str | None = None

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        from datamodules.footage import find_frames

        check_count("data.max_frames", self.max_frames)
        check_count("data.run_length", self.run_length)
        path = existing(self.path, "data.path")
        labels = None if self.labels in (None, TEACHER) else existing(str(self.labels), "data.labels")
        frames, notes = find_frames(path, cache_dir, self.max_frames, self.run_length)
        if labels is None:
            return Dataset.unlabelled(frames, _named(self.classes), tuple(notes))
        dataset = label_footage(frames, path, labels, self.classes, self.labelled)
        return replace(dataset, notes=(*notes, *dataset.notes))


def _named(classes: ClassNames | None) -> tuple[str, ...]:
    return () if classes is None else class_names(classes, "data.classes")


@dataclass(frozen=True)
class Demo(Data):
    """Generated scenes."""

    count: int = 2000
    seed: int = 0

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        from datamodules.demo import write_demo

        dataset = self._as_asked(read_labels(write_demo(cache_dir, self.count, self.seed)))
        return replace(dataset, notes=(*dataset.notes, "labels: the demo's scenes are synthetic"))


@dataclass(frozen=True)
class DemoFootage(Data):
    """Generated moving scenes: `clips` videos of `length` frames."""

    clips: int = 10
    length: int = 200
    seed: int = 0

    def read(self, cache_dir: Path, pixels: bool) -> Dataset:
        from datamodules import demo

        folder = demo.write_demo_footage(cache_dir, self.clips, self.length, self.seed)
        found = Footage(folder, max_frames=sys.maxsize).read(cache_dir, pixels)
        dataset = replace(found, labels=demo.footage_labels(found.frames), labelled=~found.labelled)
        return replace(
            self._as_asked(dataset), notes=(*found.notes, "footage: the demo's scenes are synthetic")
        )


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
            images = download_archive(f"{self.url}/zips/{name}.zip", cache_dir)
            dataset = _read_split(labels, images, self.split, Coco.split)
        return self._as_asked(dataset)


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
                return self._as_asked(dataset)
        folder = download_archive(f"{self.url}/voc{self.year}/{archive}", cache_dir) / inner
        return self._as_asked(read_labels(folder, self.images, split=self.split, classes="voc"))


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

    def read(self, dataset: Dataset, role: str, class_map: ClassMap | None) -> Outputs:
        numbering = self.numbering
        if not dataset.labelled.any() and is_numbered(dataset.labels.classes) and not self.classes:
            numbering = numbering or "from0"  # the teacher's numbers are the classes
        return read_outputs(
            self.path,
            dataset,
            classes=self.classes,
            class_map=class_map,
            numbering=numbering,
            format=self.format,
            role=role,
        )

    def rows(self, dataset: Dataset, role: str) -> Rows:
        """As the files spell them."""
        return output_rows(existing(self.path, f"{role}.path"), dataset, self.format, role)

    def describe(self, role: str) -> Description:
        names = self.classes or names_in(Path(self.path).expanduser())
        return Description(classes=class_names(names, f"{role}.classes") if names else None)


Source = SavedOutputs | Detector


def load_pair(
    data: Data, weak: Source, strong: Source, cache_dir: Path, taps: Sequence[str] = (), workers: int = 1
) -> tuple[Pair, dict[str, Any]]:
    """The checked pair, and the weak detector's `StoredMaps` by tap, in the pair's frame order."""
    sources, cache_dir = {"strong": strong, "weak": weak}, Path(cache_dir)
    dataset, findings = _read_data(data, sources, cache_dir, taps)
    truth, teacher = dataset, not dataset.labelled.all()
    kept = None if data.only is None else chosen_classes(data.only, dataset.labels.classes)

    # Saved outputs go first: a fault in them should not wait for a detector's pass. But the teacher goes
    # before all, since its labels settle how the weak outputs number their classes.
    roles = sorted(sources, key=lambda role: not teacher and isinstance(sources[role], Detector))
    outputs, maps, detectors = {}, {}, {}
    for role in roles:
        source = sources[role]
        if isinstance(source, SavedOutputs):
            outputs[role], detectors[role] = source.read(dataset, role, data.class_map), source.describe(role)
        else:
            wanted = taps if role == "weak" else ()
            described = describe(source, classes=())  # before the pass, during which its weights may change
            boxes, maps[role] = run_detector(source, dataset.frames, cache_dir, wanted, workers)
            outputs[role] = join_table(boxes, dataset, role, data.class_map)
            detectors[role] = replace(described, classes=boxes.classes)
        if teacher and role == "strong":
            drawn = draw_labels(outputs[role].boxes)
            dataset = replace(dataset, labels=drawn, labelled=np.ones(len(dataset.frames), bool))

    found = outputs["weak"].boxes, outputs["strong"].boxes
    frames, noted = data.with_sequences(dataset.frames, found)
    notes = (*dataset.notes, *noted, *outputs["weak"].notes, *outputs["strong"].notes)
    pair = Pair(dataset.labels, *found, frames, notes, teacher, detectors=detectors, class_map=data.class_map)
    if teacher and truth.labelled.any():
        pair = replace(pair, true_labels=truth.labels, labelled=truth.labelled)
    if kept is not None:
        pair = restricted(pair, kept)
    findings += _check(pair)
    for role in ("weak", "strong"):
        if isinstance(sources[role], SavedOutputs):
            findings += check_saved(role, outputs[role].boxes, truth)
    if data.strict:
        refuse_problems(findings)
    return replace(pair, notes=(*notes, *map(str, findings))), maps.get("weak", {})


def _read_data(
    data: Data, sources: Mapping[str, Source], cache_dir: Path, taps: Sequence[str]
) -> tuple[Dataset, list[Finding]]:
    """The data set with its classes, after every refusal that needs no detector's pass."""
    live = {role: source for role, source in sorted(sources.items())[::-1] if isinstance(source, Detector)}
    if taps and "weak" not in live:
        raise InputError(
            f"Saved outputs hold boxes only, so there is no {taps[0]!r} map to read. With weak=saved, use "
            "input=output. For a map, run the weak detector: weak=yolo weak.weights=FILE data.images=FOLDER."
        )
    if live and not isinstance(data, Demo | DemoFootage):
        _refuse_demo_detectors(live, data, cache_dir)
    dataset = data.read(cache_dir, pixels=bool(live))
    if live and not dataset.frames.has_pixels:
        role = next(iter(live))
        raise InputError(
            f"The {role} detector has to run, and no images were found for these labels. "
            "Set data.images=FOLDER (for videos, data=footage data.path=PATH), "
            f"or give its outputs with {role}=saved {role}.path=PATH."
        )
    findings = check_sizes(dataset) if live and dataset.labelled.any() else []
    if data.strict:
        refuse_problems(findings)
    if not len(dataset.frames) or not dataset.labels.classes:
        dataset = _completed(dataset, sources, data.class_map, cache_dir)
    if isinstance(data, Files | Footage) and data.groups and dataset.frames.groups is None:
        dataset = replace(dataset, frames=with_groups(dataset.frames, str(data.groups)))
    return dataset, findings


def _completed(
    dataset: Dataset, sources: Mapping[str, Source], class_map: ClassMap | None, cache_dir: Path
) -> Dataset:
    """With the frames and classes that no labels gave, from the detectors: the strong one's first."""
    rows = {role: one.rows(dataset, role) for role, one in sources.items() if isinstance(one, SavedOutputs)}

    def own_classes(role: str) -> Sequence[str] | None:
        source = sources[role]
        if isinstance(source, SavedOutputs):
            return rows[role].names or source.describe(role).classes
        return Store(cache_dir, source).classes() or source.classes

    classes = dataset.labels.classes or own_classes("strong") or own_classes("weak")
    classes = unlabelled.with_targets(classes or unlabelled.numbers_of(rows), class_map)
    if len(dataset.frames):
        return Dataset.unlabelled(dataset.frames, classes, dataset.notes)
    return unlabelled.images_of(rows, classes)


def _check(pair: Pair) -> list[Finding]:
    """Against the true labels where there are any."""
    if not len(pair.labels):
        holder = "strong detector is confident of" if pair.teacher else "labels hold"
        raise InputError(
            f"The {holder} no object of the classes {some(pair.labels.classes, 10)} in these "
            f"{len(pair):,} images, so there is nothing to learn. Check the data and data.only."
        )
    if pair.true_labels is not None and pair.labelled is not None and len(pair.true_labels):
        pair = replace(pair, labels=pair.true_labels).take(np.flatnonzero(pair.labelled))
    elif pair.teacher and all(one.live for one in pair.detectors.values()):
        # No file can have been misread: two detectors may well call one parked van by two names all day.
        return [finding._replace(level=WARNING) for finding in check_pair(pair)]
    return check_pair(pair)


def _refuse_demo_detectors(live: Mapping[str, Detector], data: Data, cache_dir: Path) -> None:
    """They are the default, so a forgotten setting leaves them in place."""
    from datamodules import demo

    weights = [demo.weights_file(role) for role in demo.IMAGE_SIZES]
    roles = [role for role in live if getattr(live[role], "weights", None) in weights]
    if roles and not (isinstance(data, Files | Footage) and demo.may_be_scenes(data.read(cache_dir, False))):
        choices = [f"{role}=saved {role}.path=PATH, or {role}=yolo {role}.weights=FILE" for role in roles]
        raise InputError(
            f"{' and '.join(f'{role}=demo' for role in roles)} (the default) finds only the demo's shapes. "
            f"For other data, set {'; and '.join(choices)}."
        )
