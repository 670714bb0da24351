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
from typing import Any

import hydra
import platformdirs
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from oric_lightning.cli.overrides import GROUPS, as_hydra_reads, explain, refuse_unread, refuse_wrong_types
from oric_lightning.runtime.errors import InputError

_FLAGS = ("--help", "-h", "--hydra-help", "--version", "--resolve", "--run", "-r", "--multirun", "-m")
_FLAGS_WITH_VALUES = ("--cfg", "-c", "--package", "-p", "--info", "-i", "--shell-completion", "-sc")
_PLACES = ("--config-path", "-cp", "--config-name", "-cn", "--config-dir", "-cd")

OmegaConf.register_new_resolver(
    "user_cache", lambda: platformdirs.user_cache_dir("oric-lightning"), replace=True
)


def run_task(task: Callable[[DictConfig], object], arguments: Sequence[str], name: str = "train") -> None:
    """Call `task` with conf/NAME.yaml and the overrides; with `-m`, once for each combination."""

    arguments = as_hydra_reads(arguments)
    _refuse_stray_words(arguments)
    named = [word.partition("=")[2].strip("\"'") for word in arguments if word.startswith("run_dir=")]
    folder_is_new = not any(Path(folder).exists() for folder in named)

    @hydra.main(config_path=str(GROUPS), config_name=name, version_base="1.3")
    def guarded(config: DictConfig) -> object:
        logging.getLogger().setLevel(logging.WARNING)  # Hydra would print every library's chatter
        try:
            refuse_missing(config)
            refuse_wrong_types(config, HydraConfig.get().overrides.task, partial(hydra.compose, name))
            refuse_unread(config, HydraConfig.get().overrides.task)
            if "cache_dir" in config:
                _keep_libraries_in(Path(str(config.cache_dir)).expanduser())
            return task(config)
        except BaseException as error:
            if folder_is_new:
                with suppress(OSError):
                    run_dir().rmdir()  # only if it is still empty
            if isinstance(error, InputError | OSError | OmegaConfBaseException):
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


def _refuse_stray_words(arguments: Sequence[str]) -> None:
    """Hydra would answer them with its grammar."""
    with_values = (*_FLAGS_WITH_VALUES, *_PLACES)
    for before, word in zip(["", *arguments], arguments, strict=False):
        is_flag = word.partition("=")[0] in (*_FLAGS, *with_values)
        if not (is_flag or before in with_values or re.match(r"~|[^-].*=", word)):
            raise InputError(f"{word}: settings are written as KEY=VALUE, and --help lists them.")


def _keep_libraries_in(cache_dir: Path) -> None:
    """On import, each would make a folder in the user's home. One that has its folder there keeps it."""
    for variable, name in (("MPLCONFIGDIR", "matplotlib"), ("YOLO_CONFIG_DIR", "Ultralytics")):
        if variable not in os.environ and not platformdirs.user_config_path(name).exists():
            with suppress(OSError):  # a run that needs the cache says that it cannot write there
                (folder := cache_dir.absolute() / "libraries" / name).mkdir(parents=True, exist_ok=True)
                os.environ[variable] = str(folder)


def refuse_missing(config: DictConfig) -> None:
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"Set {' and '.join(f'{key}=...' for key in missing)}.")


def run_dir() -> Path:
    """This run's folder: `run_dir`, or in a multirun a folder inside it."""
    return Path(HydraConfig.get().runtime.output_dir)


def plain(config: DictConfig) -> dict[str, Any]:
    """The resolved settings, as a run records them. Its relative paths start at `working_dir`."""
    settings = OmegaConf.to_container(config, resolve=True)
    assert isinstance(settings, dict)
    return {str(key): value for key, value in settings.items()} | {"working_dir": str(Path.cwd())}
