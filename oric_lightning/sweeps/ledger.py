"""The trials of a sweep's folder. Each result lies in its trial's folder, so an interruption loses none."""

from __future__ import annotations

import json
import os
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oric_lightning.experiment.origin import Origin
from oric_lightning.output_folder import OutputFolder, write_whole
from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.space import Settings

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Trial:
    folder: Path
    settings: Settings  # what sets it apart from the others
    fingerprint: str  # of all the settings that its result depends on

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def error_file(self) -> Path:
        return self.folder / "error.txt"

    @property
    def has_ended(self) -> bool:
        return self.error_file.exists() or self.figures() is not None

    def figures(self) -> dict[str, Any] | None:
        """Its metrics.json, once it has finished."""
        OutputFolder(self.folder, "run_dir").settle()
        try:
            return json.loads((self.folder / "metrics.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def area(self) -> float | None:
        figures = self.figures()
        return figures["area"]["routing"] if figures else None

    def origin(self) -> Origin | None:
        """Known once it has finished."""
        figures = self.figures()
        if figures and "origin" not in figures:
            raise InputError(f"{self.folder} is from a version that did not record its data. Change run_dir.")
        return Origin(**figures["origin"]) if figures else None

    def fail(self, error: Exception) -> None:
        text = str(error)
        if not isinstance(error, InputError):
            text = f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"
        self.folder.mkdir(exist_ok=True)
        write_whole(self.error_file, text.encode(errors="replace"))

    def failure(self) -> str:
        """Why it has no figures."""
        if not self.error_file.exists():
            return "It did not finish."
        return self.error_file.read_text("utf-8").partition("\n\nTraceback")[0].strip()


class Ledger:
    """trials.json: which settings each numbered folder stands for."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "trials.json"
        self.trials = self._read() if os.path.lexists(self.path) else []

    def add(self, settings: Settings, fingerprint: str) -> Trial:
        folder = self.path.parent / str(len(self.trials))
        if os.path.lexists(folder):
            raise InputError(f"run_dir: {folder} is not this sweep's. Move it, or choose another folder.")
        self.trials.append(Trial(folder, settings, fingerprint))
        return self.trials[-1]

    def save(self) -> None:
        trials = [{"settings": trial.settings, "fingerprint": trial.fingerprint} for trial in self.trials]
        write_whole(
            self.path, json.dumps({"format_version": FORMAT_VERSION, "trials": trials}, indent=1).encode()
        )

    def _read(self) -> list[Trial]:
        try:
            content = json.loads(self.path.read_bytes())
            if content["format_version"] <= FORMAT_VERSION:
                entries = enumerate(content["trials"])
                return [Trial(self.path.parent / str(number), **entry) for number, entry in entries]
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"run_dir: {self.path} is not a sweep's list of trials. Move it, or choose another folder."
            ) from None
        raise InputError(f"{self.path} comes from a newer oric-lightning; upgrade to resume it.")
