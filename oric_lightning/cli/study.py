"""`oric study NAME ...`: finds the study's module, and imports nothing else."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Sequence

# Each is a module `study_NAME` of this package with a `main(arguments)`.
STUDIES = {
    "paper": "repeat the ORIC paper's analyses on any pair",
    "policies": "compare the budget policies on a finished run",
    "exits": "compare deciding at each tap, and in a cascade, by gain and cost",
}


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="oric study", description="Analyses that go beyond one run.")
    studies = parser.add_subparsers(dest="study", required=True)
    for name, summary in STUDIES.items():
        studies.add_parser(name, help=summary)
    study = parser.parse_args(arguments[:1]).study
    importlib.import_module(f"oric_lightning.cli.study_{study}").main(arguments[1:])
