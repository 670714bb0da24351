"""The named conventions of mAP."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oric_lightning.runtime.errors import InputError

IOU_RANGE = "0.5:0.95"


@dataclass(frozen=True)
class Metric:
    """`coco` equals pycocotools; `yolov5` is the ORIC authors' formula, which flatters short box lists."""

    convention: str = "coco"
    iou: float | str = 0.5

    def __post_init__(self) -> None:
        if self.convention not in ("coco", "yolov5"):
            raise InputError(f"Expected the metric coco or yolov5, got {self.convention!r}.")
        if self.iou != IOU_RANGE and not (isinstance(self.iou, float) and 0 < self.iou < 1):
            raise InputError(
                f"metric.iou: expected a number between 0 and 1, or {IOU_RANGE}; got {self.iou!r}."
            )

    def __str__(self) -> str:
        return f"mAP@{self.iou} ({self.convention})"

    @property
    def is_coco(self) -> bool:
        return self.convention == "coco"

    @property
    def thresholds(self) -> np.ndarray:
        return np.linspace(0.5, 0.95, 10) if self.iou == IOU_RANGE else np.array([self.iou])


COCO = Metric()
