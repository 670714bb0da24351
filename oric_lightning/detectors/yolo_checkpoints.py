"""Ultralytics' pickled .pt files, read without running code from them."""

from __future__ import annotations

import pickle
import zipfile
from pathlib import Path
from typing import Any

from oric_lightning.runtime.errors import InputError

LEGACY_ADVICE = (
    "is a model of the original YOLOv5 repository, which Ultralytics cannot load. To use it, run that "
    "repository's `detect.py --save-txt --save-conf --conf-thres 0.01` and give the labels folder as "
    "`weak=saved weak.path=FOLDER` (or `strong=`). Names such as yolov5nu.pt are different, retrained models."
)
SAVE_AGAIN = 'y = YOLO("{path}"); torch.save({{"model": y.model, "train_args": y.overrides}}, "plain.pt")'


class _Inert:
    """Stands in for a pickled object that is not needed, and takes whatever a pickle does to it."""

    def __init__(self, *arguments: object) -> None:
        pass

    def _ignore(self, *arguments: object) -> _Inert:
        return self

    __call__ = __setstate__ = __setitem__ = extend = _ignore


class _PlainValues(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {})

    def persistent_load(self, storage: object) -> None:
        return None


def training_size(path: Path) -> Any:
    """The `imgsz` that the file was trained at, or None. Without torch, which a warm cache never loads."""
    with zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        checkpoint = _PlainValues(archive.open(name)).load()
    return (checkpoint.get("train_args") or {}).get("imgsz") if type(checkpoint) is dict else None


def read_checkpoint(path: Path, tasks: Any) -> Any:
    """The file's model. `tasks` is `ultralytics.nn.tasks`."""
    import torch
    from torch.serialization import add_safe_globals, get_unsafe_globals_in_checkpoint

    # The public loader would exchange a file named yolov5n.pt for another model.
    with tasks._SafeLoad.loading(path):
        unknown = set(get_unsafe_globals_in_checkpoint(path))
        # Up to 8.0.135, the loss and its helpers were saved from modules that are now gone.
        stand_ins: dict[str, Any] = {name: _Inert for name in unknown if name.startswith("ultralytics.yolo.")}
        # Where dill was installed, 8.0 to 8.2 saved with it, and it names built-in types through a call.
        stand_ins["dill._dill._load_type"] = _plain_type
        if refused := sorted(unknown - stand_ins.keys()):
            raise InputError(_refusal(path, refused))
        add_safe_globals([(stand_ins[name], name) for name in unknown])
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    if type(checkpoint) is not dict:
        return checkpoint
    return checkpoint.get("ema") or checkpoint.get("model", checkpoint)


def _plain_type(name: str) -> type:
    return {"set": set, "bytearray": bytearray, "complex": complex}[name]


def _refusal(path: Path, names: list[str]) -> str:
    if any(name.startswith("models.") for name in names):
        return f"{path} {LEGACY_ADVICE}"
    return (
        f"{path} holds {', '.join(names[:3])}. Python objects other than Ultralytics' own layers are never "
        "loaded. If you trust the file, save its model alone, where Ultralytics can open it: "
        f"`{SAVE_AGAIN.format(path=path.as_posix())}`. For layers of your own, save the model's boxes and "
        "use `weak=saved` or `strong=saved`."
    )
