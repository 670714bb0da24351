"""What a run's figures were made from, besides its settings. Runs compare only if this is the same."""

from __future__ import annotations

from typing import NamedTuple

from oric_lightning.boxes.pair import Pair
from oric_lightning.code_digest import code_digest


class Origin(NamedTuple):
    images: int
    data: str  # a digest of the images' names, their labels and the detectors' boxes
    code: str  # and one of the code of the metric and the reward

    @classmethod
    def of(cls, pair: Pair) -> Origin:
        return cls(
            len(pair), pair.digest(), code_digest("oric_lightning.metrics.gain", "oric_lightning.rewards")
        )

    def change_since(self, earlier: Origin) -> str | None:
        if self.images != earlier.images:
            return f"the data has changed from {earlier.images:,} images to {self.images:,}"
        if self.data != earlier.data:
            return "the images, their labels or a detector's boxes have changed"
        return "the code of the metric or the reward has changed" if self.code != earlier.code else None
