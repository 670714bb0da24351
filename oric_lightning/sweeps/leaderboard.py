"""A sweep's trials, best first. Repeats with other seeds share a row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from oric_lightning.experiment.tables import aligned, shown, write_rows
from oric_lightning.sweeps.ledger import Trial
from oric_lightning.sweeps.space import Settings

RATIOS = {"gain_10": "0.1", "gain_20": "0.2", "gain_50": "0.5"}
SYSTEM = {
    "system_area": ("area", "system"),
    "system_at_0": ("gain", "system", "0.0"),
    "system_random_area": ("area", "system_random"),
}
SHOWN_ROWS = 30
FILES = TABLE, TEXT = "leaderboard.csv", "leaderboard.txt"


@dataclass(frozen=True)
class Entry:
    settings: Settings  # without the seed
    folders: list[str]
    figures: list[dict[str, Any]]  # each repeat's metrics.json

    def values(self, *keys: str) -> list[float]:
        """One figure of each repeat; none if any repeat lacks it."""
        values: list[Any] = self.figures
        for key in keys:
            values = [(value or {}).get(key) for value in values]
        return [] if None in values else values

    def mean(self, *keys: str) -> float | None:
        return fmean(values) if (values := self.values(*keys)) else None

    def columns(self) -> dict[str, float | None]:
        areas = self.values("area", "routing")
        columns = {"area": self.mean("area", "routing"), "spread": stdev(areas) if len(areas) > 1 else None}
        columns |= {name: self.mean("gain", "routing", ratio) for name, ratio in RATIOS.items()}
        refined = any(any(figures["steps"]["folds"]) for figures in self.figures)
        return columns | {name: self.mean(*keys) if refined else None for name, keys in SYSTEM.items()}


class Leaderboard:
    def __init__(self, trials: Sequence[Trial]) -> None:
        entries: dict[str, Entry] = {}
        self.failures: dict[str, list[str]] = {}  # the error's last words -> folders
        for trial in trials:
            if figures := trial.figures():
                settings = {key: value for key, value in trial.settings.items() if key != "seed"}
                entry = entries.setdefault(str(settings), Entry(settings, [], []))
                entry.folders.append(trial.folder.name)
                entry.figures.append(figures)
            else:
                self.failures.setdefault(trial.failure(), []).append(trial.folder.name)
        self.entries = sorted(entries.values(), key=_best_first)

    @property
    def winner(self) -> Entry | None:
        """The best of the entries that were tested on reserved images."""
        tested = (entry for entry in self.entries if entry.values("reserved"))
        return next((entry for entry in tested if entry.values("area", "routing")), None)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"rank": rank, "folders": " ".join(entry.folders), "runs": len(entry.folders)}
            | entry.columns()
            | entry.settings
            for rank, entry in enumerate(self.entries, 1)
        ]

    def report(self, retraining_command: Callable[[Settings], str]) -> str:
        taught = any(entry.values("agreement") for entry in self.entries)
        gain = "Gain in agreement with the teacher," if taught else "Gain"
        lines = [
            f"{gain} from routing alone, cross-validated; `area` is its mean over all ratios.",
            str(self),
        ]
        if winner := self.winner:
            command = retraining_command(winner.settings)
            lines += ["", _headline(winner), "To retrain it on all the images:", f"  {command}"]
        return "\n".join([*lines, ""])

    def write(self, report: str, folder: Path) -> None:
        write_rows(folder / TABLE, self.rows())
        (folder / TEXT).write_text(report, "utf-8")

    def __str__(self) -> str:
        lines = _aligned(self.rows()[:SHOWN_ROWS])
        if len(self.entries) > SHOWN_ROWS:
            lines.append(f"... and {len(self.entries) - SHOWN_ROWS} more")
        lines += [f"Failed: {', '.join(folders)}. {reason}" for reason, folders in self.failures.items()]
        return "\n".join(lines)


def _headline(winner: Entry) -> str:
    """The winner's figures on the images that took no part in the search."""
    reserved = winner.figures[0]["reserved"]
    folders, count = ", ".join(f"{name}/" for name in winner.folders), len(reserved["images"])
    lead = f"The winner (in {folders}), on {count:,} reserved images that neither trained nor chose it"
    area, error = winner.mean("reserved", "area"), winner.mean("reserved", "area_error")
    if area is None:
        return f"{lead}: gain is undefined, because the strong detector is no better on them."
    gains = [f"{winner.mean('reserved', 'gain', r):.1f} at {float(r):.0%}" for r in RATIOS.values()]
    spread = "" if error is None else f" (standard error {error:.1f})"
    return f"{lead}:\n  area {area:.1f}{spread}; gain {', '.join(gains)}"


def _best_first(entry: Entry) -> tuple[bool, float]:
    area = entry.mean("area", "routing")
    return area is None, -(area or 0)


def _aligned(rows: Sequence[dict[str, Any]]) -> list[str]:
    names = list(dict.fromkeys(name for row in rows for name, cell in row.items() if cell is not None))
    endings = [name.rpartition(".")[2] for name in names]
    titles = [end if endings.count(end) == 1 else name for name, end in zip(names, endings, strict=True)]
    return aligned(titles, [[shown(row.get(name)) for name in names] for row in rows]) if rows else []
