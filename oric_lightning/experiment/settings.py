"""Objects as plain values: a record of a run's settings, and the means to tell whether two runs are one."""

from __future__ import annotations

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import torch
from pytorch_lightning import LightningModule

from datamodules.cache import digest

_DEPTH = 30
_OURS = ("oric_lightning", "datamodules")  # `code_digest` covers these
_INSTALLED = {"site-packages", "dist-packages"}


def recorded(value: object) -> Any:
    """Classes and public attributes, for people to read."""
    return _Describer(exact=False).plain(value, _DEPTH)


def identity(value: object) -> str:
    """Equal only where the classes, attributes and source files can be shown to be the same."""
    describer = _Describer(exact=True)
    try:
        plain = describer.plain(value, _DEPTH)
    except Exception:  # a user's object may do anything when it is looked at; it then only cannot resume
        plain = str(uuid4())
    return digest([plain, [_hashed(file.read_bytes()) for file in sorted(describer.files)]])


class _Describer:
    def __init__(self, exact: bool) -> None:
        self.exact = exact
        self.files: set[Path] = set()
        self.seen: dict[int, object] = {}

    def plain(self, value: Any, depth: int) -> Any:
        plain = partial(self.plain, depth=depth - 1)
        if value is None or type(value) in (bool, int, float, str):
            return value
        if depth < 0:
            return str(uuid4()) if self.exact else "..."
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu().double().numpy()
        if isinstance(value, np.ndarray | np.generic):
            return _hashed(value.tobytes()) if value.ndim else plain(value.item())
        if isinstance(value, Mapping):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, Sequence | set) and not isinstance(value, str | bytes):
            return [plain(item) for item in (sorted(value, key=str) if isinstance(value, set) else value)]
        if isinstance(value, partial):
            return plain({"class": value.func, **dict(enumerate(value.args)), **value.keywords})
        if inspect.isclass(value) or inspect.isroutine(value):
            name = f"{getattr(value, '__module__', None)}.{getattr(value, '__qualname__', value)}"
            return [name, plain(self._code(value))] if self.exact else name
        if (attributes := _attributes(value)) is None:
            return str(value)
        if self.exact and id(value) in self.seen:
            return list(self.seen).index(id(value))
        self.seen[id(value)] = value
        kept = {name: item for name, item in attributes.items() if self.exact or not name.startswith("_")}
        return plain({"class": type(value), **kept})

    def _code(self, code: Any) -> list[Any]:
        """Note the source files of a class or function, and return the other values that it reads."""
        if id(code) in self.seen:
            return []
        self.seen[id(code)] = code
        values = [code.__self__] if inspect.ismethod(code) else []
        for part in getattr(code, "__mro__", [getattr(code, "__func__", code)]):
            module = getattr(part, "__module__", None) or ""
            file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
            if file.suffix == ".py" and file.is_file():
                self.files.add(file)
                if not (module.partition(".")[0] in _OURS or _is_a_librarys(file)):
                    members = vars(part).items() if inspect.isclass(part) else [("", part)]
                    values += [
                        _read_by(one) for name, one in members if inspect.isfunction(one) or name[:1] != "_"
                    ]
            elif module == "__main__":  # a notebook's, or a shell's
                return [uuid4()]
        return values


def _is_a_librarys(file: Path) -> bool:
    return bool(_INSTALLED & set(file.parts)) or file.is_relative_to(sysconfig.get_path("stdlib"))


def _read_by(member: Any) -> Any:
    if not inspect.isfunction(member):  # a property, a static method and their like stand for their function
        wrapped = (getattr(member, name, None) for name in ("fget", "func", "__func__"))
        return next(filter(None, wrapped), member) if hasattr(member, "__get__") else member
    found = inspect.getclosurevars(member)
    names = {
        name: one for name, one in {**found.nonlocals, **found.globals}.items() if not inspect.ismodule(one)
    }
    return [member.__code__.co_firstlineno, names, member.__defaults__, member.__kwdefaults__]


def _attributes(value: object) -> dict[str, Any] | None:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    if not hasattr(value, "__dict__"):
        return None
    if isinstance(value, torch.nn.Module):
        common = vars(LightningModule())
        own = {name: item for name, item in vars(value).items() if name not in common}
        return own | {"_state": value.state_dict(), "_layers": str(value)}
    return vars(value)


def _hashed(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
