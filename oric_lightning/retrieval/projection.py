"""The standardised Karhunen-Loeve projection, and the encoder that a server publishes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from oric_lightning.runtime.errors import InputError

FEATURE = np.dtype("<f2")  # as uploaded
SCALE_FLOOR = 0.5  # of the mean standard deviation


@dataclass(frozen=True, eq=False)
class Projection:
    mean: np.ndarray  # (inputs,)
    matrix: np.ndarray  # (inputs, components), with the standardisation folded in

    @classmethod
    def fit(cls, rows: np.ndarray, components: int) -> Projection:
        """The leading eigenvectors of the standardised rows: `components`, or as many as the rows allow."""
        from sklearn.decomposition import PCA
        from sklearn.preprocessing import StandardScaler

        if components < 1:
            raise InputError(f"Expected at least 1 component, got {components}.")
        rows = rows.astype(np.float32)
        scaler = StandardScaler().fit(rows)
        deviation = np.sqrt(scaler.var_)
        if not deviation.any():
            raise InputError("A projection needs at least two images that differ.")
        # Unfloored, a pixel that hardly varies here would swamp the features of an image in which it does.
        scale = np.maximum(deviation, SCALE_FLOOR * deviation.mean())
        rows -= scaler.mean_
        rows /= scale
        pca = PCA(min(components, len(rows) - 1, rows.shape[1]), copy=False, random_state=0).fit(rows)
        return cls(
            scaler.mean_.astype(np.float32), np.ascontiguousarray((pca.components_ / scale).T, np.float32)
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.mean) @ self.matrix


def thumbnails(images: Iterable[np.ndarray], size: int, colour: bool) -> np.ndarray:
    """BGR images of any sizes as rows of `size` x `size` pixels."""
    small = (cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA) for image in images)
    rows = [(image if colour else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)).ravel() for image in small]
    return np.array(rows, np.uint8).reshape(-1, size * size * (3 if colour else 1))


def crop(image: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """The pixels that a normalised box touches: at least one."""
    size = np.array(image.shape[1::-1])
    low = np.floor(xyxy[:2] * size).clip(0, size - 1).astype(int)
    high = np.ceil(xyxy[2:] * size).clip(low + 1, size).astype(int)
    return image[low[1] : high[1], low[0] : high[0]]


@dataclass(frozen=True, eq=False)
class Encoder:
    """All that a client needs to turn images into features."""

    projection: Projection
    size: int
    colour: bool

    def __call__(self, images: Iterable[np.ndarray]) -> np.ndarray:
        return self.features(thumbnails(images, self.size, self.colour))

    def features(self, rows: np.ndarray) -> np.ndarray:
        limit = np.finfo(FEATURE).max
        return self.projection(rows).clip(-limit, limit).astype(FEATURE)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "mean": self.projection.mean,
            "matrix": self.projection.matrix,
            "size": np.array(self.size),
            "colour": np.array(self.colour),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Encoder:
        return cls(Projection(arrays["mean"], arrays["matrix"]), int(arrays["size"]), bool(arrays["colour"]))
