"""From the command line to a config, and from a config to objects."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import hydra
import platformdirs
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, InstantiationException
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from oric_lightning.cli.overrides import GROUPS, as_hydra_reads, explain, refuse_wrong_types
from oric_lightning.runtime.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from oric_lightning.boxes.pair import Pair
    from oric_lightning.experiment.model import Method

TAPS = "backbone, head_small, head_medium, head_large or a layer's name"

_loaded: dict[str, tuple[Pair, dict[str, np.ndarray]]] = {}  # the data of this process's last trial

OmegaConf.register_new_resolver(
    "user_cache", lambda: platformdirs.user_cache_dir("oric-lightning"), replace=True
)


def run_task(task: Callable[[DictConfig], object], arguments: Sequence[str], name: str = "train") -> None:
    """Call `task` with conf/NAME.yaml and the overrides; with `-m`, once for each combination."""

    arguments = as_hydra_reads(arguments)
    parsed, unknown = get_args_parser().parse_known_args(arguments)
    if stray := [word for word in (*unknown, *parsed.overrides) if not re.match(r"~|[^-].*=", word)]:
        raise InputError(f"{stray[0]}: settings are written as KEY=VALUE, and --help lists them.")
    named = [word.partition("=")[2].strip("\"'") for word in arguments if word.startswith("run_dir=")]
    folder_is_new = not any(Path(folder).exists() for folder in named)

    @hydra.main(config_path="pkg://conf", config_name=name, version_base="1.3")
    def guarded(config: DictConfig) -> object:
        logging.getLogger().setLevel(logging.WARNING)  # Hydra would print every library's chatter
        try:
            refuse_missing(config)
            refuse_wrong_types(config, HydraConfig.get().overrides.task, partial(hydra.compose, name))
            if "run_dir" in config:
                _refuse_others_files(run_dir())
            return task(config)
        except BaseException as error:
            if folder_is_new:
                with suppress(OSError):
                    run_dir().rmdir()  # only if it is still empty
            if isinstance(error, InputError | OmegaConfBaseException):
                sys.exit(f"error: {error}")  # here, or Hydra would first repeat the command line
            raise

    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors come here, unprinted
    program, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        guarded()
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(explain(error)) from error
    finally:
        sys.argv = program


def refuse_missing(config: DictConfig) -> None:
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"Set {' and '.join(f'{key}=...' for key in missing)}.")


def _refuse_others_files(folder: Path) -> None:
    """A run replaces an earlier run's files, but their names are common ones."""
    settings = folder / "config.yaml"
    if settings.is_file() and b"\nworking_dir: " in settings.read_bytes():
        return
    if taken := [name for name in ("config.yaml", "metrics.json", "model.ckpt") if (folder / name).exists()]:
        raise InputError(f"run_dir: {folder / taken[0]} is not from a run of ours. Choose another folder.")


def run_dir() -> Path:
    """This run's folder: `run_dir`, or in a multirun a folder inside it."""
    return Path(HydraConfig.get().runtime.output_dir)


def plain(config: DictConfig) -> dict[str, Any]:
    """The resolved settings, as a run records them. Its relative paths start at `working_dir`."""
    settings = OmegaConf.to_container(config, resolve=True)
    assert isinstance(settings, dict)
    return {str(key): value for key, value in settings.items()} | {"working_dir": str(Path.cwd())}


def build(node: DictConfig, **arguments: Any) -> Any:
    """The object that a `_target_` describes."""
    try:
        return hydra.utils.instantiate(node, _convert_="all", **arguments)
    except InstantiationException as error:
        raise InputError(explain(error)) from error


def build_pair(
    config: DictConfig, taps: Sequence[str] = (), notes_to: TextIO | None = None
) -> tuple[Pair, dict[str, np.ndarray]]:
    """Read the data, run the live detectors, and print what was found."""
    from datamodules.sources import load_pair

    key = _sweep_data_key(config, taps)
    if key in _loaded:
        return _loaded[key]
    _loaded.clear()
    sources = build(config.data), build(config.weak), build(config.strong)
    pair, maps = load_pair(*sources, Path(str(config.cache_dir)).expanduser(), taps, config.detector_workers)
    print(*pair.notes, sep="\n", file=notes_to or sys.stderr)
    if key:
        _loaded[key] = pair, maps
    return pair, maps


def _sweep_data_key(config: DictConfig, taps: Sequence[str]) -> str:
    """The same for the trials of one sweep that read the same data. Empty outside a sweep."""
    if not HydraConfig.initialized() or HydraConfig.get().mode != RunMode.MULTIRUN:
        return ""
    settings = plain(config)
    return str([run_dir().parent, taps, *(settings[name] for name in ("data", "weak", "strong"))])


def build_method(config: DictConfig) -> Method:
    from oric_lightning.experiment.model import Method

    keys = [key for key in config.estimator if key != "reads"]
    estimator = build(OmegaConf.create({key: plain(config)["estimator"][key] for key in keys}))
    return Method(estimator, build(config.reward), build(config.refine), build(config.metric))


def taps_of(config: DictConfig) -> list[str]:
    """The maps that `input` names, if the estimator can read them. Checked before anything slow starts."""
    names = config.input if isinstance(config.input, ListConfig) else [config.input]
    taps = [str(name) for name in names if name != "output"]
    reads = config.estimator.get("reads", "output")
    if {"output": not taps, "map": len(taps) == 1, "maps": bool(taps)}.get(reads):
        return taps
    raise InputError(
        f"estimator={HydraConfig.get().runtime.choices['estimator']} cannot read input={config.input}. "
        "The valid pairings are:\n"
        f"  input=output: {_estimators_reading('output')}\n"
        f"  input={TAPS}: {_estimators_reading('map', 'maps')}"
    )


def _estimators_reading(*kinds: str) -> str:
    files = sorted((GROUPS / "estimator").glob("*.yaml"))
    return ", ".join(file.stem for file in files if dict(OmegaConf.load(file)).get("reads") in kinds)
