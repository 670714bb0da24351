"""The code in the manual: its blocks, its inline spans, and the commands in both."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, *languages):
    return [code for language, code in _BLOCK.findall(page.read_text("utf-8")) if language in languages]


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def commands(page):
    """Each as its words, without variables, redirections or the program's folder."""
    text = "".join(blocks(page, "", "bash", "sh")).replace("\\\n", " ")
    lines = [line for line in text.splitlines() if not line.startswith("{")]  # that is a command's output
    lines += [span for span in spans(page) if re.match(r"(\w+=\S+ )*(oric|python3?|pip|pytest) ", span)]
    found = []
    for part in (part for line in lines for part in line.split("&&")):
        words = shlex.split(re.split(r" [&>|]", part)[0], comments=True)
        while words and re.match(r"[A-Z_]+=", words[0]):
            words.pop(0)
        if words:
            found.append((Path(words[0]).name or words[0], *words[1:]))
    return found


def write_named_files(page, folder):
    """A block whose first line is `# NAME.py` or `# NAME.yaml` is a file for the reader to save."""
    for code in blocks(page, "python", "yaml"):
        if name := re.match(r"# (\S+\.(?:py|yaml))", code):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(code)
