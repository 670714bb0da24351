"""`oric reward`: each image's reward, and nothing after it."""

from __future__ import annotations

from collections.abc import Sequence

from omegaconf import DictConfig

from oric_lightning.cli.config import build, build_pair, run_dir, run_task


def main(arguments: Sequence[str]) -> None:
    run_task(write_rewards, arguments)


def write_rewards(config: DictConfig) -> None:
    from oric_lightning.experiment.tables import write_table
    from oric_lightning.metrics import Ranking

    metric, reward = build(config.metric), build(config.reward)
    pair, _ = build_pair(config)
    ranking = Ranking(pair.labels, pair.weak, pair.strong, metric)
    path = run_dir() / "rewards.csv"
    write_table(path, pair.labels.images, reward=reward(ranking, config.seed))

    weak, strong = ranking.extremes()
    print(f"{metric} on {len(pair):,} images: weak {weak:.4f}, strong {strong:.4f}")
    if len(pair) <= reward.context:
        print(f"The context holds {len(pair) - 1} images, not {reward.context}: there are no more.")
    print(f"Rewards: {path}")
