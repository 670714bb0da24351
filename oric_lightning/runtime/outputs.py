"""What a run writes: JSON lines, annotated frames, and the time breakdown."""

from __future__ import annotations

import json
import time
from collections import Counter
from pathlib import Path
from typing import Sequence

import cv2

from .device import FrameResult
from .drawing import draw_boxes
from .errors import InputError
from .images import encode_jpeg

STEPS = ("weak", "decision", "rescore", "transmission", "queue", "strong", "merge")
VIDEO_CODECS = {".mp4": "mp4v", ".avi": "MJPG"}


def json_line(result: FrameResult, classes: Sequence[str], conf: float = 0.0) -> str:
    found, decision = result.detections.take(result.detections.score >= conf), result.decision
    corners, confidence = (
        found.xyxy.astype(float).round(5).tolist(),
        found.score.astype(float).round(6).tolist(),
    )
    line = {
        "image": result.frame.name,
        "status": result.status,
        "detail": result.detail,
        "offload": bool(decision and decision.offload),
        "score": decision and decision.score,
        "exit": decision and decision.exit,
        "sent_bytes": result.sent_bytes,
        "ms": {step: round(ms, 3) for step, ms in decision.ms.items()} if decision else {},
        "boxes": [
            {"class": classes[class_id], "class_id": class_id, "confidence": score, "xyxy": xyxy}
            for class_id, score, xyxy in zip(found.class_id.tolist(), confidence, corners)
        ],
    }
    return json.dumps(line, separators=(",", ":"))


class Annotations:
    """Each frame with its boxes and its status: as JPEGs in a folder, or as an .mp4 or .avi."""

    def __init__(self, path: Path, classes: Sequence[str], conf: float, fps: float | None) -> None:
        self._path, self._classes, self._conf, self._fps = path, classes, conf, fps or 10.0
        self._codec = VIDEO_CODECS.get(path.suffix.lower())
        self._video: cv2.VideoWriter | None = None
        (path.parent if self._codec else path).mkdir(parents=True, exist_ok=True)

    def add(self, result: FrameResult) -> None:
        if result.frame.image is None:
            return
        found = result.detections.take(result.detections.score >= self._conf)
        canvas = draw_boxes(result.frame.image, found, self._classes)
        for colour, stroke in (((0, 0, 0), 3), ((255, 255, 255), 1)):
            cv2.putText(
                canvas, result.status, (4, len(canvas) - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, stroke
            )
        if self._codec is None:
            file = self._path / f"{result.frame.name}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(encode_jpeg(canvas))
            return
        if self._video is None:
            self._size = (canvas.shape[1], canvas.shape[0])
            self._video = cv2.VideoWriter(
                str(self._path), cv2.VideoWriter.fourcc(*self._codec), self._fps, self._size
            )
            if not self._video.isOpened():
                raise InputError(f"{self._path}: OpenCV cannot write this video. Give a folder in its place.")
        self._video.write(cv2.resize(canvas, self._size))  # the writer drops a frame of any other size

    def close(self) -> None:
        if self._video is not None:
            self._video.release()


class Breakdown:
    """The paper's Table III: each step's time, and its share of a kept and of an offloaded frame's."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._statuses: Counter[str] = Counter()
        self._moments = {step: [0.0, 0.0, 0.0] for step in STEPS}  # count, sum, sum of squares
        self._sums = {status: dict.fromkeys(STEPS, 0.0) for status in ("local", "offloaded")}
        self._chosen = self._sent_bytes = 0

    def add(self, result: FrameResult) -> None:
        self._statuses[result.status] += 1
        self._sent_bytes += result.sent_bytes
        if result.decision is None:
            return
        self._chosen += result.decision.offload
        sums = self._sums["offloaded" if result.status == "offloaded" else "local"]
        for step, ms in result.decision.ms.items():
            sums[step] += ms
            self._moments[step] = [total + ms**power for power, total in enumerate(self._moments[step])]

    def __str__(self) -> str:
        frames, seconds = sum(self._statuses.values()), time.perf_counter() - self._started
        lines = [
            f"{frames} frames in {seconds:.2f} s ({frames / seconds:.1f} a second); "
            f"{self._chosen / max(frames, 1):.1%} chosen, {self._sent_bytes:,} bytes sent",
            ", ".join(f"{count} {status}" for status, count in self._statuses.most_common()),
            f"{'step':14}{'mean ms':>9}{'std':>8}{'kept':>9}{'offloaded':>11}",
        ]
        for step, (count, total, squares) in self._moments.items():
            if count:
                spread = max(squares / count - (total / count) ** 2, 0) ** 0.5
                kept, sent = (
                    f"{sums[step] / sum(sums.values()):.1%}" if sums[step] else "-"
                    for sums in self._sums.values()
                )
                lines.append(f"{step:14}{total / count:9.2f}{spread:8.2f}{kept:>9}{sent:>11}")
        return "\n".join(lines)
