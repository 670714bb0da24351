"""Which way is up, for poses whose world is not level."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from oric_lightning.depth.geometry import WHOLE_IMAGE, DepthFrame


def find_up(frames: Iterable[DepthFrame]) -> np.ndarray:
    """The direction that most surfaces face (floors, table tops) or stand across (walls).

    The camera must be held within 60 degrees of upright.
    """
    found = [(_normals(frame), -frame.camera.pose[:3, 1]) for frame in frames]
    normals = np.concatenate([normals for normals, _ in found])
    held = np.sum([up for _, up in found], axis=0)
    held /= np.linalg.norm(held)
    facing = normals[normals @ held > 0.5]
    candidates = np.vstack([held, facing[:: len(facing) // 200 + 1]])
    cosine = abs(candidates @ normals.T)
    up = candidates[np.argmax((cosine > 0.99).sum(1) + (cosine < 0.1).sum(1))]
    for spread in np.deg2rad([15, 10, 10, 6, 6]):
        level, upright = normals[abs(normals @ up) > np.cos(spread)], normals[abs(normals @ up) < spread]
        # The last term settles what the surfaces leave open, as when all that is in view is one wall.
        best = np.linalg.eigh(level.T @ level - upright.T @ upright + 20 * np.outer(up, up))[1][:, -1]
        up = best * np.sign(best @ up)
    return up


def levelling(up: np.ndarray) -> np.ndarray:
    """The smallest rotation that turns `up` into the z axis."""
    return Rotation.align_vectors([[0, 0, 1]], [up])[0].as_matrix()


def _normals(frame: DepthFrame) -> np.ndarray:
    xy, depth = frame.sample(WHOLE_IMAGE, 80, 60)
    points = cv2.blur(frame.camera.unproject(xy, depth), (3, 3))
    normals = np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))
    window = np.ones((5, 5), np.uint8)
    normals = normals[cv2.dilate(depth, window) < 1.2 * cv2.erode(depth, window)]  # no hole, no edge
    return normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
