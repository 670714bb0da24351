"""How to install an optional part. The project is on no package index, so that depends on where it lies."""

from __future__ import annotations

import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def install_command(extra: str) -> str:
    if (ROOT / "pyproject.toml").is_file():
        return f"pip install -e {shlex.quote(f'{ROOT}[{extra}]')}"
    return f"pip install 'oric-lightning[{extra}]'"  # pip reads the extra from the installed copy
