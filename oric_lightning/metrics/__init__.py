"""Matching, average precision and gain curves."""

from oric_lightning.metrics.metric import Metric
from oric_lightning.metrics.ranking import Ranking, mean_average_precision

__all__ = ["Metric", "Ranking", "mean_average_precision"]
