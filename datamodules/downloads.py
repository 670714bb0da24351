"""Published archives, downloaded and unpacked into the cache."""

from __future__ import annotations

import http.client
import shutil
import tarfile
import urllib.request
import zipfile
from pathlib import Path

from tqdm import tqdm

from datamodules import cache
from oric_lightning.runtime.errors import InputError

_BLOCK = 1 << 20
_TIMEOUT = 60  # seconds without a byte


def download_archive(url: str, cache_dir: Path) -> Path:
    """The folder that holds the content of a .zip or .tar. An interrupted download resumes."""

    def fill(folder: Path) -> None:
        archive = folder.with_suffix(".part")
        try:
            _download(url, archive)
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


def _download(url: str, file: Path) -> None:
    # Asking again for the last byte that we hold keeps the range valid when the file is already whole.
    start = max(file.stat().st_size - 1, 0) if file.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
        if response.status != http.client.PARTIAL_CONTENT:
            start = 0
        total = None if response.length is None else start + response.length
        if total and shutil.disk_usage(file.parent).free < 2 * total - start:
            raise OSError(f"it needs {2 * total / 1e9:.1f} GB in {file.parent}")
        name = url.rpartition("/")[2]
        with (
            file.open("ab") as stream,
            tqdm(desc=name, total=total, initial=start, unit="B", unit_scale=True) as bar,
        ):
            stream.truncate(start)
            while block := response.read(_BLOCK):
                bar.update(stream.write(block))
    if total is not None and file.stat().st_size < total:
        raise OSError(f"the connection closed after {file.stat().st_size:,} of {total:,} bytes")


def _unpack(archive: Path, folder: Path, is_zip: bool) -> None:
    """Both libraries keep every member inside the folder."""
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(folder, tqdm(zipped.namelist(), desc="Unpacking", unit=" files"))
    else:
        with tarfile.open(archive) as tarred:
            tarred.extractall(folder, tqdm(tarred, desc="Unpacking", unit=" files"), filter="data")
