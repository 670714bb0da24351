"""A digest of source code, for the keys of results that an edit or an upgrade would change."""

from __future__ import annotations

import hashlib
import re
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

_PACKAGES = ("oric_lightning", "datamodules", "exports")
_IMPORT = re.compile(r"^[ \t]*(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def code_digest(*modules: str, without: tuple[str, ...] = ()) -> str:
    """The source of the named modules, and of all that they import from their packages or ours.

    Imports inside functions count, and nothing is imported. The modules in `without` are not followed.
    """
    packages = {*_PACKAGES, *(name.partition(".")[0] for name in modules)}
    sources: dict[str, bytes] = {}
    todo = list(modules)
    while todo:
        name = todo.pop()
        if name in sources or name in without or name.partition(".")[0] not in packages:
            continue
        if found := _read(name):
            sources[name], imports = found
            todo += imports
    return hashlib.sha256(b"".join(source for _, source in sorted(sources.items()))).hexdigest()[:24]


@cache
def _read(module: str) -> tuple[bytes, list[str]] | None:
    """A module's source, with the names that it imports. Some of those are no modules, and give None."""
    file = _file_of(module)
    if file is None:
        return None
    source = file.read_bytes()
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    imports: list[str] = []
    for origin, listed in _IMPORT.findall(source.decode(errors="replace")):
        names = re.findall(r"[\w.]+", listed)
        with suppress(ImportError):  # a line of text may look like a relative import
            origin = resolve_name(origin, package)
            imports += [origin, *(f"{origin}.{name}" for name in names)] if origin else names
    return source, imports


def _file_of(module: str) -> Path | None:
    if module in sys.modules:  # one from a prompt has no file
        candidates = [Path(getattr(sys.modules[module], "__file__", None) or "")]
    else:
        top, *inner = module.split(".")
        spec = find_spec(top)  # a dotted name would import its parents
        paths = [Path(root, *inner) for root in (spec and spec.submodule_search_locations) or ()]
        candidates = [file for path in paths for file in (path / "__init__.py", path.with_suffix(".py"))]
    return next((file for file in candidates if file.is_file()), None)
