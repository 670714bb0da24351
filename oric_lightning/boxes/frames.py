"""The pictures of a data set: photos, or frames of clips. Labels and boxes attach to them by id."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import read_image, upright_size

if TYPE_CHECKING:
    from oric_lightning.boxes.video import VideoIndex, VideoReader

NO_CLIP = -1


@dataclass(frozen=True, eq=False)
class Clip:
    """A video, or a sequence of stills."""

    name: str
    fps: float | None = None
    video: VideoIndex | None = None  # if its frames' `paths` all name one video file

    @property
    def is_video(self) -> bool:
        return self.video is not None


@dataclass(frozen=True, eq=False)
class Frames:
    """Parallel sequences, with an entry for each picture. `Frames.of` builds loose photos."""

    ids: tuple[str, ...]
    paths: Sequence[str]  # each one's image or video file or, without pixels, the name that it was given
    has_pixels: bool
    stated_sizes: np.ndarray  # (n, 2) width and height; NaN where only the file can tell
    groups: np.ndarray | None  # (n,) the user's own grouping, such as by camera, as integers
    clips: tuple[Clip, ...]
    clip: np.ndarray  # (n,) an index into `clips`, or NO_CLIP for a loose photo
    position: np.ndarray  # (n,) its place in the clip, from 0. Neighbours differ by 1
    time: np.ndarray  # (n,) seconds from the clip's start; NaN where unknown
    blocks: np.ndarray | None = None  # (n,) blocks of time, where scenes are too few for a run's folds

    @classmethod
    def of(
        cls,
        ids: Sequence[str],
        paths: Sequence[str] | None = None,
        has_pixels: bool = False,
        stated_sizes: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Frames:
        count = len(ids)
        sizes = np.full((count, 2), np.nan) if stated_sizes is None else stated_sizes
        in_no_clip = np.full(count, NO_CLIP), np.zeros(count, np.int64), np.full(count, np.nan)
        return cls(tuple(ids), ids if paths is None else paths, has_pixels, sizes, groups, (), *in_no_clip)

    def in_clips(self, clips: Sequence[Clip], clip: np.ndarray, position: np.ndarray) -> Frames:
        """The same pictures as frames of `clips`, timed by their frame rates."""
        fps = np.array([*(each.fps or np.nan for each in clips), np.nan])
        return replace(self, clips=tuple(clips), clip=clip, position=position, time=position / fps[clip])

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, indices: np.ndarray) -> Frames:
        """The frames at `indices`, in that order. `clips` stays whole."""
        rows = np.asarray(indices).tolist()
        return Frames(
            tuple(self.ids[row] for row in rows),
            [self.paths[row] for row in rows],
            self.has_pixels,
            self.stated_sizes[rows],
            None if self.groups is None else self.groups[rows],
            self.clips,
            self.clip[rows],
            self.position[rows],
            self.time[rows],
            None if self.blocks is None else self.blocks[rows],
        )

    @cached_property
    def id_rank(self) -> np.ndarray:
        """Each frame's place among the sorted ids: an order that no file format can change."""
        return np.argsort(np.argsort(np.array(self.ids)))

    @cached_property
    def in_video(self) -> np.ndarray:
        """Whether each frame is inside a video file, and so has no file of its own."""
        return np.array([*(clip.is_video for clip in self.clips), False])[self.clip]

    @cached_property
    def runs(self) -> list[np.ndarray]:
        """The indices of each unbroken run of frames, in time order. A loose photo is a run of one."""
        order = np.lexsort((self.position, self.clip))
        clip, position = self.clip[order], self.position[order]
        follows = (clip[1:] == clip[:-1]) & (clip[1:] != NO_CLIP) & (np.diff(position) == 1)
        return np.split(order, np.flatnonzero(~follows) + 1) if len(order) else []

    @cached_property
    def files(self) -> tuple[Path, ...] | None:
        """Each picture's own image file, if they all have one. `image` also reads videos."""
        return tuple(map(Path, self.paths)) if self.has_pixels and not self.in_video.any() else None

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each picture's (width, height): as stated, or else from its file."""
        return complete_sizes(self.stated_sizes, self.paths, self.has_pixels)

    def image(self, index: int) -> np.ndarray:
        """One picture's upright BGR pixels."""
        return FrameReader(self)(index)

    def images(self, indices: Sequence[int] | np.ndarray | None = None) -> Iterator[np.ndarray]:
        """The pictures at `indices` (all by default), decoded as needed. Time order is quickest."""
        return map(FrameReader(self), range(len(self)) if indices is None else indices)


class FrameReader:
    """Gives a frame's pixels, keeping its video open for the next. Only image files suit several threads."""

    def __init__(self, frames: Frames) -> None:
        self.frames = frames
        self._video: VideoReader | None = None

    def __call__(self, index: int) -> np.ndarray:
        frames, path = self.frames, self.frames.paths[index]
        if not frames.has_pixels:
            raise InputError(f"There are no pixels for {frames.ids[index]!r}. Set data.images=FOLDER.")
        if frames.clip[index] == NO_CLIP or (video := frames.clips[frames.clip[index]].video) is None:
            return read_image(path)
        if self._video is None or self._video.path != path:
            from oric_lightning.boxes.video import VideoReader

            self._video = VideoReader(path, video)
        return self._video.image(int(frames.position[index]))


def complete_sizes(stated: np.ndarray, paths: Sequence[str], has_pixels: bool) -> np.ndarray:
    sizes = stated.copy()
    for index in np.flatnonzero(np.isnan(stated).any(1)).tolist():
        if not has_pixels:
            raise InputError(
                f"{paths[index]}: boxes in pixels need the image's width and height, and the labels "
                "state none (or 0). Set data.images to the folder of images."
            )
        sizes[index] = upright_size(paths[index])
    return sizes
