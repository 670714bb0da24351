"""A sweep in its folder: which trials are still to run, and their leaderboard. The caller runs them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from oric_lightning.experiment.origin import Origin
from oric_lightning.output_folder import PRIVATE, OutputFolder
from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.leaderboard import FILES, Leaderboard
from oric_lightning.sweeps.ledger import Ledger, Trial
from oric_lightning.sweeps.space import Settings, Space, section_of

# Trials that differ in these may differ in their data.
DATA = ("data", "weak", "strong", "input", "seed", "experiment")


class Runner(Protocol):
    def fingerprint(self, settings: Settings) -> str:
        """Of all the settings that a trial's result depends on."""

    def origin(self, settings: Settings) -> Origin:
        """What a trial would be made from now."""

    def launch(self, trials: Sequence[Trial]) -> None:
        """Have `attempt` called for each trial's folder, and wait for them all."""


class Sweep:
    def __init__(self, output: OutputFolder, space: Space, runner: Runner) -> None:
        self.output, self.space, self.runner = output, space, runner
        self.ledger = Ledger(output.path)
        self._refuse_changes()
        output.refuse_others(FILES)
        self.trials = self._grid() if space.method == "grid" else self.ledger.trials
        self.total = len(self.trials) if space.method == "grid" else space.trials or 0

    @classmethod
    @contextmanager
    def opened(cls, folder: Path, space: Space, runner: Runner) -> Iterator[Sweep]:
        """A new sweep, or the one in the folder. No other command can write there meanwhile."""
        output = OutputFolder(folder, "run_dir", kind="sweep")
        with output.claimed():
            yield cls(output, space, runner)

    def run(self, batch: int = 1) -> None:
        """All that has not finished. A random or Bayesian search proposes `batch` trials at a time."""
        self._launch(self.trials)
        while (left := self.total - len(self.trials)) > 0:
            past = [(trial.settings, trial.area()) for trial in self.trials]
            self._launch([self._add(settings) for settings in self.space.propose(past, min(batch, left))])

    def conclude(self, retraining_command: Callable[[Settings], str]) -> str:
        """Write the leaderboard, and return its text."""
        self._refuse_mixed_data()
        board = Leaderboard(self.trials)
        if not board.entries:
            raise InputError(f"No trial finished.\n{board}")
        report = board.report(retraining_command)
        with self.output.replacing() as draft:
            board.write(report, draft)
        return report

    def _refuse_changes(self) -> None:
        trials = self.ledger.trials
        if any(trial.fingerprint != self.runner.fingerprint(trial.settings) for trial in trials):
            raise InputError(
                f"{self.output.path} holds a sweep with other settings. "
                "Resume it as it was, or change run_dir."
            )
        earlier = {origin: trial for trial in reversed(trials) if (origin := trial.origin())}
        for origin, trial in earlier.items():
            if change := self.runner.origin(trial.settings).change_since(origin):
                folders = ", ".join(f"{one.number}/" for one in trials if one.origin() == origin)
                raise InputError(
                    f"{self.output.path} holds a sweep, but {change} since its trials in {folders} ran. "
                    "Undo that, move those folders away to run them again, or change run_dir."
                )

    def _refuse_mixed_data(self) -> None:
        """Each process reads the data for itself, and so may have found it changed."""
        first: dict[str, tuple[Trial, Origin]] = {}
        for trial in self.trials:
            if origin := trial.origin():
                data = {key: value for key, value in trial.settings.items() if section_of(key) in DATA}
                other, expected = first.setdefault(str(data), (trial, origin))
                if change := origin.change_since(expected):
                    raise InputError(
                        f"Trials {other.number} and {trial.number} cannot be compared: {change} "
                        "between them. Resume the sweep to see which to run again."
                    )

    def _grid(self) -> list[Trial]:
        known = {frozenset(trial.settings.items()): trial for trial in self.ledger.trials}
        return [known.get(frozenset(point.items())) or self._add(point) for point in self.space.grid()]

    def _add(self, settings: Settings) -> Trial:
        return self.ledger.add(settings, self.runner.fingerprint(settings))

    def _launch(self, trials: Sequence[Trial]) -> None:
        if waiting := [trial for trial in trials if trial.figures() is None]:
            self.ledger.save()
            for trial in waiting:
                trial.error_file.unlink(missing_ok=True)
            self.runner.launch(waiting)


def attempt(folder: Path, train: Callable[[Trial], object]) -> None:
    """Run the trial of this folder, wherever a launcher has put it. A failure stays in the folder."""
    trial, start = Ledger(folder.parent).trials[int(folder.name)], time.perf_counter()
    # A cluster may still be running this trial for a sweep that was killed.
    with FileLock(folder.parent / PRIVATE / f"trial-{trial.number}.lock"):
        if trial.figures():
            return
        try:
            folder.mkdir(exist_ok=True)
            with (folder / "output.txt").open("w", encoding="utf-8") as output, redirect_stdout(output):
                train(trial)
            outcome = "done" if (area := trial.area()) is None else f"area {area:.1f}"
        except Exception as error:
            trial.fail(error)
            outcome = f"failed; see {trial.error_file}"
    print(f"Trial {trial.number} ({time.perf_counter() - start:.0f} s): {outcome}", flush=True)
