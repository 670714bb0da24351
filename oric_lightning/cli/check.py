"""`oric check`: what was read and joined, both mAPs, anything suspicious, and a picture."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from omegaconf import DictConfig, OmegaConf

from oric_lightning.cli.building import build, build_pair
from oric_lightning.cli.config import run_dir, run_task
from oric_lightning.output_folder import OutputFolder

PICTURE = "check.jpg"


def main(arguments: Sequence[str]) -> None:
    run_task(check, arguments)


def check(config: DictConfig) -> None:
    from datamodules.check_picture import write_picture
    from datamodules.checks import PROBLEM, WARNING
    from oric_lightning.experiment.yardstick import Yardstick

    metric, strict = build(config.metric), config.data.get("strict", True)
    OmegaConf.update(config, "data.strict", False, force_add=True)  # a problem is when the picture helps most
    pair, _ = build_pair(config, notes_to=sys.stdout)
    yardstick = Yardstick(pair, metric)
    warning = yardstick.futility and f"{WARNING}: {yardstick.futility}"
    print(*filter(None, (warning, yardstick.headline, yardstick.caveat)), sep="\n")
    folder = OutputFolder(run_dir(), "run_dir", kind="check")
    with folder.claimed(), folder.replacing() as draft:
        write_picture(pair, draft / PICTURE)
    print(f"Picture: {folder.path / PICTURE}")
    if strict and any(note.startswith(f"{PROBLEM}:") for note in pair.notes):
        sys.exit(
            "error: A run would stop at the problems above. If the boxes are right, set data.strict=false."
        )
