"""`oric reward`: each image's reward, and nothing after it."""

from __future__ import annotations

from collections.abc import Sequence

from omegaconf import DictConfig

from oric_lightning.cli.building import build, build_pair
from oric_lightning.cli.config import run_dir, run_task
from oric_lightning.runtime.errors import InputError


def main(arguments: Sequence[str]) -> None:
    run_task(write_rewards, arguments)


def write_rewards(config: DictConfig) -> None:
    from oric_lightning.experiment.run_folder import REWARDS, run_folder
    from oric_lightning.experiment.tables import write_table
    from oric_lightning.experiment.yardstick import Yardstick

    metric, reward = build(config.metric), build(config.reward)
    folder = run_folder(run_dir())
    with folder.claimed():
        if folder.written - {REWARDS}:
            raise InputError(
                f"run_dir: {folder.path} holds a run, whose files would disagree with other rewards. "
                "Choose another folder."
            )
        folder.refuse_others([REWARDS])
        pair, _ = build_pair(config)
        yardstick = Yardstick(pair, metric)
        with folder.replacing() as draft:
            write_table(draft / REWARDS, pair.labels.images, reward=reward(yardstick.trained_on, config.seed))

    print(*filter(None, (yardstick.futility, yardstick.headline, yardstick.caveat)), sep="\n")
    if len(pair) <= reward.context:
        print(f"The context holds {len(pair) - 1} images, not {reward.context}: there are no more.")
    print(f"Rewards: {folder.path / REWARDS}")
