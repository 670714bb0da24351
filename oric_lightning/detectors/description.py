"""Which detector a run had, as plain values: enough to recognise it, and usually to build it again."""

from __future__ import annotations

import json
import os
import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from oric_lightning.detectors.base import Detector
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.wire import essence

# Weights that come with the project are named from here, so that any installation finds them.
_PACKAGED, _PACKAGED_PREFIX = Path(__file__).resolve().parents[2] / "datamodules", "pkg://datamodules/"
_SECRET = re.compile(r'(token|secret|passw|key|auth|credential)\w*": ["{[]|://[^/"]*@', re.IGNORECASE)


@dataclass(frozen=True)
class Description:
    """Of saved outputs, only the name and `classes` can be known."""

    kind: str | None = None  # the Detector class, as module:name
    arguments: dict[str, Any] | None = None  # None if they are not plain values
    fingerprint: dict[str, Any] | None = None
    classes: tuple[str, ...] | None = None  # its own, before they are mapped to the labels'

    @property
    def live(self) -> bool:
        return self.kind is not None

    @property
    def name(self) -> str:
        """That of its weights or its saved outputs, if it has one."""
        arguments = self.arguments or {}
        return Path(str(arguments.get("weights") or arguments.get("saved") or "")).name

    @property
    def rebuildable(self) -> bool:
        return self.live and self.arguments is not None

    def to_json(self) -> dict[str, Any]:
        values: dict[str, Any] = json.loads(json.dumps(asdict(self)))
        return values

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Description:
        classes = values.get("classes")
        return cls(values["kind"], values["arguments"], values["fingerprint"], classes and tuple(classes))

    def without_secrets(self) -> Description:
        """For a file that is handed out: a class of the user's may have taken a password or a key."""
        return replace(self, arguments=None) if _SECRET.search(json.dumps(self.arguments)) else self

    def matches(self, detector: Detector) -> bool:
        """Whether it has these weights and settings. Without a fingerprint, nothing shows that it has not."""
        return self.fingerprint is None or essence(_fingerprint(detector)) == essence(self.fingerprint)

    def rebuild(
        self,
        role: str,
        weights: str | Path | None = None,
        *,
        setting: str = "--weights FILE",
        near: Sequence[Path] = (),
        **running: object,
    ) -> Detector:
        """The same detector, or an InputError that names its `role` and the user's `setting` for `weights`.

        Weights that have left their place are looked for, by name, in the folders `near`. `running` replaces
        arguments such as `device`, wherever the detector has them.
        """
        if not self.rebuildable:
            raise InputError(
                f"The run's {role} detector cannot be built again: it was given as "
                + (f"a {self.kind} whose arguments were not stored." if self.live else "saved outputs.")
            )
        advice = f"Give the file that the run was trained with as {setting}, or train again."
        detector = _build(asdict(self), role, weights, near, running)
        try:
            detector.fingerprint()
        except (InputError, OSError) as error:
            raise InputError(f"The {role} detector's weights were not found. {advice} ({error})") from error
        if not self.matches(detector):
            raise InputError(
                f"The {role} detector's weights ({getattr(detector, 'weights', 'or settings')}) have changed "
                f"since training, so the estimator no longer fits them. {advice}"
            )
        return detector


def describe(detector: Detector, classes: Sequence[str] | None = None) -> Description:
    """Give the detector's `classes` if they are at hand: asking it for them loads its weights."""
    try:
        arguments = _plain(detector)["arguments"]
    except TypeError:
        arguments = None
    names = detector.classes if classes is None else classes
    return Description(_kind(detector), arguments, _fingerprint(detector), tuple(map(str, names)))


def stored_weights(weights: str | Path, working_dir: Path = Path()) -> str:
    """A file's path from anywhere. A name that a library downloads stays as it is."""
    path = (working_dir / Path(weights).expanduser()).absolute()
    if path.resolve().is_relative_to(_PACKAGED):
        return _PACKAGED_PREFIX + path.resolve().relative_to(_PACKAGED).as_posix()
    return str(path if os.path.exists(path) else weights)  # noqa: PTH110 - it never raises


def _kind(detector: Detector) -> str:
    return f"{type(detector).__module__}:{type(detector).__qualname__}"


def _fingerprint(detector: Detector) -> dict[str, Any]:
    fingerprint: dict[str, Any] = json.loads(json.dumps(detector.fingerprint()))
    return fingerprint


def _plain(value: object, name: str = "") -> Any:
    """JSON values, or a TypeError."""
    if isinstance(value, Detector):
        if (arguments := value.arguments()) is None or "<locals>" in _kind(value):
            raise TypeError(value)
        return {"kind": _kind(value), "arguments": _plain(arguments)}
    if isinstance(value, Path) or (name == "weights" and isinstance(value, str)):
        return stored_weights(value)
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):  # JSON would turn them into text
            raise TypeError(value)
        return {key: _plain(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return json.loads(json.dumps(value))


def _build(
    described: Mapping[str, Any],
    role: str,
    weights: str | Path | None,
    near: Sequence[Path],
    running: Mapping[str, object],
) -> Detector:
    def restored(value: Any, name: str = "") -> Any:
        if name in running:
            return running[name]
        if name == "weights" and (weights or isinstance(value, str)):
            return str(weights or _found(value, near))
        if isinstance(value, dict) and value.keys() == {"kind", "arguments"}:
            return _build(value, role, weights, near, running)
        return list(map(restored, value)) if isinstance(value, list) else value

    try:
        kind = pkgutil.resolve_name(described["kind"])
    except (ImportError, AttributeError, ValueError):
        kind = None
    # The name comes from a file: calling whatever it names would run that file's choice of code.
    if not (isinstance(kind, type) and issubclass(kind, Detector)):
        raise InputError(
            f"The run's {role} detector, {described['kind']}, is not a Detector class that can be imported. "
            "Put it in a module on PYTHONPATH."
        )
    arguments = {name: restored(value, name) for name, value in described["arguments"].items()}
    try:
        return kind(**arguments)
    except TypeError as error:
        raise InputError(f"The run's {role} detector no longer takes its arguments: {error}") from error


def _found(weights: str, near: Sequence[Path]) -> str | Path:
    if weights.startswith(_PACKAGED_PREFIX):
        return _PACKAGED / weights.removeprefix(_PACKAGED_PREFIX)
    places = [Path(weights), *(folder / Path(weights).name for folder in near)]
    return next(filter(os.path.exists, places), weights)
