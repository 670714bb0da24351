"""A few images with their labels, weak boxes and strong boxes side by side."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from oric_lightning.boxes.pair import Pair
from oric_lightning.runtime.drawing import draw_boxes

IMAGES = 4
WIDTH, MAX_HEIGHT, CAPTION_HEIGHT = 560, 480, 26
MIN_CONFIDENCE = 0.25
MAX_BOXES = 50


def write_picture(pair: Pair, path: Path) -> None:
    """Write a JPEG of images spread over the data set. Without pixels, the boxes are drawn on grey."""
    labelled = np.flatnonzero(pair.labels.counts)
    chosen = np.unique(labelled[np.linspace(0, len(labelled) - 1, IMAGES).astype(int)])
    picture = np.vstack([_row(pair, index) for index in chosen.tolist()])
    path.write_bytes(cv2.imencode(".jpg", picture)[1].tobytes())


def _row(pair: Pair, index: int) -> np.ndarray:
    image = pair.frames.image(index) if pair.frames.has_pixels else np.full((3, 4, 3), 90, np.uint8)
    scale = min(WIDTH / image.shape[1], MAX_HEIGHT / image.shape[0])
    width, height = (max(1, int(side * scale)) for side in image.shape[1::-1])
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    cells = []
    for role, boxes in (("labels", pair.labels), ("weak", pair.weak), ("strong", pair.strong)):
        found = boxes.detections(index)
        # An unsure detector still shows its best box.
        shown = found.take(slice(min(max(1, int((found.score >= MIN_CONFIDENCE).sum())), MAX_BOXES)))
        cell = np.full((CAPTION_HEIGHT + height, WIDTH + 4, 3), 255, np.uint8)
        cell[CAPTION_HEIGHT:, :width] = draw_boxes(image, shown, boxes.classes)
        caption = f"{role}, {len(shown.score)} of {len(found.score)} boxes: {boxes.images[index]}"
        cv2.putText(cell, caption, (2, 19), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
        cells.append(cell)
    return np.hstack(cells)
