"""High-definition inference: any detector, run on the shrunk whole image and on tiles of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from oric_lightning.detectors.base import Detector, DetectorOutput
from oric_lightning.detectors.torch_detector import check_count, check_share
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.nms import suppress

MAX_TILES = 256
EDGE = 0.005  # a box this close to a tile's inner edge, as a share of the tile, counts as cut by it
DOUBT = 0.5  # scales the confidence of a box that another view sees better
DUPLICATE_IOU = 0.5


class Views(NamedTuple):
    """What a detector found in one image, before combining. All boxes are normalised to the image."""

    whole: Detections
    tiles: Detections
    cut: np.ndarray  # for each of the tiles' boxes, whether an edge of its tile cuts it


@dataclass(frozen=True)
class Combination:
    """Which of the tiles' boxes join the whole image's.

    A tile's box is dropped when a whole-image box of its class covers at least `alpha` of it, and its area
    is at least `beta` of that box's. A class seen only in tiles keeps its boxes under `small` of the image.

    That is the published rule, which ignores confidences. With `refine`, only a box at least as confident
    can drop another, a class seen only in tiles also keeps its uncut boxes, cut boxes and small
    whole-image boxes lose confidence, and duplicates from overlapping views are suppressed.
    """

    alpha: float = 0.5
    beta: float = 0.1
    small: float = 0.01
    refine: bool = True
    max_det: int = 1000

    def __post_init__(self) -> None:
        for name in ("alpha", "beta", "small"):
            check_share(name, getattr(self, name))
        check_count("max_det", self.max_det)

    def __call__(self, views: Views) -> Detections:
        whole, tiles, cut = views
        whole_area, tile_area = _area(whole.xyxy), _area(tiles.xyxy)
        box, other = np.nonzero(tiles.class_id[:, None] == whole.class_id)
        ours, theirs = tiles.xyxy[box], whole.xyxy[other]
        shared = _area(np.hstack([np.maximum(ours, theirs)[:, :2], np.minimum(ours, theirs)[:, 2:]]))
        same = (shared >= self.alpha * tile_area[box]) & (tile_area[box] >= self.beta * whole_area[other])
        keep = np.isin(tiles.class_id, whole.class_id) | (tile_area < self.small)
        if self.refine:
            whole, tiles = _doubt(whole, whole_area < self.small), _doubt(tiles, cut)
            same &= whole.score[other] >= tiles.score[box]
            keep |= ~cut
        keep[box[same]] = False
        found = Detections.joined([whole, tiles.take(keep)]).ordered()
        if self.refine:
            return found.take(suppress(found.xyxy, found.class_id, DUPLICATE_IOU, self.max_det))
        return found.take(slice(self.max_det))


class TiledDetector(Detector):
    """`detector` on a grid of tiles, neighbours sharing `overlap` of a tile, and on the whole image.

    The other arguments are those of `Combination`. Taps read the whole image's pass.
    """

    def __init__(
        self,
        detector: Detector,
        columns: int = 2,
        rows: int = 2,
        overlap: float = 0.2,
        alpha: float = 0.5,
        beta: float = 0.1,
        small: float = 0.01,
        refine: bool = True,
        max_det: int = 1000,
    ) -> None:
        check_count("columns", columns)
        check_count("rows", rows)
        check_share("overlap", overlap)
        if not isinstance(detector, Detector):
            raise InputError("Tiling needs a detector that we can run, not saved outputs.")
        if not 2 <= columns * rows <= MAX_TILES:
            raise InputError(f"Expected from 2 to {MAX_TILES} tiles, got {columns} x {rows}.")
        self.detector, self.columns, self.rows, self.overlap = detector, columns, rows, overlap
        self.combination = Combination(alpha, beta, small, refine, max_det)
        # An even number of images, so that two streams get the same number of views.
        self.batch_size = max(1, detector.batch_size // (1 + columns * rows) // 2 * 2)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.detector.classes

    def arguments(self) -> dict[str, Any]:
        grid = {"columns": self.columns, "rows": self.rows, "overlap": self.overlap}
        return {"detector": self.detector, **grid, **asdict(self.combination)}

    def fingerprint(self) -> dict[str, object]:
        return {
            "detector": [type(self.detector).__qualname__, self.detector.fingerprint()],
            "tiles": [self.columns, self.rows, float(self.overlap)],
            "combination": asdict(self.combination),
        }

    def start_worker(self, rank: int, workers: int) -> None:
        self.detector.start_worker(rank, workers)

    def detect(self, images: Sequence[np.ndarray], taps: Sequence[str] = ()) -> DetectorOutput:
        views, maps = self.look(images, taps)
        return DetectorOutput(list(map(self.combination, views)), maps)

    def look(
        self, images: Sequence[np.ndarray], taps: Sequence[str] = ()
    ) -> tuple[list[Views], dict[str, np.ndarray]]:
        """Each image's uncombined boxes, and its maps. An image and its tiles share a batch."""
        per_image = 1 + self.columns * self.rows
        views, maps = [], []
        for start in range(0, len(images), self.batch_size):
            batch = images[start : start + self.batch_size]
            output = self.detector.detect([crop for image in batch for crop in self._crops(image)], taps)
            maps.append({tap: output.maps[tap][::per_image].copy() for tap in taps})
            for index, image in enumerate(batch):
                whole, *tiles = output.detections[index * per_image : (index + 1) * per_image]
                views.append(_place(whole, tiles, self.windows(image.shape) / np.tile(image.shape[1::-1], 2)))
        return views, {tap: np.concatenate([part[tap] for part in maps]) for tap in taps if maps}

    def windows(self, shape: Sequence[int]) -> np.ndarray:
        """(tiles, 4) xyxy in pixels: tiles of one size that cover an image of `shape` (height, width)."""
        spans = []
        for length, count in ((shape[0], self.rows), (shape[1], self.columns)):
            side = int(np.ceil(length / (count - (count - 1) * self.overlap)))
            spans.append([(start, start + side) for start in np.linspace(0, length - side, count).round()])
        return np.array([(x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(*spans)], int)

    def _crops(self, image: np.ndarray) -> list[np.ndarray]:
        return [image, *(image[y1:y2, x1:x2] for x1, y1, x2, y2 in self.windows(image.shape))]


def _place(whole: Detections, tiles: Sequence[Detections], windows: np.ndarray) -> Views:
    found = Detections.joined(tiles)
    window = np.repeat(windows, [len(tile.score) for tile in tiles], 0)
    corners = np.array([0, 0, 1, 1])
    cut = ((np.abs(found.xyxy - corners) < EDGE) & (window != corners)).any(1)
    xyxy = found.xyxy * np.tile(window[:, 2:] - window[:, :2], 2) + np.tile(window[:, :2], 2)
    return Views(whole, found._replace(xyxy=xyxy.astype(np.float32)), cut)


def _doubt(found: Detections, which: np.ndarray) -> Detections:
    return found._replace(score=np.where(which, DOUBT * found.score, found.score))


def _area(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, 2:] - xyxy[:, :2]).clip(0).prod(1)
