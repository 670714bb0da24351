"""The frames of videos and of folders of stills, sampled in short runs where there are too many."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from datamodules import cache
from datamodules.store import content_digests
from oric_lightning.boxes.folders import VIDEO_SUFFIXES, find_files, find_images, image_ids
from oric_lightning.boxes.frames import NO_CLIP, Clip, Frames
from oric_lightning.boxes.rows import some
from oric_lightning.boxes.video import VideoIndex, VideoReader
from oric_lightning.code_digest import code_digest
from oric_lightning.progress import progress
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import IMAGE_SUFFIXES, frame_order, writable

MIN_RUNS = 10  # under a small cap the runs get shorter, so that there are enough to cut folds from
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class _Video:
    name: str
    path: str
    index: VideoIndex
    key: list[str]  # of what is cached about it


def find_frames(path: Path, cache_dir: Path, max_frames: int, run_length: int) -> tuple[Frames, list[str]]:
    """The frames under `path`, and notes on them. Videos are clips; `sequences` finds those among stills.

    One video's frames have the ids `0`, `1`, ... as in `oric run`. In a folder they are `NAME/0`, ...
    """
    files = [*find_files(path, VIDEO_SUFFIXES), *find_images(path)] if path.is_dir() else [str(path)]
    if not files:
        raise InputError(
            f"data.path: {path} holds no videos ({', '.join(VIDEO_SUFFIXES[:6])}, ...) and no images."
        )
    files.sort(key=frame_order)
    stills = [file for file in files if file.lower().endswith(IMAGE_SUFFIXES)]
    video_files = [file for file in files if not file.lower().endswith(IMAGE_SUFFIXES)]
    run_length = min(run_length, max(1, max_frames // MIN_RUNS))
    names = _clip_names(video_files, path if path.is_dir() else path.parent)
    videos = _open_videos(video_files, names, cache_dir, max_frames, run_length)
    folders = [len(list(inside)) for _, inside in groupby(stills, os.path.dirname)]
    lengths = [*(len(video.index.time) for video in videos), *folders]
    sampled = sample_runs(lengths, max_frames, run_length)

    parts, notes = [], []
    for video, positions in progress(
        "Checking", list(zip(videos, sampled, strict=False)), unit=" videos", delay=1
    ):
        if len(positions):
            parts.append(_video_frames(video, positions, f"{video.name}/" * path.is_dir(), cache_dir))
            notes += _faults(video, np.setdiff1d(positions, parts[-1].position))
    if stills:
        starts = np.cumsum([0, *folders[:-1]])
        rows = [start + rows for start, rows in zip(starts, sampled[len(videos) :], strict=True)]
        parts.append(Frames.of(image_ids(stills), stills, has_pixels=True).take(np.concatenate(rows)))
    frames = _joined(parts)
    if not len(frames):
        raise InputError(f"{path}: none of the sampled frames can be decoded whole. Replace the video.")

    kinds = ("video", video_files), ("image", stills)
    found = [f"{len(each):,} {kind}{'s' * (len(each) > 1)}" for kind, each in kinds if each]
    summary = [f"{len(frames):,} frames from {path} ({' and '.join(found)})"]
    if sum(lengths) > max_frames or len(videos) < len(video_files):
        summary.append(
            f"sampled in runs of {run_length:,} from {'over ' * (len(videos) < len(video_files))}"
            f"{sum(lengths):,} frames, under the cap data.max_frames={max_frames}"
        )
    return frames, [*(f"footage: {line}" for line in summary), *(f"warning: {note}" for note in notes)]


def sample_runs(lengths: Sequence[int], max_frames: int, run_length: int) -> list[np.ndarray]:
    """For each length, the positions to use: evenly spread runs, with one from each before any has two.

    The runs lie on a fixed grid and are taken in a fixed order, so more footage or a higher cap keeps most
    of those that are already detected.
    """
    counts = [-(-length // run_length) for length in lengths]
    turns = [_spread(count) for count in counts]
    for turn, first in zip(turns, _spread(len(lengths)), strict=True):
        turn[turn.argmin()] = first - 1
    sizes = np.concatenate(
        [
            np.minimum(run_length, length - run_length * np.arange(count))
            for length, count in zip(lengths, counts, strict=True)
        ]
    )
    order = np.argsort(np.concatenate(turns), kind="stable")
    taken = np.zeros(len(order), bool)
    taken[order] = np.cumsum(sizes[order]) <= max_frames
    runs = np.split(taken, np.cumsum(counts)[:-1])
    positions = [(np.flatnonzero(own)[:, None] * run_length + np.arange(run_length)).ravel() for own in runs]
    return [own[own < length] for own, length in zip(positions, lengths, strict=True)]


def _spread(count: int) -> np.ndarray:
    """A turn from 0 to 1 for each of `count` places. The places below any turn are evenly spread."""
    return np.arange(1, count + 1) * _GOLDEN % 1


def _clip_names(files: Sequence[str], root: Path) -> list[str]:
    """Each video's path below the root, without its suffix unless another has the same name."""
    paths = [Path(file).relative_to(root) for file in files]
    uses = Counter(path.with_suffix("") for path in paths)
    return [writable((p if uses[p.with_suffix("")] > 1 else p.with_suffix("")).as_posix()) for p in paths]


