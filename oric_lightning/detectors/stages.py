"""Where an Ultralytics model can be cut, and a model made of the layers up to a cut with a light head."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from oric_lightning.detectors.taps import PIXELS
from oric_lightning.detectors.yolo_network import run_layers, tap_layers
from oric_lightning.detectors.yolo_weights import build_model, import_ultralytics
from oric_lightning.runtime.errors import InputError

HEAD_CHANNELS = 256  # before the model's own width factor, which is a quarter for the smallest models


def layer_of(model: Any, tap: str | int) -> int:
    """The index of the layer that ends at a tap; -1 for the pixels."""
    layers = {PIXELS: -1, **tap_layers(model)}
    names = ", ".join(layers)
    layers |= {
        name: index for index in range(len(model.model) - 1) for name in (str(index), f"model.{index}")
    }
    if str(tap) not in layers:
        raise InputError(
            f"The detector cannot be cut at {tap!r}. Choose {names}, "
            f"or a layer from 0 to {len(model.model) - 2}."
        )
    return layers[str(tap)]


@torch.no_grad()
def crossing(model: Any, cut: int, size: int) -> dict[int, Tensor]:
    """The tensors that the layers after `cut` read, by layer, for one blank image."""
    return run_layers(model, {-1: torch.zeros(1, 3, size, size)}, cut)


def with_light_head(whole: Any, cut: int, classes: tuple[str, ...], size: int, scales: int) -> Any:
    """An unfused DetectionModel: `whole` up to `cut`, and an untrained head on its `scales` coarsest maps."""
    backbone = whole.yaml["backbone"]
    sources = sorted(crossing(whole, cut, size))[-scales:]
    if len(sources) < 2 or cut >= len(backbone):
        first = next(index for index in range(len(backbone)) if len(crossing(whole, index, size)) > 1)
        raise InputError(
            f"A detection exit reads at least two maps of the backbone. Set head.cut to backbone or a layer "
            f"from {first} to {len(backbone) - 1}, and head.scales to 2 or more."
        )
    head: list[Any] = [[source, 1, "Conv", [HEAD_CHANNELS, 1, 1]] for source in sources]
    head.append([list(range(cut + 1, cut + 1 + len(sources))), 1, "Detect", ["nc"]])
    architecture = deepcopy(whole.yaml) | {
        "backbone": deepcopy(backbone[: cut + 1]),
        "head": head,
        "nc": len(classes),
        "end2end": False,
        "reg_max": max(8, size // 64 + 2),  # a box's side must be able to reach across half the image
    }
    try:
        model = build_model(architecture)
    except (TypeError, KeyError) as error:
        raise InputError(f"The model's architecture must name only known layers: {error}") from error
    model.names, model.args = dict(enumerate(classes)), import_ultralytics().utils.DEFAULT_CFG
    _copy_fused(whole.model[: cut + 1], model.model[: cut + 1])
    return model


def _copy_fused(fused: Any, unfused: Any) -> None:
    """A fused convolution's bias goes into a batch norm that otherwise does nothing."""
    state = fused.state_dict()
    for name, norm in unfused.named_modules():
        if isinstance(norm, torch.nn.BatchNorm2d) and f"{name}.bias" not in state:
            bias = state.pop(f"{name.removesuffix('bn')}conv.bias")
            norm.reset_parameters()
            own = norm.state_dict() | {"bias": bias, "running_var": torch.full_like(bias, 1 - norm.eps)}
            state |= {f"{name}.{key}": value for key, value in own.items()}
    unfused.load_state_dict(state)
