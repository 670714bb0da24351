"""The loss, and the LightningModule that trains a network to predict the reward."""

from __future__ import annotations

import multiprocessing
import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any

import pytorch_lightning
import torch
from torch import Tensor
from torchmetrics import MeanMetric, PearsonCorrCoef

from datamodules.offload import FoldDataModule
from oric_lightning.estimators import stored
from oric_lightning.estimators.boxset import BoxSet
from oric_lightning.estimators.network import (
    Inputs,
    Network,
    NetworkLike,
    Scorer,
    Spec,
    as_partial,
    as_stored,
)
from oric_lightning.estimators.schedule import MakeOptimizer, Schedule, ScheduledModule
from oric_lightning.runtime.errors import InputError

LossFunction = Callable[[Tensor, Inputs], Tensor]
_FROM_PROCESS = "oric_lightning"  # see `on_fit_end`


@dataclass(frozen=True)
class Loss:
    """Squared error on the reward's `rank` (MORIC, Eq. 6) or on the `reward` itself."""

    target: str = "rank"
    weighted: bool = True  # Eq. 7: each image counts as much as its rank
    sigmoid: bool = True  # whether a predicted rank goes through a sigmoid

    def __post_init__(self) -> None:
        if self.target not in ("rank", "reward"):
            raise InputError(f"estimator.loss.target: expected rank or reward, got {self.target!r}.")

    @property
    def squashes(self) -> bool:
        return self.sigmoid and self.target == "rank"

    def __call__(self, scores: Tensor, batch: Inputs) -> Tensor:
        errors = (scores - batch[self.target]).square()
        return (batch["rank"] * errors if self.weighted else errors).mean()


