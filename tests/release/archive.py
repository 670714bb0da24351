"""What the first release wrote, and its manual. store.py made the archive."""

import tarfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

ARCHIVE = Path(__file__).with_name("stored.tar.xz")


@cache
def stored_files():
    with tarfile.open(ARCHIVE) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def unpack(folder):
    for name, content in stored_files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


class Page(NamedTuple):
    """Reads as a page's path does."""

    name: str
    content: bytes

    def read_text(self, encoding):
        return self.content.decode(encoding)


def manual():
    pages = {Path(name).name: text for name, text in stored_files().items() if name.startswith("manual/")}
    return {name: Page(name, text) for name, text in pages.items()}
