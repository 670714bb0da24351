"""From the arguments of `oric train -m` or `sweep=NAME` to what the sweep will vary."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hydra.core.override_parser.types import Override, Quote, QuotedString

from oric_lightning.cli.overrides import GROUPS, as_hydra_reads
from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.space import Settings, Space, read_space, section_of

SHIPPED = GROUPS / "sweep"
FLAGS = ("-m", "--multirun")
OPTIONS = ("sweep", "sweep.trials", "sweep.batch")
# Estimators are compared by routing alone, and the winner is tested on images that no trial trained on.
TRIAL = {"reserve": "0.2", "refine.rescore": "false", "refine.merge": "false"}
SEARCHED = ("estimator", "input", "reward")


def asks_for_sweep(arguments: Sequence[str]) -> bool:
    return any(word in FLAGS or key_of(word) in OPTIONS for word in arguments)


def shipped_sweeps() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def sweep_file(name: str) -> Path:
    path = SHIPPED / f"{name}.yaml" if name in shipped_sweeps() else Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"No sweep {name!r}. Give a sweep file, or one of: {', '.join(shipped_sweeps())}.")
    return path


def key_of(override: str) -> str:
    return override.partition("=")[0]


@dataclass(frozen=True)
class Request:
    """A sweep as the user typed it."""

    typed: Sequence[str]
    own: Sequence[str]  # the user's overrides
    space: Space
    batch: int | None
    config_dir: str | None
    other_flags: Sequence[str]  # such as --help or --cfg=job

    @classmethod
    def of(cls, arguments: Sequence[str]) -> Request:
        parser = argparse.ArgumentParser("oric train", add_help=False, allow_abbrev=False)
        parser.add_argument(*FLAGS, action="store_true")
        parser.add_argument("--config-dir", "-cd")
        parsed, words = parser.parse_known_args(as_hydra_reads(arguments))
        first_flag = next((index for index, word in enumerate(words) if word.startswith("-")), len(words))
        words, flags = words[:first_flag], words[first_flag:]

        options = {key_of(word): word.partition("=")[2] for word in words if key_of(word) in OPTIONS}
        space = read_space(sweep_file(options.pop("sweep"))) if "sweep" in options else Space()
        for key, value in options.items():
            if not value.isdecimal() or int(value) < 1:
                raise InputError(f"{key}: expected a positive whole number, got {value!r}.")
        numbers = {key: int(value) for key, value in options.items()}
        # A sweep file goes online for `wandb agent`. Here only the user's own override does that.
        fixed = [word for word in space.fixed if key_of(word) not in ("logger", "logger.mode")]
        space = replace(space, fixed=fixed, trials=numbers.get("sweep.trials", space.trials))
        own = [word for word in words if key_of(word) not in OPTIONS]
        return cls(arguments, own, space, numbers.get("sweep.batch"), parsed.config_dir, flags)

    @property
    def overrides(self) -> list[str]:
        """The file's and the user's."""
        return list({key_of(word): word for word in (*self.space.fixed, *self.own)}.values())

    @property
    def flags(self) -> list[str]:
        return ["--config-dir", self.config_dir] if self.config_dir else []

    def plan(self, overrides: Iterable[Override]) -> Plan:
        """From the parsed overrides, without Hydra's own. A key that they set leaves the file's space."""
        parameters, fixed = dict(self.space.parameters), {}
        for override in overrides:
            key = override.get_key_element()
            if override.is_discrete_sweep():
                parameters[key] = list(override.sweep_string_iterator())
            elif override.is_sweep_override():
                raise InputError(f"{override.input_line}: list the values, or put the range in a sweep file.")
            else:
                parameters.pop(key, None)
                fixed[key] = str(override.input_line)
        if "run_dir" in parameters:
            raise InputError("run_dir takes one folder; each trial gets a numbered folder inside it.")
        if "seed" in parameters and self.space.method != "grid":
            raise InputError("This search would choose the luckiest seed. Give it one seed, or use a grid.")
        sections = {section_of(key) for key in parameters} - {"seed"}
        searches = (bool(sections) and sections <= set(SEARCHED)) or bool(self.space.parameters)
        if searches and sections & {"data", "weak", "strong", "metric", "reserve"}:
            raise InputError(
                "A search ranks trials on the same data, detectors and metric. Run one for each."
            )
        return Plan(self, replace(self.space, parameters=parameters), fixed, searches)


@dataclass(frozen=True)
class Plan:
    request: Request
    space: Space
    fixed: dict[str, str]  # key -> override
    searches: bool  # whether it chooses an estimator; if not, each of its runs is an ordinary one

    def overrides(self, settings: Settings) -> list[str]:
        trial = _words(TRIAL) if self.searches else {}
        return list((trial | self.fixed | _words(settings)).values())

    def retraining_command(self, settings: Settings) -> str:
        """On all the images, and with rescoring and merging unless the user switched them off."""
        own = {key_of(word) for word in self.request.own} - {"reserve", "run_dir"}
        fixed = [
            word
            for key, word in self.fixed.items()
            if key in own or not (key in TRIAL or section_of(key) in ("logger", "run_dir"))
        ]
        return _command([*fixed, *_words(settings).values(), *self.request.flags])

    def resuming_command(self, folder: Path) -> str:
        typed = [word for word in self.request.typed if key_of(word) != "run_dir"]
        return _command([*typed, f"run_dir={quoted(str(folder))}"])


def quoted(text: str) -> str:
    """As a value that Hydra reads as this text."""
    plain = text.isascii() and "/" in text and all(part.isalnum() or part in "/._-" for part in text)
    return text if plain else QuotedString(text, Quote.double).with_quotes()


def _words(settings: Settings) -> dict[str, str]:
    return {key: f"{key}={value}" for key, value in settings.items()}


def _command(arguments: Sequence[str]) -> str:
    program = ["python", sys.argv[0]] if Path(sys.argv[0]).name == "train.py" else ["oric", "train"]
    return shlex.join([*program, *arguments])
