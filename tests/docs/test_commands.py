"""Every command in the manual passes its real parser, and its settings build their objects."""

import argparse
import importlib
import pkgutil
import re
import tomllib
from contextlib import suppress

import pytest
from omegaconf import OmegaConf

from oric_lightning import cli
from oric_lightning.cli import config, sweeper
from oric_lightning.cli.main import main
from oric_lightning.runtime import command as runtime
from tests.docs.pages import PAGES, ROOT, commands, spans, write_named_files

COMMANDS = sorted({words for page in PAGES for words in commands(page)})
OTHER_PROGRAMS = {"cd", "git", "source", ".", "export", "wandb"}


class Parsed(Exception):
    """Stops a command before it reads anything."""


def build_all(settings):
    config.refuse_missing(settings)
    for key, node in settings.items():
        if key != "estimator" and OmegaConf.is_dict(node) and "_target_" in node:
            config.build(node)
    if "estimator" in settings:
        config.taps_of(settings)
        config.build_method(settings)
    raise Parsed


def build_first_trial(self):
    space = self.plan.space
    first = next(iter(space.grid() if space.method == "grid" else space.propose([], 1)))
    settings = self.loader.load_sweep_config(self.config, self.plan.overrides(first))
    build_all(OmegaConf.masked_copy(settings, [key for key in settings if key != "hydra"]))


@pytest.fixture
def stop_after_parsing(tmp_path, monkeypatch):
    def parse_args(parser, *arguments):
        options = real(parser, *arguments)
        if parser.prog.startswith(("oric ", "run.py")) and parser.prog != "oric study":
            raise Parsed
        return options

    real = argparse.ArgumentParser.parse_args
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_args)
    monkeypatch.setattr(sweeper.Sweeper, "sweep", build_first_trial)
    for found in pkgutil.iter_modules(cli.__path__):
        module = importlib.import_module(f"{cli.__name__}.{found.name}")
        if module is not config and hasattr(module, "run_task"):
            monkeypatch.setattr(module, "run_task", lambda _, *rest: config.run_task(build_all, *rest))
    for page in PAGES:
        write_named_files(page, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


def check(words):
    match words:
        case ("python" | "python3", "train.py", *rest):
            check(("oric", "train", *rest))
        case ("oric", *rest):
            is_a_name = len(rest) == 1 or (rest[0] == "study" and len(rest) == 2)
            try:
                with suppress(Parsed):
                    main([*rest, "--help"] if is_a_name else rest)
            except SystemExit as stop:
                assert stop.code == 0
        case ("python", "BUNDLE/run.py", *rest):
            with pytest.raises(Parsed):
                runtime.main(rest, bundle=ROOT)
        case ("python" | "python3", "-m", "pip" | "pytest" as program, *rest):
            check((program, *rest))
        case ("python" | "python3", "-m", "venv", *_):
            pass
        case ("python" | "python3", "-m", module, *rest):
            source = (ROOT / f"{module.replace('.', '/')}.py").read_text()
            assert all(f'"{word}"' in source for word in rest if word.startswith("--"))
        case ("pip", "install", *rest):
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert set(",".join(re.findall(r"\[(.*?)\]", " ".join(rest))).split(",")) <= {"", *extras}
        case ("pytest", *rest):
            assert all((ROOT / word).exists() for word in rest if word.startswith("tests"))
        case (program, *_):
            assert program in OTHER_PROGRAMS or (ROOT / ".ci" / program).is_file()


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_the_command_is_understood(words, stop_after_parsing):
    check(words)


@pytest.mark.parametrize(
    "stale",
    [
        "oric trian",
        "oric run BUNDLE SOURCE --budget 0.2",
        "oric study policies RUN_DIR --ratios all",
        "oric serve prot=80",
        "python train.py estimator=cnn",
        "python train.py sweep=mlp_grid estimator.rate=1",
        "python -m benchmarks.device --cores 1",
        "pip install .[gpu]",
    ],
)
def test_a_stale_command_would_fail(stale, stop_after_parsing):
    with pytest.raises(AssertionError):
        check(stale.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_flags_and_settings_in_the_text_exist(page):
    code = "".join(
        file.read_text("utf-8")
        for folder in ("oric_lightning", "exports", "benchmarks")
        for file in (ROOT / folder).rglob("*.py")
    )
    settings = "".join(file.read_text("utf-8") for file in ROOT.glob("conf/**/*.yaml"))
    known = {*re.findall(r"(\w+)(?::|$)", settings, re.MULTILINE), "sweep", "trials", "batch"}
    groups = "data|weak|strong|estimator|metric|reward|refine|protocol|logger|trainer|study|head|sweep"
    for span in spans(page):
        for flag in re.findall(r"--[\w-]+", span) if span.startswith("--") else ():
            assert re.search(rf"{flag}(?![\w-])", code), span
        key = re.match(rf"'?(?:{groups})((?:\.\w+)+)", span)
        if key and not key[1].endswith((".onnx", ".html", ".py", ".json", ".safetensors", ".csv")):
            assert set(key[1][1:].split(".")) <= known or span.startswith("weak.cut"), span
        option = re.fullmatch(r"(\w+)=([a-z]\w*)", span)
        if option and (ROOT / "conf" / option[1]).is_dir():
            assert (ROOT / "conf" / option[1] / f"{option[2]}.yaml").is_file(), span
