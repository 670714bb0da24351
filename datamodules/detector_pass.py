"""Run a detector over a data set once, and keep its boxes and tapped maps in the cache.

A pass first writes chunks, which know their images by file and so outlive an interruption or a change to
the image list. It then gathers them into one entry for the boxes and one for each tap.
"""

from __future__ import annotations

import multiprocessing
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from datamodules import cache
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.base import Detector
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import read_image
from oric_lightning.runtime.packing import to_float16

CHUNK = 64  # images; an interruption loses at most this many a worker

Files = list[tuple[str, Path]]  # each image's stamp and path


class DetectorPass(NamedTuple):
    boxes: Boxes  # in the detector's own classes
    maps: dict[str, np.ndarray]  # tap -> (images, channels, height, width) float16, memory-mapped


def run_detector(
    detector: Detector,
    images: Mapping[str, Path],
    cache_dir: Path,
    taps: Sequence[str] = (),
    workers: int = 1,
) -> DetectorPass:
    """The detector's output for `images` (id -> file), in their order. `workers` processes share the work."""
    if not images:
        raise InputError("There are no images to run the detector on.")
    if workers < 1:
        raise InputError(f"Expected at least 1 worker, got {workers}.")
    stamps = cache.file_stamps(images.values())
    identity = [type(detector).__qualname__, detector.fingerprint()]
    key = [identity, cache.digest(stamps)]
    boxes_entry = cache.entry_path(cache_dir, "boxes", key)
    map_entries = {tap: cache.entry_path(cache_dir, "maps", [key, tap]) for tap in taps}

    def is_complete() -> bool:
        return all(entry.exists() for entry in (boxes_entry, *map_entries.values()))

    if not is_complete():
        work = cache.entry_path(cache_dir, "unfinished", identity)
        with cache.locked(work):
            if not is_complete():
                chunks = _Chunks(work, sorted(map_entries))
                chunks.fill(detector, dict(zip(stamps, images.values(), strict=True)), workers)
                rows = chunks.rows_of(stamps)
                for tap in map_entries:
                    cache.cached_folder(cache_dir, "maps", [key, tap], partial(chunks.gather_maps, rows, tap))
                cache.cached_arrays(cache_dir, "boxes", key, partial(chunks.gather_boxes, rows))
                chunks.remove(rows)

    columns = cache.load_arrays(boxes_entry)
    classes = columns.pop("classes").tolist()
    return DetectorPass(
        Boxes.from_rows(list(images), classes, **columns),
        {tap: cache.load_arrays(entry)["maps"] for tap, entry in map_entries.items()},
    )


# For each chunk file: (row in the chunk, index in the data set) of the images to take from it.
Rows = dict[Path, list[tuple[int, int]]]


