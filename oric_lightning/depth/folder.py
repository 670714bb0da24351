"""RGB-D folders: a sequence with poses (7-Scenes, 3DMatch), or SUN RGB-D frames."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from oric_lightning.boxes.folders import find_files, read_bytes
from oric_lightning.boxes.formats.text import Lines
from oric_lightning.depth.geometry import WHOLE_IMAGE, Box3D, Camera, DepthFrame
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import IMAGE_SUFFIXES, frame_order

NO_READING = (0, 65535)
PLAUSIBLE_DEPTH = (0.05, 60.0)  # metres, for the median reading
BOXES_LAYOUT = "class left top width height [centre(3) half-sizes(3) heading(2)]"
# SUN RGB-D's camera has x right, y forward and z up.
TO_SUN_CAMERA = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


class FileBoxes(NamedTuple):
    names: list[str]
    xyxy: np.ndarray  # pixels
    truth: list[Box3D | None]


@dataclass(frozen=True, eq=False)
class FrameFiles:
    name: str
    colour: Path
    depth: Path
    intrinsics: np.ndarray  # of the depth image
    pose: np.ndarray
    boxes: FileBoxes | None

    def read_depth(self, units_per_metre: float = 1000) -> DepthFrame:
        data = np.frombuffer(read_bytes(self.depth), np.uint8)
        raw = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if len(data) else None
        if raw is None or raw.dtype != np.uint16 or raw.ndim != 2:
            raise InputError(
                f"{self.depth}: expected a whole 16-bit grey PNG. Export the raw depth readings."
            )
        height, width = raw.shape
        depth = np.where(np.isin(raw, NO_READING, kind="sort"), 0, raw * np.float32(1 / units_per_metre))
        frame = DepthFrame(depth, Camera.from_matrix(self.intrinsics, width, height, self.pose))
        if abs(frame.camera.centre - 0.5).max() > 0.2:
            raise InputError(
                f"{self.depth} is {width}x{height}, but the intrinsics have their centre at "
                f"{self.intrinsics[:2, 2].tolist()}. Give the intrinsics of the depth image, at its size."
            )
        readings = frame.sample(WHOLE_IMAGE, 32, 24)[1]
        if readings.any() and not PLAUSIBLE_DEPTH[0] < np.median(readings[readings > 0]) < PLAUSIBLE_DEPTH[1]:
            raise InputError(
                f"{self.depth}: the median depth would be {np.median(readings[readings > 0]):.3g} m. "
                "Set the depth scale to the file's units per metre."
            )
        return frame


class Folder(NamedTuple):
    frames: list[FrameFiles]
    up: np.ndarray | None  # where the layout fixes it
    untracked: list[str]  # frames left out because their pose is NaN or infinite


def read_scenes(folder: Path) -> dict[str, Folder]:
    """Each SUN RGB-D frame in the folder by its name, or else the folder itself under the name ""."""
    marks = [file for name in ("calibration.txt", "depth.png") for file in folder.glob(f"[!.]*/{name}")]
    if not marks or (folder / "calibration.txt").is_file() or any(folder.glob("*.depth.png")):
        return {"": read_folder(folder)}
    return {name: _single_frame(folder / name) for name in sorted({file.parent.name for file in marks})}


def read_folder(folder: Path) -> Folder:
    """Reads and checks all the text files; the images are read later, one at a time."""
    if (folder / "calibration.txt").is_file():
        return _single_frame(folder)

    depths = [Path(file) for file in find_files(folder, [".depth.png"])]
    if not depths or len({file.parent for file in depths}) > 1:
        raise InputError(
            f"{folder}: expected one sequence of NAME.color.jpg, NAME.depth.png and NAME.pose.txt with "
            "camera-intrinsics.txt; one frame as color.jpg, depth.png and calibration.txt; "
            "or a folder of such frames."
        )
    folder = depths[0].parent
    # 3DMatch keeps the intrinsics beside its sequence folders.
    places = [place / "camera-intrinsics.txt" for place in (folder, folder.resolve().parent)]
    intrinsics_file = next(filter(Path.is_file, places), places[0])
    intrinsics = _numbers(intrinsics_file, 9).reshape(3, 3)
    _check_intrinsics(intrinsics, intrinsics_file)
    frames, untracked = [], []
    for name in sorted((file.name[: -len(".depth.png")] for file in depths), key=frame_order):
        pose = _numbers(folder / f"{name}.pose.txt", 16).reshape(4, 4)
        if np.isfinite(pose).all():
            _check_pose(pose, folder / f"{name}.pose.txt")
            frames.append(_frame(folder, f"{name}.", intrinsics, pose, first_pixel=0))
        else:
            untracked.append(name)
    if not frames:
        raise InputError(f"{folder}: every pose holds NaN or infinity.")
    return Folder(frames, None, untracked)


def _single_frame(folder: Path) -> Folder:
    file = folder / "calibration.txt"
    rotation, intrinsics = _numbers(file, 18).reshape(2, 3, 3).transpose(0, 2, 1)
    intrinsics[:2, 2] -= 1  # its pixels count from 1
    pose = np.eye(4)
    pose[:3, :3] = rotation @ TO_SUN_CAMERA
    _check_pose(pose, file)
    _check_intrinsics(intrinsics, file)
    return Folder([_frame(folder, "", intrinsics, pose, first_pixel=1)], np.array([0.0, 0, 1]), [])


def _frame(
    folder: Path, prefix: str, intrinsics: np.ndarray, pose: np.ndarray, first_pixel: int
) -> FrameFiles:
    colour = next(filter(Path.is_file, (folder / f"{prefix}color{end}" for end in IMAGE_SUFFIXES)), None)
    if colour is None:
        raise InputError(f"{folder / f'{prefix}color.jpg'} is missing: each depth image needs its picture.")
    file = folder / f"{prefix}boxes.txt"
    boxes = _read_boxes(file, first_pixel) if file.is_file() else None
    return FrameFiles(prefix[:-1] or "frame", colour, folder / f"{prefix}depth.png", intrinsics, pose, boxes)


def _read_boxes(file: Path, first_pixel: int) -> FileBoxes:
    lines = Lines([str(file)])
    names, xyxy, truth = [], [], []
    for row, text in enumerate(lines.rows):
        words = text.split()
        count = 12 if len(words) > 12 else 4
        try:
            numbers = np.array(words[-count:], float)
        except ValueError:
            numbers = np.full(count, np.nan)
        name = words[:-count]
        sizes = np.r_[numbers[2:4], numbers[7:10]]
        stray_number = any(re.fullmatch(r"[-+.\deE]*\d", word) for word in name[1:])
        if (
            not name
            or stray_number
            or not np.isfinite(numbers).all()
            or sizes.min() <= 0
            or max(sizes[:2]) <= 1
        ):
            raise InputError(
                f"{lines.where(row)}: expected `{BOXES_LAYOUT}`, in pixels, with positive sizes."
            )
        names.append(" ".join(name))
        xyxy.append(np.r_[numbers[:2], numbers[:2] + numbers[2:4]] - first_pixel)
        # SUN RGB-D gives the half-size across the heading first.
        truth.append(
            Box3D(numbers[4:7], 2 * numbers[[8, 7, 9]], np.arctan2(numbers[11], numbers[10]))
            if count > 4
            else None
        )
    return FileBoxes(names, np.reshape(xyxy, (-1, 4)), truth)


def _numbers(file: Path, count: int) -> np.ndarray:
    groups = Lines([str(file)]).numbers("a matrix")
    found = sum(matrix.size for _, matrix in groups)
    if len(groups) != 1 or found != count:
        raise InputError(f"{file}: expected {count} numbers in rows of equal length, got {found}.")
    return groups[0][1].ravel()


def _check_pose(pose: np.ndarray, file: Path) -> None:
    rotation = pose[:3, :3]
    rigid = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02) and np.linalg.det(rotation) > 0
    if not rigid or not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-3):
        raise InputError(
            f"{file}: expected a camera-to-world rotation, with any translation in the last column."
        )


def _check_intrinsics(intrinsics: np.ndarray, file: Path) -> None:
    if not (np.diag(intrinsics) > 0).all() or not np.allclose(intrinsics[2], [0, 0, 1]):
        raise InputError(f"{file}: expected the intrinsics `fx 0 cx / 0 fy cy / 0 0 1`, in pixels.")
