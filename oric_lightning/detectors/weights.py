"""Weights files: downloading and hashing them."""

from __future__ import annotations

import hashlib
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from oric_lightning.detectors.fetching import fetch
from oric_lightning.runtime.errors import InputError


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, offline: bool = False) -> Path:
    """The copy of `url` in the user's cache folder, fetched on first use."""
    path = user_cache_path("oric-lightning") / "weights" / url.rpartition("/")[2]
    if path.is_file():
        return path
    advice = f"Fetch {url} yourself and give its path as `weights`."
    if offline:
        raise InputError(f"{path.name} is not on this machine, and offline mode is set. {advice}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.is_file():
            try:
                fetch(url, partial := Path(f"{path}.partial"))
                partial.replace(path)
            except (OSError, HTTPException) as error:
                raise InputError(f"Could not download {path.name} ({error}). {advice}") from error
    return path
