"""Which files of a folder are a study's. Light, so that a wrong folder is refused before torch loads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from oric_lightning.output_folder import OutputFolder

EXITS_TABLE, EXITS_PAGE, PAPER_PAGE = "exits.csv", "exits.html", "study.html"
_FIGURES = ("fig05-context", "fig07-inputs", "fig08-rewards", "fig09-moric", "fig10-methods", "fig11-rewards")
PAPER_FILES = (
    PAPER_PAGE,
    *(f"{name}.csv" for name in (*_FIGURES, "fig06-errors", "table2-signs", "findings", "curves")),
    *(
        f"{name}.svg"
        for name in (*_FIGURES, "fig06-errors-cost", "fig06-errors-count", "fig10-methods-beyond")
    ),
)


def pareto_file(ratio: float | str) -> str:
    return f"pareto-{ratio}.png"


def paper_draft(folder: Path) -> AbstractContextManager[Path]:
    def of_first_release(folder: Path) -> Collection[str]:
        return PAPER_FILES if "<title>The paper's analyses<" in _text(folder / PAPER_PAGE) else ()

    return _draft(folder, "paper", PAPER_FILES, of_first_release)


def exits_draft(folder: Path, ratios: Iterable[float]) -> AbstractContextManager[Path]:
    def of_first_release(folder: Path) -> Collection[str]:
        header, *lines = _text(folder / EXITS_TABLE).strip().split("\n")
        if not header.startswith("decision,ratio,gain,system_gain,"):
            return ()
        return [EXITS_TABLE, *(pareto_file(line.split(",")[1]) for line in lines)]

    return _draft(folder, "exits", [EXITS_TABLE, EXITS_PAGE, *map(pareto_file, ratios)], of_first_release)


@contextmanager
def _draft(
    path: Path, kind: str, names: Collection[str], unlisted: Callable[[Path], Collection[str]]
) -> Iterator[Path]:
    """What is written into the draft replaces the earlier study, once the block has ended well."""
    folder = OutputFolder(path, "run_dir", unlisted, kind)
    with folder.claimed():
        folder.refuse_others(names)
        with folder.replacing() as draft:
            yield draft


def _text(file: Path) -> str:
    return file.read_text("utf-8", "replace") if file.is_file() else ""
