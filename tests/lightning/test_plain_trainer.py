"""The DataModule and the module under a Trainer of the user's."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import (
    EarlyStopping,
    ModelCheckpoint,
    StochasticWeightAveraging,
    WeightAveraging,
)
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger
from pytorch_lightning.tuner import Tuner
from scipy.stats import rankdata

import oric_lightning as oric
from oric_lightning.experiment.checkpoint import load_checkpoint
from oric_lightning.runtime.errors import InputError
from tests.lightning.doubles import Epochs, Pooled

pytestmark = pytest.mark.filterwarnings("ignore::lightning_fabric.utilities.warnings.PossibleUserWarning")
SMALL = partial(oric.BoxSet, top_boxes=8, width=8)
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def trainer(**options):
    return Trainer(**QUIET | {"max_epochs": 2} | options)


def predicted(module, data, **options):
    return torch.cat(trainer().predict(module, data, **options)).numpy()


def test_a_batch_holds_the_weak_boxes_and_the_rewards_rank(saved_data):
    data = saved_data(batch_size=16)
    data.prepare_data()
    data.setup("fit")
    batches = [*data.train_dataloader(), *data.val_dataloader()]
    assert batches[0]["boxes"].shape == (16, 48, 6)
    reward, rank = (torch.cat([batch[name] for batch in batches]).numpy() for name in ("reward", "rank"))
    assert len(rank) == 120
    assert rank.argsort(kind="stable").tolist() == rankdata(reward, "max").argsort(kind="stable").tolist()
    assert rank.min() > 0 and rank.max() == 1


def test_validate_reports_the_weighted_mse_of_what_predict_gives(saved_data):
    data, module = saved_data(), oric.RewardRegressor(SMALL)
    trainer().fit(module, data)
    (figures,) = trainer().validate(module, data, verbose=False)
    held_out = data.fold.holdout
    scores, rank = (
        predicted(module, data)[held_out],
        torch.cat([one["rank"] for one in data.val_dataloader()]),
    )
    assert figures["holdout/loss"] == pytest.approx(float((rank * (rank - torch.tensor(scores)) ** 2).mean()))
    assert figures["holdout/correlation"] == pytest.approx(np.corrcoef(scores, rank)[0, 1], abs=1e-4)


def test_a_trainer_with_no_limit_trains_the_schedules_epochs(saved_data):
    epochs = Epochs()
    Trainer(**QUIET, callbacks=[epochs]).fit(oric.RewardRegressor(oric.MLP), saved_data())
    assert len(epochs.seen) == oric.MLP.default_schedule.epochs


@pytest.mark.parametrize(
    "flags",
    [
        {"num_sanity_val_steps": 2},
        {"check_val_every_n_epoch": 2, "max_epochs": 3},
        {"gradient_clip_val": 0.5, "precision": "bf16-mixed"},
        {"accumulate_grad_batches": 3, "max_epochs": 12},
        {"fast_dev_run": True},
        {"limit_val_batches": 0},
        {"max_epochs": -1, "max_steps": 5},
        {"max_epochs": -1, "callbacks": [EarlyStopping("holdout/loss", min_delta=1, patience=1)]},
        {"precision": "64-true"},
        {"overfit_batches": 1},
    ],
    ids=lambda flags: ",".join(flags),
)
def test_the_ordinary_flags_work(saved_data, flags):
    data, module = saved_data(batch_size=16), oric.RewardRegressor(SMALL)
    (fitter := trainer(**flags)).fit(module, data)
    assert fitter.global_step > 0 and np.ptp(predicted(module.float(), data)) > 0


@pytest.mark.parametrize("kind", [CSVLogger, TensorBoardLogger])
def test_any_logger_gets_the_curves_and_the_settings(saved_data, kind):
    trainer(logger=(logger := kind("logs"))).fit(oric.RewardRegressor(SMALL), saved_data())
    assert "top_boxes: 8" in Path(logger.log_dir, "hparams.yaml").read_text()
    written = b"".join(file.read_bytes() for file in Path(logger.log_dir).glob("*") if file.is_file())
    assert b"holdout/loss" in written and b"fit/loss" in written


def test_a_fit_resumes_to_the_same_weights_and_can_be_made_longer(saved_data):
    data, whole = saved_data(batch_size=16), oric.RewardRegressor(SMALL)
    every = ModelCheckpoint("saved", "{epoch}", save_top_k=-1, save_on_train_epoch_end=True)
    trainer(max_epochs=4, callbacks=[every]).fit(whole, data)
    resumed, epochs = oric.RewardRegressor(SMALL), Epochs()
    trainer(max_epochs=4, callbacks=[epochs]).fit(resumed, data, ckpt_path="saved/epoch=1.ckpt")
    assert len(epochs.seen) == 2
    assert np.array_equal(predicted(resumed, data), predicted(whole, data))

    (longer := trainer(max_epochs=7)).fit(oric.RewardRegressor(SMALL), data, ckpt_path="saved/epoch=3.ckpt")
    assert longer.global_step == 7 * 6
    assert np.array_equal(
        predicted(oric.RewardRegressor(), data, ckpt_path="saved/epoch=3.ckpt"), predicted(whole, data)
    )


@pytest.mark.parametrize(
    ("network", "input"),
    [
        (oric.MLP, "output"),
        (oric.CNN, "backbone"),
        (oric.Exits, [6, "backbone"]),
        (partial(oric.Exits, heads=partial(Pooled, width=3)), "backbone"),
    ],
    ids=["mlp", "cnn", "exits", "own head"],
)
def test_a_network_fits_reloads_and_exports_with_its_detector(live_data, network, input):
    data, module, best = live_data(input=input), oric.RewardRegressor(network), ModelCheckpoint("saved")
    trainer(callbacks=[best]).fit(module, data)
    scores = predicted(module, data)
    assert np.ptp(scores) > 0
    assert predicted(oric.RewardRegressor.load_from_checkpoint(best.best_model_path), data) == pytest.approx(
        scores
    )
    assert load_checkpoint(best.best_model_path).calibration.scores == pytest.approx(
        scores[data.fold.holdout], abs=1e-6
    )

    bundle = oric.export(module if network is oric.MLP else best.best_model_path, "bundle")
    assert json.loads((bundle / "manifest.json").read_text())["weak"]["stages"]
    with_device = oric.Device(bundle).detect(data.pair.frames.image(0))
    assert with_device.decision.score == pytest.approx(scores[0], abs=2e-3)


def test_a_checkpoint_keeps_its_loss_and_schedule(saved_data):
    module = oric.RewardRegressor(SMALL, {"target": "reward"}, oric.Schedule(epochs=3), hit_weight=0.5)
    (fitter := trainer()).fit(module, saved_data())
    fitter.save_checkpoint("one.ckpt")
    loaded = oric.RewardRegressor.load_from_checkpoint("one.ckpt")
    assert (loaded.loss, loaded.schedule, loaded.weights) == (
        module.loss,
        module.schedule,
        {"hit_weight": 0.5},
    )
    assert not loaded.scorer.sigmoid


def test_a_cut_fold_reaches_only_the_test(saved_data):
    data, module = saved_data(fold=1), oric.RewardRegressor(SMALL)
    trainer().fit(module, data)
    assert len(data.fold.pair) == 80 and sum(len(batch["rank"]) for batch in data.test_dataloader()) == 40
    assert trainer().test(module, data, verbose=False)[0].keys() == {"test/loss", "test/correlation"}


@pytest.mark.parametrize(
    "make", [WeightAveraging, partial(StochasticWeightAveraging, 0.01, 1)], ids=["ema", "swa"]
)
def test_averaged_weights_are_the_ones_that_are_kept(saved_data, make):
    data, module = saved_data(batch_size=16), oric.RewardRegressor(SMALL)
    trainer(max_epochs=3, callbacks=[averaging := make()]).fit(module, data)
    averaged = averaging._average_model.parameters()
    assert all(torch.equal(*both) for both in zip(module.parameters(), averaged, strict=True))
    held_out = predicted(module, data)[data.fold.holdout]
    assert module.checkpoint()["calibration"]["scores"] == pytest.approx(held_out, abs=1e-6)


def test_the_tuner_sets_the_rate_and_the_batch_size(saved_data):
    data, module, fitter = saved_data(), oric.RewardRegressor(SMALL), trainer(max_epochs=20)
    found = Tuner(fitter).lr_find(module, data, num_training=20).suggestion()
    assert module.schedule.learning_rate == found != 0.01
    size = Tuner(fitter).scale_batch_size(module, data, max_trials=2)
    assert data.batch_size == size != 64


def test_mistakes_are_named(saved_data, live_data):
    class Backwards(oric.RewardRegressor):
        def forward(self, inputs):
            return 1 - super().forward(inputs)

    module = oric.RewardRegressor(SMALL)
    trainer().fit(module, saved_data())
    for mistake, message in (
        (lambda: trainer().predict(module, live_data()), "was trained for the classes"),
        (lambda: trainer().fit(Backwards(SMALL), saved_data()), "forward changes the scores"),
        (lambda: trainer().test(module, saved_data()), "fold=0"),
        (lambda: trainer().fit(oric.RewardRegressor(oric.CNN), saved_data()), 'input="backbone"'),
        (lambda: trainer().fit(oric.RewardRegressor(), saved_data().train_dataloader()), "DataModule itself"),
        (lambda: oric.RewardRegressor(module.network), "Expected a Network class"),
        (lambda: oric.RewardRegressor(oric.BoxSet, width=8), "no setting width"),
        (lambda: oric.RewardRegressor(partial(oric.BoxSet, width=Path())), "must be numbers"),
        (lambda: oric.OffloadDataModule("data.yaml", None, None), r"Files\(PATH\)"),
        (lambda: oric.export(oric.RewardRegressor(), "bundle"), "has not been trained"),
    ):
        with pytest.raises(InputError, match=message):
            mistake()


def test_a_last_batch_of_one_trains(saved_data):
    data = saved_data(batch_size=2, holdout=0.125)
    trainer(max_epochs=1).fit(oric.RewardRegressor(oric.MLP), data)
    sizes = [len(batch["rank"]) for batch in data.train_dataloader()]
    assert sum(sizes) == 105 and min(sizes) == 2


def test_spawned_processes_hand_the_network_back(saved, tmp_path):
    paths = [word.split("=")[1] for word in saved if word.split("=")[0].endswith((".labels", ".path"))]
    (tmp_path / "script.py").write_text("""
import sys, torch, oric_lightning as oric
from pathlib import Path
from oric_lightning.estimators.distributed import LocalDDP
from pytorch_lightning import Trainer
if __name__ == "__main__":
    labels, weak, strong = sys.argv[1:]
    sources = oric.Files(labels), oric.Saved(weak), oric.Saved(strong)
    data, module = oric.OffloadDataModule(*sources, cache_dir="cache"), oric.RewardRegressor(oric.MLP)
    strategy = LocalDDP(Path(), False)  # Lightning's ddp_fork, but it opens no port to the network
    strategy._start_method = "fork"
    Trainer(strategy=strategy, accelerator="cpu", devices=2, max_epochs=2, logger=False).fit(module, data)
    torch.save(module.checkpoint(), "back.ckpt")
""")
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "script.py", *paths], check=True, env=variables, capture_output=True)
    back, written = load_checkpoint("back.ckpt"), load_checkpoint(next(tmp_path.glob("checkpoints/*.ckpt")))
    assert np.ptp(back.calibration.scores) > 0
    assert np.array_equal(back.calibration.scores, written.calibration.scores)
