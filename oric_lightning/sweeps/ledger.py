"""The trials of a sweep's folder. Each result lies in its trial's folder, so an interruption loses none."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.space import Settings

FORMAT_VERSION = 1
ERROR_FILE = "error.txt"


@dataclass(frozen=True, eq=False)
class Trial:
    folder: Path
    settings: Settings  # what sets it apart from the others
    fingerprint: str  # of all the settings that its result depends on


def read_figures(folder: Path) -> dict[str, Any] | None:
    """A trial's metrics.json, once it has finished."""
    try:
        return json.loads((folder / "metrics.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def read_area(folder: Path) -> float | None:
    figures = read_figures(folder)
    return figures["area"]["routing"] if figures else None


def read_error(folder: Path) -> str | None:
    path = folder / ERROR_FILE
    return path.read_text("utf-8") if path.exists() else None


class Ledger:
    """trials.json: which settings each numbered folder stands for."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "trials.json"
        self.trials: list[Trial] = []
        if self.path.exists():
            content = json.loads(self.path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.path} comes from a newer oric-lightning; upgrade to resume it.")
            for entry in content["trials"]:
                self.add(**entry)
        elif (folder / "0").exists():
            raise InputError(f"{folder} holds runs that are not this sweep's. Set another run_dir.")

    def add(self, settings: Settings, fingerprint: str) -> Trial:
        self.trials.append(Trial(self.path.parent / str(len(self.trials)), settings, fingerprint))
        return self.trials[-1]

    def save(self) -> None:
        trials = [{"settings": trial.settings, "fingerprint": trial.fingerprint} for trial in self.trials]
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps({"format_version": FORMAT_VERSION, "trials": trials}, indent=1), "utf-8")
        draft.replace(self.path)
