"""What the device knows about some images when it decides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from oric_lightning.boxes.table import Boxes


@dataclass(frozen=True, eq=False)
class Observations:
    """The weak detector's boxes and tapped maps. No label and no strong box is in here."""

    weak: Boxes
    maps: Mapping[str, np.ndarray]  # tap -> the whole data set's maps, which stay on disk
    map_rows: np.ndarray  # each image's row in those

    @classmethod
    def of(
        cls, weak: Boxes, maps: Mapping[str, np.ndarray] | None = None, map_rows: np.ndarray | None = None
    ) -> Observations:
        return cls(weak, maps or {}, np.arange(len(weak.images)) if map_rows is None else map_rows)

    def __len__(self) -> int:
        return len(self.map_rows)

    def take(self, indices: np.ndarray) -> Observations:
        return Observations(self.weak.take(indices), self.maps, self.map_rows[indices])
