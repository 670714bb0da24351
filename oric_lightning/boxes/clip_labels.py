"""Attaching labels to the frames of clips: videos, folders of stills, or frames with no pixels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from oric_lightning.boxes.attach import attach
from oric_lightning.boxes.clips import find_frames, locate, with_stills_in_clips
from oric_lightning.boxes.dataset import Dataset
from oric_lightning.boxes.folders import image_ids
from oric_lightning.boxes.frames import NO_CLIP, Clip, Frames
from oric_lightning.boxes.labelled import ALL, LISTED, RULES, labelled_frames
from oric_lightning.boxes.layout import Layout
from oric_lightning.boxes.rows import ClipFrames, Rows, furthest_reach, some
from oric_lightning.runtime.errors import InputError

MAX_UNSEEN_FRAMES = 2_000_000  # of clips with no pixels, which are not sampled


def label_own_frames(rows: Rows, layout: Layout, required: bool, rule: str | None) -> Dataset:
    """The labelled clips' stills or, without any, every frame that the clips must have."""
    listed = rows.frames
    assert listed is not None
    stills = with_stills_in_clips(Frames.of(image_ids(layout.images), layout.images, True), listed)
    if stills.clips or required:
        order = np.lexsort((stills.position, stills.clip))
        return label_clips(stills.take(order[stills.clip[order] != NO_CLIP]), rows, layout, rule)
    lengths = np.array([clip.length for clip in listed.clips])
    np.maximum.at(lengths, listed.clip, listed.position + 1)
    if lengths.sum() > MAX_UNSEEN_FRAMES:
        raise InputError(
            f"{rows.source} spans {lengths.sum():,} frames; the limit is {MAX_UNSEEN_FRAMES:,}. "
            "With data=footage, the videos are sampled."
        )
    clip = np.repeat(np.arange(len(lengths)), lengths)
    position = np.arange(len(clip)) - (np.cumsum(lengths) - lengths)[clip]
    sizes = np.array([each.size for each in listed.clips], float)
    if guessed := bool(np.isnan(sizes).any()):
        sizes[np.isnan(sizes).any(1)], note = furthest_reach([rows])
        rows = replace(rows, notes=(*rows.notes, f"{note} For videos, use data=footage."))
    frames = Frames.of(replace(listed, clip=clip, position=position).ids, stated_sizes=sizes[clip])
    clips = [Clip(name, each.fps) for name, each in zip(listed.names, listed.clips, strict=True)]
    dataset = label_clips(frames.in_clips(clips, clip, position), rows, layout, rule)
    return replace(dataset, sizes_guessed=guessed)


def label_clips(frames: Frames, rows: Rows, layout: Layout, rule: str | None) -> Dataset:
    """`frames` may be a sample. `rule` says which of them are labelled; None leaves that to the rows."""
    if rule not in (None, *RULES):
        raise InputError(f"data.labelled is {rule!r}; expected one of: {', '.join(RULES)}.")
    listed = None if rows.frames is None or rows.frames.complete else rows.frames
    frames = frames if listed is None else with_stills_in_clips(frames, listed)
    found = find_frames(rows, frames)
    if (found < 0).all():
        raise InputError(
            f"{rows.source}: no label matches a frame. The labels are for {some(rows.images)}; the frames "
            f"are {some(frames.ids or layout.images)}. Name each clip's labels as the clip."
        )
    labelled = np.isin(np.arange(len(frames)), found)
    sizes = _sizes(frames, rows, found)
    rows = rows.normalised(sizes) if rows.in_pixels else rows
    notes: list[str] = []
    if listed is not None:
        clips = locate(listed, frames)[1]
        notes += _mismatches(listed, frames, clips)
        for index in np.flatnonzero(clips >= 0).tolist() if rule != LISTED else ():
            inside, own = frames.clip == clips[index], listed.clip[rows.image_index] == index
            position = listed.position[rows.image_index[own]]
            length = max(_length(frames, clips[index]), position.max(initial=0) + 1)
            known = labelled_frames(position, rows.xyxy[own], length, listed.clips[index].labelled)
            labelled[inside] = rule == ALL or known[frames.position[inside]]
    elif rule == ALL:
        labelled |= np.isin(frames.clip, frames.clip[labelled])
    if not labelled.all():
        notes.append(
            f"{np.count_nonzero(~labelled):,} of {len(frames):,} frames are taken as not labelled "
            f"({some(frames.ids[row] for row in np.flatnonzero(~labelled))}). "
            f"If those in a labelled clip have no objects, set data.labelled={ALL}"
        )
    dataset = attach(frames, rows, found, labelled, layout, notes)
    return replace(dataset, image_numbers=rows.image_numbers and _image_numbers(frames, rows, found))


def _sizes(frames: Frames, rows: Rows, found: np.ndarray) -> np.ndarray:
    """For each of the rows' images: the size that was labelled, which may not be the video's."""
    sizes = np.full((len(found), 2), np.nan)
    if not rows.in_pixels:
        return sizes
    sizes[found >= 0] = frames.sizes[found[found >= 0]]
    stated = rows.sizes
    if rows.frames is not None:
        of_clip = np.full((len(rows.frames.clips), 2), np.nan)  # for the frames that were not sampled
        of_clip[rows.frames.clip[found >= 0]] = sizes[found >= 0]
        sizes[found < 0] = of_clip[rows.frames.clip[found < 0]]
        if stated is None:
            stated = np.array([each.size for each in rows.frames.clips], float)[rows.frames.clip]
    return sizes if stated is None else np.where(np.isnan(stated), sizes, stated)


def _length(frames: Frames, clip: int) -> int:
    video = frames.clips[clip].video
    return int(frames.position[frames.clip == clip].max(initial=0)) + 1 if video is None else len(video.time)


def _mismatches(listed: ClipFrames, frames: Frames, clips: np.ndarray) -> Iterator[str]:
    if others := [name for name, clip in zip(listed.names, clips, strict=True) if clip < 0]:
        yield f"{len(others):,} labelled clips are not among the frames, and are left out ({some(others)})"
    for index in np.flatnonzero(clips >= 0).tolist():
        last, length = listed.position[listed.clip == index].max(initial=0), _length(frames, clips[index])
        if frames.clips[clips[index]].is_video and last >= length:
            yield (
                f"the labels of {listed.names[index]!r} span {last + 1:,} frames, but its video has "
                f"{length:,}. Check that they were made on this copy, at this frame rate"
            )


def _image_numbers(frames: Frames, rows: Rows, found: np.ndarray) -> list[str]:
    """COCO's ids, which results give. Where they count a clip's frames, unlabelled frames get theirs too."""
    numbers = [f"{row} unlisted" for row in range(len(frames))]
    given = {
        int(row): number for row, number in zip(found, rows.image_numbers or (), strict=True) if row >= 0
    }
    offsets: dict[int, list[int | None]] = {}
    for row, number in given.items():
        offset = int(number) - int(frames.position[row]) if number.isdecimal() and len(number) < 20 else None
        offsets.setdefault(int(frames.clip[row]), []).append(offset)
    taken = set(rows.image_numbers or ())
    for clip, (offset, *others) in offsets.items():
        if clip != NO_CLIP and offset is not None and set(others) == {offset}:
            for row in np.flatnonzero(frames.clip == clip).tolist():
                if (number := str(offset + int(frames.position[row]))) not in taken:
                    numbers[row] = number
                    taken.add(number)
    return [given.get(row, number) for row, number in enumerate(numbers)]
