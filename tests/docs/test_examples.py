"""The manual's Python, and its way from training to a device, run on a tiny demo."""

import ast
import json
import re
import shutil
import subprocess
import sys
from contextlib import chdir

import pytest
import torch

from datamodules.demo import demo_detector, write_demo
from oric_lightning.cli.main import main
from oric_lightning.depth.scene import Scene
from tests.docs.pages import PAGES, ROOT, blocks, commands, write_named_files

COUNT = 60
TINY = [f"data.count={COUNT}", "protocol.folds=2", "protocol.workers=1", "cache_dir=cache", "logger=none"]
ADDRESS = "http://127.0.0.1:8470"
MAIN = "from oric_lightning.cli.main import main; main()"
TRAINING, DEPLOYMENT, DEPTH = (ROOT / "docs" / f"{name}.md" for name in ("training", "deployment", "depth"))


def documented(page, *start):
    return list(next(words for words in commands(page) if words[: len(start)] == start)[1:])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a file or folder for each name that the examples use."""
    folder = tmp_path_factory.mktemp("reader")
    scenes = write_demo(folder / "cache", COUNT, 0)
    for part in ("images", "labels"):
        shutil.copytree(scenes / part, folder / "my_set" / part / "val")
    shutil.copy(scenes / "data.yaml", folder / "my_set")
    (folder / "SOURCE").mkdir()
    for image in sorted((scenes / "images").iterdir())[:20]:
        shutil.copy(image, folder / "SOURCE")
    shutil.copy(image, folder / "IMAGE")
    shutil.copytree(folder / "SOURCE", folder / "photos")
    torch.save({"model": demo_detector("weak").model}, folder / "yolov8n.pt")
    with chdir(folder):
        main(["train", *TINY, "run_dir=RUN_DIR"])
        main(documented(DEPLOYMENT, "oric", "export"))
    shutil.copytree(folder / "RUN_DIR", folder / "runs/demo")
    (folder / "runs/val").mkdir()
    for labels in (scenes / "labels").iterdir():
        rows = labels.read_text().splitlines()
        (folder / "runs/val" / labels.name).write_text("".join(f"{row} 0.9\n" for row in rows))
    return folder


@pytest.fixture(scope="module")
def url(folder):
    program = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); {MAIN}"]
    arguments = [*documented(DEPLOYMENT, "oric", "serve"), "port=0"]
    with subprocess.Popen([*program, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stdout if (found := re.search(r"http://[\d.:]+", line)))
        finally:
            server.terminate()


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page != DEPTH], ids=lambda page: page.name
)
def test_the_python_runs(page, url):
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code.replace(ADDRESS, url), page.name, "exec"), names)


def test_the_depth_sketch_calls_the_scenes_own_methods():
    nodes = [node for code in blocks(DEPTH, "python") for node in ast.walk(ast.parse(code))]
    called = {n.attr for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "scene"}
    assert called and called <= set(dir(Scene))


def test_the_device_offloads(url, capsys):
    arguments = [word.replace(ADDRESS, url) for word in documented(DEPLOYMENT, "oric", "run")]
    main([*arguments, "--ratio", "0.5", "--deadline", "30"])
    statuses = {json.loads(line)["status"] for line in capsys.readouterr().out.splitlines()}
    assert statuses == {"local", "offloaded"}


def test_an_own_network_trains_and_exports(folder):
    write_named_files(TRAINING, folder)
    sys.path_importer_cache.pop(str(folder), None)
    main([*documented(TRAINING, "oric", "train", "estimator=mine"), *TINY, "run_dir=mine"])
    main(["export", "mine", "--out", "mine/bundle"])
    assert (folder / "mine/bundle/decision.onnx").is_file()
