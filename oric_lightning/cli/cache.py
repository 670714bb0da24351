"""`oric cache`: what the cache holds, and pruning it."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from platformdirs import user_cache_path
from tqdm import tqdm

from datamodules.pruning import Entry, beyond_size, list_entries, remove
from oric_lightning.runtime.errors import InputError


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="oric cache",
        description="Show the cache, or prune it. A bare `prune` removes only what no run will read.",
    )
    parser.add_argument("action", nargs="?", choices=("show", "prune"), default="show")
    parser.add_argument("names", nargs="*", metavar="ENTRY", help="an entry to remove, or a kind of them")
    parser.add_argument(
        "--cache-dir", type=Path, default=user_cache_path("oric-lightning"), help="or cache_dir=FOLDER"
    )
    parser.add_argument("--older-than", type=_amount, metavar="DAYS", help="remove what was last used before")
    parser.add_argument("--max-gb", type=_amount, metavar="GB", help="remove the least recently used to fit")
    parser.add_argument("--all", action="store_true", help="remove every entry")
    settings = [word for word in arguments if word.startswith("cache_dir=")]  # as `oric train` spells it
    flags = [word.replace("cache_dir", "--cache-dir", 1) for word in settings]
    options = parser.parse_args([*(word for word in arguments if word not in settings), *flags])

    folder = options.cache_dir.expanduser()
    entries = list_entries(folder)
    if options.action == "prune":
        chosen = _chosen(entries, options)
        removed = list(filter(remove, chosen))
        busy = f"; {len(chosen) - len(removed)} in use were kept" * (len(removed) < len(chosen))
        print(f"Removed {_total(removed)}{busy}.")
        entries = [entry for entry in entries if entry not in removed]
    elif options.names or options.all or (options.older_than, options.max_gb) != (None, None):
        raise InputError("Entries and limits choose what to remove. Put `prune` before them.")
    else:
        for name in dict.fromkeys(entry.name for entry in entries):
            named = [entry for entry in entries if entry.name == name]
            used = f"{datetime.fromtimestamp(named[0].used):%Y-%m-%d %H:%M}"
            print(f"{name:20}{_bytes(named):>8}  last used {used}  {named[0].about}")
    print(f"{folder} holds {_total(entries)}.")


def _chosen(entries: Sequence[Entry], options: argparse.Namespace) -> list[Entry]:
    chosen = {entry for entry in entries if entry.is_waste or options.all}
    for name in options.names:
        if not (named := {entry for entry in entries if name in (entry.name, entry.folder.parent.name)}):
            raise InputError(f"The cache has no entry {name!r}. `oric cache` lists them.")
        chosen |= named
    if options.older_than is not None:
        chosen |= {entry for entry in entries if time.time() - entry.used > options.older_than * 86400}
    if options.max_gb is not None:
        chosen |= set(beyond_size([entry for entry in entries if entry not in chosen], options.max_gb * 1e9))
    return list(chosen)


def _amount(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number from 0 up, got {text!r}")
    return float(text)


def _total(entries: Sequence[Entry]) -> str:
    return f"{_bytes(entries)} in {len(entries):,} entries"


def _bytes(entries: Sequence[Entry]) -> str:
    return str(tqdm.format_sizeof(sum(entry.size for entry in entries), "B"))
