"""Attaching labels to the frames of footage."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from oric_lightning.boxes.attach import label_rows
from oric_lightning.boxes.classes import ClassNames
from oric_lightning.boxes.clip_labels import label_clips
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.folders import find_files, stem
from oric_lightning.boxes.formats import known
from oric_lightning.boxes.frames import Frames
from oric_lightning.boxes.layout import find_layout
from oric_lightning.boxes.read import read_labels
from oric_lightning.boxes.splits import ALL


@np.errstate(all="ignore")  # infinite values are refused with their line
def label_footage(
    frames: Frames, footage: Path, labels: Path, classes: ClassNames | None, labelled: str | None = None
) -> Dataset:
    """`frames` may be a sample of the footage. One that the labels do not cover is not `labelled`."""
    has_videos = frames.in_video.any()
    layout = find_layout(labels, None, ALL if has_videos else None)  # the videos say which labels are wanted
    if has_videos or layout.format.per_clip or layout.format is known.CVAT:
        rows = label_rows(layout, classes, None)
        if has_videos or rows.frames is not None:
            return label_clips(frames, rows, layout, labelled)
    return _label_stills(frames, footage, labels, classes)


def _label_stills(frames: Frames, footage: Path, labels: Path, classes: ClassNames | None) -> Dataset:
    """As for `data=files`, but a still with no label file is unlabelled, not a background."""
    whole = read_labels(labels, footage, classes=classes)
    places = {str(path): row for row, path in enumerate(whole.frames.paths)}
    rows = np.array([places.get(path, -1) for path in frames.paths])
    found = whole.take(rows[rows >= 0])
    labelled = rows >= 0
    if whole.image_numbers is None and labels.is_dir():
        with_file = {stem(file) for file in find_files(labels, (".txt", ".xml", ".json"))}
        labelled[rows >= 0] = (found.labels.counts > 0) | [stem(p) in with_file for p in found.frames.paths]
    counts = np.zeros(len(frames), np.int64)
    counts[rows >= 0] = found.labels.counts
    numbers = whole.image_numbers
    return replace(
        found,
        frames=frames,
        labels=replace(found.labels, images=frames.ids, offsets=np.cumsum([0, *counts])),
        labelled=labelled,
        notes=whole.notes[:1],
        image_numbers=numbers
        and [numbers[row] if row >= 0 else f"{at} unlisted" for at, row in enumerate(rows)],
    )
