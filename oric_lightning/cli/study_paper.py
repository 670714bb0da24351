"""`oric study paper`: the ORIC paper's analyses, on the pair that the overrides describe."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict

from oric_lightning.cli.building import build, build_method, build_pair, taps_of
from oric_lightning.cli.config import plain, run_dir, run_task
from oric_lightning.runtime.errors import InputError
from oric_lightning.studies.folders import PAPER_PAGE, paper_draft

if TYPE_CHECKING:
    from oric_lightning.experiment.model import Method
    from oric_lightning.studies.paper.study import Study

# Each is what `oric train` builds from this override.
METHODS = {
    "MORIC": "estimator=mlp",
    "ORIC": "experiment=unweighted_oric",
    "MORI": "experiment=mori",
    "ORI": "experiment=ori",
    "Adaptive Feeding": "estimator=adaptive_feeding",
    "DCSB": "estimator=dcsb",
    "Confidence rule": "estimator=confidence",
    "Boosted trees": "estimator=trees",
}


def main(arguments: Sequence[str]) -> None:
    run_task(study, arguments, "study_paper")


def study(config: DictConfig) -> None:
    _check(config)
    with paper_draft(run_dir()) as draft:
        result = _study(config)
        from oric_lightning.studies.paper.study import write_study

        write_study(result, plain(config), draft)
    print()
    for finding in result.findings:
        print("{source:9}{verdict:14}{claim} ({evidence})".format_map(finding))
    print(f"\nStudy: {run_dir() / PAPER_PAGE}")


def _study(config: DictConfig) -> Study:
    from datamodules.sources import SavedOutputs

    live = not isinstance(build(config.weak), SavedOutputs)
    pair, maps = build_pair(config, [str(tap) for tap in config.study.inputs] if live else [])

    from oric_lightning.studies.paper.study import study_paper

    methods = {name: _method(config, override) for name, override in METHODS.items()}
    methods[f"estimator={HydraConfig.get().runtime.choices['estimator']}"] = build_method(config)
    return study_paper(
        pair,
        methods,
        _method(config, "estimator=cnn"),
        maps,
        build(config.protocol),
        config.study.contexts,
        config.study.draws,
        progress=lambda name: print(f"Studying {name}", file=sys.stderr),
    )


def _check(config: DictConfig) -> None:
    options = plain(config)["study"]
    if not (isinstance(options["contexts"], list) and isinstance(options["inputs"], list)):
        raise InputError("study.contexts and study.inputs are lists, such as 'study.inputs=[backbone]'.")
    if not all(isinstance(size, int) and size >= 0 for size in options["contexts"]):
        raise InputError(f"study.contexts: expected numbers of images, got {options['contexts']}.")
    if not (isinstance(options["draws"], int) and options["draws"] >= 2):
        raise InputError(f"study.draws: an interval needs at least 2, got {options['draws']}.")
    if not config.reward.context:
        raise InputError("The study compares ORIC with ORI by itself. Leave reward.context above 0.")
    if taps_of(config):
        raise InputError("The study trains the CNN on each map by itself. List the taps in study.inputs.")


def _method(config: DictConfig, override: str) -> Method:
    """A shipped method, with this run's metric and trainer and, unless it learns ORI, its reward."""
    shipped = hydra.compose("train", [override])
    method = config.copy()
    with open_dict(method):
        method.estimator = OmegaConf.to_container(shipped.estimator)
        if not shipped.reward.context:
            method.reward = shipped.reward
    return build_method(method)
