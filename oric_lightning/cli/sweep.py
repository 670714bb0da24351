"""`oric sweep`: run a sweep file on this machine or a cluster, or write a copy for `wandb sweep`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import yaml

from oric_lightning.cli import train
from oric_lightning.cli.multirun import shipped_sweeps, sweep_file
from oric_lightning.cli.overrides import as_hydra_reads
from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.space import read_sweep_file


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="oric sweep",
        usage="oric sweep SWEEP [KEY=VALUE ...] [--wandb FILE]",
        description="Search an estimator's settings. The overrides are those of `oric train`, with "
        "sweep.trials=N to set the number of trials and sweep.batch=N for how many Optuna proposes at once.",
        allow_abbrev=False,
    )
    parser.add_argument("sweep", metavar="SWEEP", help=f"a W&B sweep file, or {', '.join(shipped_sweeps())}")
    parser.add_argument(
        "--wandb", type=Path, metavar="FILE", help="run nothing: write the sweep, with the overrides, here"
    )
    parsed, overrides = parser.parse_known_args(arguments)
    if parsed.wandb:
        write_for_wandb(sweep_file(parsed.sweep), as_hydra_reads(overrides), parsed.wandb)
    else:
        train.main([f"sweep={parsed.sweep}", *overrides])


def write_for_wandb(source: Path, overrides: Sequence[str], target: Path) -> None:
    content = read_sweep_file(source)
    if "${args_no_hyphens}" not in content.get("command", ()):
        raise InputError(f"{source}: expected a `command` that ends with ${{args_no_hyphens}}.")
    for override in overrides:
        key, _, value = override.partition("=")
        if key == "sweep.trials" and value.isdecimal():
            content["run_cap"] = int(value)
        elif not value or key.partition(".")[0] in ("sweep", "run_dir", "hydra/launcher"):
            raise InputError(f"{override} does not apply to `wandb agent`, which starts each trial itself.")
        else:
            content["parameters"].pop(key, None)
            content["command"].insert(content["command"].index("${args_no_hyphens}"), override)
    try:
        with target.open("x", encoding="utf-8") as file:
            yaml.safe_dump(content, file, sort_keys=False, allow_unicode=True)
    except OSError as error:
        raise InputError(f"Cannot write {target} ({error.strerror}).") from error
    print(f"Wrote {target}. Give it to `wandb sweep`, then start `wandb agent` with the id that it prints.")
