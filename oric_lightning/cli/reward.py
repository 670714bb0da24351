"""`oric reward`: each image's reward, and nothing after it."""

from __future__ import annotations

from collections.abc import Sequence

from omegaconf import DictConfig

from oric_lightning.cli.config import build, build_pair, run_dir, run_task


def main(arguments: Sequence[str]) -> None:
    run_task(write_rewards, arguments)


def write_rewards(config: DictConfig) -> None:
    from oric_lightning.experiment.tables import write_table
    from oric_lightning.experiment.yardstick import Yardstick

    metric, reward = build(config.metric), build(config.reward)
    pair, _ = build_pair(config)
    yardstick = Yardstick(pair, metric)
    path = run_dir() / "rewards.csv"
    write_table(path, pair.labels.images, reward=reward(yardstick.trained_on, config.seed))

    print(*filter(None, (yardstick.futility, yardstick.headline, yardstick.caveat)), sep="\n")
    if len(pair) <= reward.context:
        print(f"The context holds {len(pair) - 1} images, not {reward.context}: there are no more.")
    print(f"Rewards: {path}")
