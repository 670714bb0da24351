"""One resumable download, for weights and for data sets."""

from __future__ import annotations

import http.client
import shutil
import urllib.request
from pathlib import Path

from oric_lightning.progress import progress

_BLOCK = 1 << 20
_TIMEOUT = 60  # seconds without a byte


def fetch(url: str, file: Path) -> None:
    """Download into `file`, from where an earlier attempt stopped, if there is room to unpack it too."""
    # Asking again for the last byte that we hold keeps the range valid when the file is already whole.
    start = max(file.stat().st_size - 1, 0) if file.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
        if response.status != http.client.PARTIAL_CONTENT:
            start = 0
        length = response.headers.get("Content-Length")
        total = None if length is None else start + int(length)
        if total and shutil.disk_usage(file.parent).free < 2 * total - start:
            raise OSError(f"it needs {2 * total / 1e9:.1f} GB in {file.parent}")
        name = url.rpartition("/")[2]
        with (
            file.open("ab") as stream,
            progress(name, total=total, initial=start, unit="B", unit_scale=True) as bar,
        ):
            stream.truncate(start)
            while block := response.read(_BLOCK):
                bar.update(stream.write(block))
    if total is not None and file.stat().st_size < total:
        raise OSError(f"the connection closed after {file.stat().st_size:,} of {total:,} bytes")
