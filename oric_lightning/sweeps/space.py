"""A search space, read from a W&B sweep file: one file serves `wandb agent`, a local grid and Optuna."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from oric_lightning.runtime.errors import InputError

if TYPE_CHECKING:
    from optuna.distributions import FloatDistribution, IntDistribution

    Range = FloatDistribution | IntDistribution

METRIC = {"name": "gain/area", "goal": "maximize"}
METHODS = ("grid", "bayes", "random")
MOST_TRIALS = 100_000
RANDOM_TRIALS = 8  # that start a Bayesian search

Settings = dict[str, str]  # key -> value, as they are typed in an override


@dataclass(frozen=True)
class Space:
    parameters: Mapping[str, list[str] | Range] = field(default_factory=dict)
    method: str = "grid"
    fixed: Sequence[str] = ()  # overrides that every trial gets
    trials: int | None = None  # W&B's `run_cap`

    def grid(self) -> list[Settings]:
        axes = [_listed(key, values) for key, values in self.parameters.items()]
        if (size := math.prod(map(len, axes))) > MOST_TRIALS:
            raise InputError(f"The grid has {size:,} trials; the limit is {MOST_TRIALS:,}.")
        points = product(*axes)
        return [dict(zip(self.parameters, map(str, point), strict=True)) for point in points][: self.trials]

    def propose(self, past: Sequence[tuple[Settings, float | None]], count: int) -> list[Settings]:
        """The next trials. They depend on `past` alone, so a resumed search goes on as it would have."""
        import optuna
        from optuna.distributions import BaseDistribution, CategoricalDistribution

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        distributions: dict[str, BaseDistribution] = {
            key: CategoricalDistribution(values) if isinstance(values, list) else values
            for key, values in self.parameters.items()
        }
        sampler = (
            optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=len(past))
            if self.method == "bayes"
            else optuna.samplers.RandomSampler(seed=len(past))
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        # A failed trial counts as the worst one, so the search moves away from it.
        worst = min((area for _, area in past if area is not None), default=0.0)
        for settings, area in past:
            try:
                trial = optuna.trial.create_trial(
                    value=worst if area is None else area,
                    params={key: _parsed(settings[key], values) for key, values in self.parameters.items()},
                    distributions=distributions,
                )
            except (KeyError, ValueError):
                continue  # the space has changed since, and no longer holds this trial
            study.add_trial(trial)
        asked = [study.ask(distributions).params for _ in range(count)]
        return [
            {key: _typed(point[key], values) for key, values in self.parameters.items()} for point in asked
        ]


def section_of(key: str) -> str:
    return key.lstrip("+~").replace("/", ".").partition(".")[0]


def read_sweep_file(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path}: cannot read the sweep file. {error}") from error
    if not isinstance(content, dict) or not isinstance(content.get("parameters"), dict):
        raise InputError(f"{path}: expected a W&B sweep file, with `method` and `parameters`.")
    return content


def read_space(path: Path) -> Space:
    content = read_sweep_file(path)
    method, trials = content.get("method"), content.get("run_cap")
    if method not in METHODS:
        raise InputError(f"{path}: expected a `method` of {', '.join(METHODS)}; got {method!r}.")
    if content.get("metric", METRIC) != METRIC:
        raise InputError(f"{path}: a local sweep ranks by {METRIC}; got {content['metric']}.")
    if not (isinstance(trials, int) and trials > 0) and (trials is not None or method != "grid"):
        raise InputError(f"{path}: set `run_cap` to the number of trials.")
    parameters = {}
    for key, spec in content["parameters"].items():
        try:
            parameters[key] = _parameter(spec)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: parameter {key}: expected `value`, a list of `values`, or `min` and `max` with a "
                "`distribution` of uniform, int_uniform or log_uniform_values. Write a nested setting as a "
                f"dotted key. Got {spec}."
            ) from error
    fixed = [word for word in map(str, content.get("command", ())) if "=" in word]
    return Space(parameters, method, fixed, trials)


def _parameter(spec: Mapping[str, Any]) -> list[str] | Range:
    if "value" in spec or "values" in spec:
        values = [spec["value"]] if "value" in spec else spec["values"]
        if not isinstance(values, list) or not values:
            raise ValueError

        return [_as_override(value) for value in values]
    from optuna.distributions import FloatDistribution, IntDistribution

    low, high = float(spec["min"]), float(spec["max"])
    if not math.isfinite(high - low):
        raise ValueError
    whole = isinstance(spec["min"], int) and isinstance(spec["max"], int)
    kind = spec.get("distribution", "int_uniform" if whole else "uniform")
    if kind == "int_uniform":
        return IntDistribution(int(low), int(high))
    return FloatDistribution(low, high, log={"uniform": False, "log_uniform_values": True}[kind])


def _as_override(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, dict):
        raise TypeError
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _listed(key: str, values: list[str] | Range) -> Sequence[object]:
    if isinstance(values, list):
        return list(dict.fromkeys(values))
    if isinstance(values.low, float):
        raise InputError(f"A grid cannot cover the range of {key}. List its `values`, or use method: bayes.")
    return range(values.low, int(values.high) + 1)


def _typed(value: Any, values: list[str] | Range) -> str:
    if isinstance(value, float) and not isinstance(values, list):
        # Three digits are easy to retype, and finer steps are lost in the noise of training.
        return str(min(max(float(f"{value:.3g}"), values.low), values.high))
    return str(value)


def _parsed(text: str, values: list[str] | Range) -> str | float:
    return text if isinstance(values, list) else float(text)