def _open_videos(
    files: Sequence[str], names: Sequence[str], cache_dir: Path, max_frames: int, run_length: int
) -> list[_Video]:
    """As many as fill the cap with one run each. The others are never read."""
    videos, filled = {}, 0
    for number in progress("Indexing", np.argsort(_spread(len(files))).tolist(), unit=" videos", delay=1):
        if filled >= max_frames:
            break
        videos[number] = _open_video(names[number], files[number], cache_dir)
        filled += min(run_length, len(videos[number].index.time))
    return [videos[number] for number in sorted(videos)]


def _open_video(name: str, path: str, cache_dir: Path) -> _Video:
    key = [*content_digests([path], cache_dir), code_digest(VideoIndex.__module__)]
    arrays = cache.cached_arrays(cache_dir, "videos", key, lambda: VideoIndex.scan(path)._asdict())
    return _Video(name, path, VideoIndex(**arrays), key)


def _video_frames(video: _Video, positions: np.ndarray, prefix: str, cache_dir: Path) -> Frames:
    """Those that decode whole."""

    def measure() -> dict[str, np.ndarray]:
        reader = VideoReader(video.path, video.index)
        return {"sizes": np.array([reader.size(position) for position in positions.tolist()], float)}

    sizes = cache.cached_arrays(cache_dir, "videos", [video.key, positions.tolist()], measure)["sizes"]
    positions, sizes = positions[sizes[:, 0] > 0], sizes[sizes[:, 0] > 0]
    ids = tuple(f"{prefix}{position}" for position in positions.tolist())
    clips = (Clip(video.name, video.index.fps, video.index),)
    clip, time = np.zeros(len(ids), np.int64), video.index.time[positions]
    return Frames(ids, [video.path] * len(ids), True, sizes, None, clips, clip, positions, time)


def _faults(video: _Video, damaged: np.ndarray) -> list[str]:
    faults, index = [], video.index
    if len(damaged):
        faults.append(f"is damaged, so {len(damaged):,} frames are left out ({some(damaged.tolist())})")
    if index.is_cut_short:
        faults.append(
            f"ends after {len(index.time):,} frames ({index.time[-1]:.1f} s), but its header says "
            f"{index.promised:.1f} s"
        )
    return [f"{video.path} {fault}." for fault in faults]


def _joined(parts: Sequence[Frames]) -> Frames:
    starts = np.cumsum([0, *(len(part.clips) for part in parts)])
    clip = [
        np.where(part.clip == NO_CLIP, NO_CLIP, part.clip + start)
        for part, start in zip(parts, starts, strict=False)
    ]
    return Frames(
        tuple(name for part in parts for name in part.ids),
        [path for part in parts for path in part.paths],
        True,
        np.concatenate([part.stated_sizes for part in parts]),
        None,
        tuple(each for part in parts for each in part.clips),
        np.concatenate(clip),
        np.concatenate([part.position for part in parts]),
        np.concatenate([part.time for part in parts]),
    )
