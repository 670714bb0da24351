"""Quick runs, and what they leave."""

import os
from pathlib import Path

import oric_lightning as oric
from oric_lightning.experiment.protocol import Protocol
from tests.sweeps.commands import table

ROOT = Path(__file__).parents[2]
IN_TURN = Protocol(folds=3, workers=1)
DIARY = "+trainer.callbacks=[{_target_:tests.lightning.doubles.Diary,file:diary}]"


def quick(data, estimator=None, **options):
    module = estimator or oric.RewardRegressor(oric.MLP, schedule=oric.Schedule(3, 32))
    return oric.train(data, module, **{"refine": False, "logger": None, "protocol": IN_TURN} | options)


def scores(folder):
    return [float(row["score"]) for row in table(Path(folder, "scores.csv"))]


def epochs():
    return [int(line.split()[1]) for line in Path("diary").read_text().splitlines()]


def environment(**more):
    return os.environ | {"PYTHONPATH": str(ROOT)} | more