class RewardRegressor(ScheduledModule):
    """Trains a network to predict each image's reward, under any `Trainer`, on an `OffloadDataModule`.

    It logs `fit/loss`, `holdout/loss` and `holdout/correlation` once an epoch. Each of its checkpoints can be
    exported, and loads without running pickled code.

    Args:
        network: A `Network` class, or a partial of one. It is built at `setup`, from the data's widths.
        loss: A function of the scores and the batch. By default `Loss()`, the paper's weighted MSE.
        schedule: By default the network's own.
        optimizer: A function from the parameters to an optimiser. By default AdamW.
        **weights: `NAME_weight` scales the network's extra loss NAME, as in `hit_weight=0`.
    """

    scorer: Scorer

    def __init__(
        self,
        network: NetworkLike = BoxSet,
        loss: LossFunction | Mapping[str, Any] | None = None,
        schedule: Schedule | Mapping[str, Any] | None = None,
        optimizer: MakeOptimizer | None = None,
        **weights: float,
    ) -> None:
        make_network = as_partial(network)
        kind: Any = make_network.func
        super().__init__(
            Schedule(**schedule) if isinstance(schedule, Mapping) else schedule or kind.default_schedule,
            optimizer,
        )
        if unknown := [name for name in weights if not name.endswith("_weight")]:
            raise InputError(f"RewardRegressor has no setting {unknown[0]}. A network's own go in a partial.")
        self.make_network, self.weights = make_network, weights
        self.loss = Loss(**loss) if isinstance(loss, Mapping) else loss or Loss()
        # A function cannot be stored, so a loss or an optimiser of the user's is given again when loading.
        own_loss = {"loss": asdict(self.loss)} if type(self.loss) is Loss else {}
        self._arguments = {**own_loss, **weights}
        self.save_hyperparameters(self._plain_hparams())

        self._about: dict[str, Any] = {}  # what a checkpoint holds beside Lightning's own
        self._data: FoldDataModule | None = None  # while it fits
        self._fit_losses: list[Tensor] = []
        self._loss_mean, self._correlation = MeanMetric(), PearsonCorrCoef()

    @property
    def network(self) -> Network:
        return self.scorer.network

    def with_network(self, network: NetworkLike, loss: LossFunction | None = None) -> RewardRegressor:
        """An untrained module that trains another network in the same way."""
        return type(self)(network, loss or self.loss, self.schedule, self.make_optimizer, **self.weights)

    # Building

    def build(self, data: FoldDataModule, **trained: Network) -> None:
        """Make the network for this data. `trained` replaces parts of it, which then stay as they are."""
        network = self.make_network(_spec_of(data))
        for name, part in trained.items():
            setattr(network, name, part.requires_grad_(False))
        self.scorer = Scorer(network, getattr(self.loss, "squashes", True)).train()
        self._about = stored.network_entries(self.make_network, self.scorer)
        self._ask_for_batches(data)
        with torch.no_grad():
            class_counts = torch.from_numpy(data.fold.class_counts).float()
            network.adapt(data.table.in_order(data.table.fit_rows), class_counts)

    def attach(self, data: FoldDataModule) -> None:
        """Called by the DataModule's `setup`, before a callback such as SWA copies the module."""
        if not self._about:
            self.build(data)
        self._ask_for_batches(data)

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, FoldDataModule):
            self.attach(data)
        elif stage == "fit" or not self._about:
            raise InputError("A RewardRegressor needs the OffloadDataModule itself: fit(module, data).")
        if stage == "fit":
            self._data = data
            if type(self).forward is not RewardRegressor.forward:
                self._check_forward()

    @torch.no_grad()
    def _check_forward(self) -> None:
        assert self._data
        module, batch = deepcopy(self).cpu().float().eval(), next(iter(self._data.table.val_dataloader()))
        if not torch.allclose(module(batch), module.scorer(batch)):
            raise InputError(
                f"{type(self).__name__}.forward changes the scores, but it is the network that is trained "
                "and exported. Make that change in a Network."
            )

    def on_fit_start(self) -> None:
        assert self._data
        self._check_fits(self._data)
        self._about = stored.network_entries(self.make_network, self.scorer) | stored.data_entries(
            self._data.fold.pair
        )

    def _ask_for_batches(self, data: FoldDataModule) -> None:
        network = self.network
        data.serve(network.top_boxes, self.schedule.batch_size, network.encode, network.targets)

    def _check_fits(self, data: FoldDataModule) -> None:
        spec, theirs = self.network.spec, _spec_of(data)
        classes = self._about.get("classes", data.classes)
        if tuple(classes) != data.classes or not spec.maps.items() <= theirs.maps.items():
            raise InputError(
                f"This network was trained for the classes {tuple(classes)} and the maps {spec.maps}; "
                f"the data has {data.classes} and {theirs.maps}."
            )

    # Steps

    def forward(self, inputs: Inputs) -> Tensor:
        return self.scorer(inputs)

    def training_step(self, batch: Inputs, batch_idx: int = 0) -> Tensor:
        terms = self.network.losses(batch, lambda output: self.loss(self.scorer.squash(output), batch))
        loss = terms.pop("reward")
        for name, term in terms.items():
            loss = loss + term * self.weights.get(f"{name}_weight", self.network.loss_weights.get(name, 1))
        # Logged once an epoch: `self.log` on every step would cost as much as the step.
        self._fit_losses.append(loss.detach())
        return loss

    def on_train_epoch_end(self) -> None:
        if self._fit_losses:
            self.log("fit/loss", torch.stack(self._fit_losses).mean(), prog_bar=True, sync_dist=True)
            self._fit_losses.clear()

    def on_validation_start(self) -> None:
        if self._data is None:
            self._check_trainers_data()
        elif type(self.network).calibrate is not Network.calibrate:
            self.load_state_dict(self._calibrated(self.state_dict())[0])

    def validation_step(self, batch: Inputs, batch_idx: int = 0) -> None:
        scores = self(batch).float()
        self._loss_mean.update(self.loss(scores, batch), len(scores))
        self._correlation.update(scores, batch["rank"].float())

    def on_validation_epoch_end(self) -> None:
        self._log_figures("holdout")

    def on_test_start(self) -> None:
        self._check_trainers_data()

    def test_step(self, batch: Inputs, batch_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        self._log_figures("test")

    def on_predict_start(self) -> None:
        self._check_trainers_data()

    def predict_step(self, batch: Inputs, batch_idx: int = 0) -> Tensor:
        return self(batch).float()

    def _check_trainers_data(self) -> None:
        if isinstance(data := getattr(self.trainer, "datamodule", None), FoldDataModule):
            self._check_fits(data)

    def _log_figures(self, split: str) -> None:
        with warnings.catch_warnings(action="ignore"):  # constant scores have no correlation
            correlation = self._correlation.compute().nan_to_num()
        self.log(f"{split}/loss", self._loss_mean.compute(), prog_bar=True, sync_dist=True)
        self.log(f"{split}/correlation", correlation, sync_dist=True)
        self._loss_mean.reset()
        self._correlation.reset()

    # Checkpoints

    def checkpoint(self) -> dict[str, Any]:
        """The trained model, without the Trainer's state."""
        if "calibration" not in self._about:
            raise InputError("This RewardRegressor has not been trained. Fit it, or load a checkpoint.")
        return {
            "pytorch-lightning_version": pytorch_lightning.__version__,
            "state_dict": self.state_dict(),
            self.CHECKPOINT_HYPER_PARAMS_KEY: self._plain_hparams(),
            **self._about,
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(self._about, **{self.CHECKPOINT_HYPER_PARAMS_KEY: self._plain_hparams()})
        if self._data and not self.saving_progress:
            checkpoint["state_dict"], checkpoint["calibration"] = self._calibrated(checkpoint["state_dict"])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        about = stored.entries_of(checkpoint)
        if any(about[key] != self._about.get(key) for key in stored.NETWORK_KEYS):
            name = {"network": about["network"], **about["arguments"]}
            if name != as_stored(self.make_network):  # else the class need not be importable
                self.make_network = as_partial(name)
            self.scorer = stored.empty_scorer(about, self.make_network)
            if self._trainer and isinstance(data := self.trainer.datamodule, FoldDataModule):  # type: ignore[attr-defined]
                self._ask_for_batches(data)
        self._about = about

    def on_fit_end(self) -> None:
        state, self._about["calibration"] = self._calibrated(self.state_dict())
        self.load_state_dict(state)
        self._data = None
        if self.trainer.world_size > 1 and multiprocessing.parent_process():
            # All that a spawned process hands back is the state dict, and there may be no network to take it.
            self.register_state_dict_post_hook(_add_about)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        state = dict(state_dict)
        if about := state.pop(_FROM_PROCESS, None):
            self.on_load_checkpoint(about)
            self._data = None
        return super().load_state_dict(state if about else state_dict, strict, assign)

    def _plain_hparams(self) -> dict[str, Any]:
        """A subclass's `save_hyperparameters` may have put objects in the place of ours."""
        theirs = {name: value for name, value in self.hparams.items() if name not in ("loss", "optimizer")}
        return theirs | {
            "network": as_stored(self.make_network),
            "schedule": asdict(self.schedule),
            **self._arguments,
        }

    @torch.no_grad()
    def _calibrated(self, state: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """These weights with their buffers filled from the held-out images, and those images' scores."""
        assert self._data
        fold, scorer = self._data.fold, deepcopy(self.scorer).cpu().float().eval()
        scorer.load_state_dict(stored.scorer_state(state))
        batches = self._data.table.val_dataloader()
        scorer.network.calibrate(batches)
        calibration = {
            "images": [fold.pair.frames.ids[index] for index in fold.holdout],
            "scores": torch.cat([scorer(batch) for batch in batches]).tolist(),
            "rewards": fold.rewards[fold.holdout].tolist(),
        }
        return {**state, **scorer.state_dict(prefix="scorer.")}, calibration

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_data": None}


def _add_about(module: RewardRegressor, state: dict[str, Any], prefix: str, metadata: object) -> None:
    state[_FROM_PROCESS] = module._about


def _spec_of(data: FoldDataModule) -> Spec:
    return Spec(len(data.classes), {tap: maps.shape[1:] for tap, maps in data.observations.maps.items()})