class _Chunks:
    """The finished work of one detector with one set of taps: an .npz file for every few images."""

    def __init__(self, work: Path, taps: Sequence[str]) -> None:
        self.folder = work / cache.digest(taps)
        self.taps = taps

    def fill(self, detector: Detector, files: Mapping[str, Path], workers: int) -> None:
        """Detect every image of `files` (stamp -> path) that no chunk holds yet."""
        self.folder.mkdir(parents=True, exist_ok=True)
        finished = self._index()
        todo = [(stamp, path) for stamp, path in files.items() if stamp not in finished]
        parts = [todo[start : start + CHUNK] for start in range(0, len(todo), CHUNK)]
        with tqdm(desc="Detecting", total=len(files), initial=len(files) - len(todo), unit=" images") as bar:
            if min(workers, len(parts)) > 1:
                faults = self._write_sharded(detector, parts, min(workers, len(parts)), bar.update)
            else:
                faults = [fault for part in parts for fault in self.write(detector, part, bar.update)]
        if faults:
            raise InputError(
                f"{len(faults)} of {len(files)} images could not be read. The work on the others is kept.\n"
                + "\n".join(sorted(faults)[:20])
            )

    def write(self, detector: Detector, files: Files, advance: Callable[[int], object] = int) -> list[str]:
        """Write one chunk. Returns a message for each image that could not be read."""
        stamps, detections, maps, faults = [], [], [], []
        batches = [
            files[start : start + detector.batch_size] for start in range(0, len(files), detector.batch_size)
        ]
        with ThreadPoolExecutor() as decoders:
            ahead = decoders.map(_read, batches[0])
            for batch, following in zip(batches, [*batches[1:], []], strict=True):
                decoded, ahead = dict(ahead), decoders.map(_read, following)
                images = {stamp: image for stamp, image in decoded.items() if isinstance(image, np.ndarray)}
                faults += [fault for fault in decoded.values() if isinstance(fault, str)]
                if images:
                    output = detector.detect(list(images.values()), self.taps)
                    stamps += list(images)
                    detections += output.detections
                    maps.append([to_float16(output.maps[tap]) for tap in self.taps])
                advance(len(batch))
        if stamps:
            self._save(
                stamps, detector.classes, detections, list(map(np.concatenate, zip(*maps, strict=True)))
            )
        return faults

    def rows_of(self, stamps: Sequence[str]) -> Rows:
        index = self._index()
        rows: Rows = {}
        for position, stamp in enumerate(stamps):
            path, row = index[stamp]
            rows.setdefault(path, []).append((row, position))
        return rows

    def gather_boxes(self, rows: Rows) -> dict[str, np.ndarray]:
        found: dict[int, Detections] = {}
        for path, pairs in rows.items():
            with np.load(path) as chunk:
                columns = Detections(*(chunk[name] for name in Detections._fields))
                classes, offsets = chunk["classes"], chunk["offsets"]
            found |= {position: columns.take(slice(*offsets[row : row + 2])) for row, position in pairs}
        image_index = np.repeat(list(found), [len(detections.score) for detections in found.values()])
        return {"classes": classes, "image_index": image_index, **Detections.joined(found.values())._asdict()}

    def gather_maps(self, rows: Rows, tap: str, entry: Path) -> None:
        gathered = None
        for path, pairs in rows.items():
            with np.load(path) as chunk:
                maps = chunk[f"arr_{self.taps.index(tap)}"]
            if gathered is None:
                count = sum(map(len, rows.values()))
                _check_room(entry, count * maps[0].nbytes)
                gathered = np.lib.format.open_memmap(
                    entry / "maps.npy", "w+", maps.dtype, (count, *maps.shape[1:])
                )
            sources, positions = np.array(pairs).T
            gathered[positions] = maps[sources]
        if gathered is not None:
            gathered.flush()

    def remove(self, rows: Rows) -> None:
        for path in [*rows, *self.folder.glob("*.draft")]:
            path.unlink()

    def _index(self) -> dict[str, tuple[Path, int]]:
        index: dict[str, tuple[Path, int]] = {}
        for path in sorted(self.folder.glob("*.npz")):
            with np.load(path) as chunk:
                index |= {stamp: (path, row) for row, stamp in enumerate(chunk["stamps"].tolist())}
        return index

    def _save(
        self, stamps: list[str], classes: Sequence[str], detections: list[Detections], maps: list[np.ndarray]
    ) -> None:
        offsets = np.cumsum([0, *(len(found.score) for found in detections)])
        arrays = {"stamps": np.array(stamps), "classes": np.array(classes), "offsets": offsets}
        draft = self.folder / f"{os.getpid()}.draft"
        with draft.open("wb") as file:
            np.savez(file, *maps, allow_pickle=False, **arrays, **Detections.joined(detections)._asdict())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.folder / f"{cache.digest(stamps)}.npz")

    def _write_sharded(
        self, detector: Detector, parts: list[Files], workers: int, advance: Callable[[int], object]
    ) -> list[str]:
        context = multiprocessing.get_context("spawn")  # neither CUDA nor OpenMP survives a fork
        ranks = context.SimpleQueue()
        for rank in range(workers):
            ranks.put(rank)
        pool = ProcessPoolExecutor(workers, context, _start_worker, (detector, ranks, workers))
        faults = []
        try:
            sizes = {pool.submit(_write_in_worker, self, part): len(part) for part in parts}
            for job in as_completed(sizes):
                faults += job.result()
                advance(sizes[job])
        finally:
            pool.shutdown(cancel_futures=True)
        return faults


_worker_detector: Detector


def _start_worker(detector: Detector, ranks: multiprocessing.SimpleQueue[int], workers: int) -> None:
    global _worker_detector
    _worker_detector = detector
    detector.start_worker(ranks.get(), workers)


def _write_in_worker(chunks: _Chunks, files: Files) -> list[str]:
    return chunks.write(_worker_detector, files)


def _read(file: tuple[str, Path]) -> tuple[str, np.ndarray | str]:
    """The stamp with the image, or with the reason that there is none."""
    stamp, path = file
    try:
        return stamp, read_image(path)
    except InputError as error:
        return stamp, str(error)


def _check_room(folder: Path, size: int) -> None:
    # A full disk under a memory map kills the process without a message.
    if shutil.disk_usage(folder).free < size:
        raise InputError(
            f"The maps need {size / 1e9:.1f} GB more in {folder.parent}. Free some, and run again."
        )
