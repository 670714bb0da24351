"""What each format's reader is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oric_lightning.boxes.rows import some
from oric_lightning.runtime.errors import InputError


@dataclass(frozen=True)
class Source:
    """Files of one format, and what the data set or the user states about their rows."""

    path: Path  # their folder, list or only file, for messages
    files: Sequence[str]
    classes: Sequence[str] | None = None  # the names of the class numbers
    keypoint_values: int | None = None  # the numbers that follow a box, by a dataset YAML's `kpt_shape`
    format: str | None = None  # the user's own word for the rows
    role: str = "data"  # the group of settings to name in messages

    def only_file(self) -> str:
        """For a format whose one file holds a whole split."""
        if len(self.files) > 1:
            names = some(str(Path(file).relative_to(self.path)) for file in self.files)
            raise InputError(f"{self.path} holds several label files ({names}); give one.")
        return self.files[0]
