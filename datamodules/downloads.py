"""Published archives, downloaded and unpacked into the cache."""

from __future__ import annotations

import http.client
import os
import tarfile
import zipfile
from pathlib import Path

from datamodules import cache
from oric_lightning.detectors.fetching import fetch
from oric_lightning.progress import progress
from oric_lightning.runtime.errors import InputError


def download_archive(url: str, cache_dir: Path) -> Path:
    """The folder that holds the content of a .zip or .tar. An interrupted download resumes."""

    def fill(folder: Path) -> None:
        archive = folder.with_suffix(".part")
        try:
            fetch(url, archive)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise InputError(
                f"Could not download {url} ({error}). Run again to resume, or unpack it yourself and set "
                "data.root to its folder."
            ) from None
        try:
            _unpack(archive, folder, is_zip=url.endswith(".zip"))
        except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
            archive.unlink()
            raise InputError(f"{url} is not a sound archive ({error}). Run again to fetch it anew.") from None
        archive.unlink()

    return cache.cached_folder(cache_dir, "downloads", url, fill)


def _unpack(archive: Path, folder: Path, is_zip: bool) -> None:
    """No member lands outside the folder."""
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(folder, progress("Unpacking", zipped.namelist(), unit=" files"))
    else:
        with tarfile.open(archive) as tarred:
            # Only plain files, by hand: Python has no filter for links and paths before 3.11.4.
            for member in progress("Unpacking", tarred, unit=" files"):
                target = Path(os.path.normpath(folder / member.name))
                if not target.is_relative_to(os.path.normpath(folder)):
                    raise tarfile.TarError(f"{member.name} lies outside it")
                if member.isfile():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    tarred.makefile(member, target)
