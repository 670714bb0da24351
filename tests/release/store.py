"""Make stored.tar.xz, with the code of the first release (b8db772) checked out in RELEASE:

    PYTHONPATH=RELEASE python tests/release/store.py RELEASE

The archive stands for what users hold. A test that fails on it is no reason to make it again.
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import results
import torch
from oric_lightning.experiment.sources import Demo, Files, load_pair

from datamodules import demo
from datamodules.demo import train_detectors
from oric_lightning.boxes.parquet import write_parquet
from oric_lightning.cli.main import main
from oric_lightning.detectors.yolo_weights import import_ultralytics, save_safetensors
from oric_lightning.experiment.checkpoint import load_checkpoint
from oric_lightning.runtime.device import Device
from oric_lightning.runtime.tensors import encode_tensors
from tests.depth.rendered import INTRINSICS
from tests.depth.test_command import TILT, write_frame
from tests.depth.test_scene import shot

ARCHIVE = Path(__file__).resolve().with_name("stored.tar.xz")
GONE = "/moved"  # stands for the folder in which all this was made
TINY = {
    "yaml_file": "",
    "scale": "n",
    "backbone": [
        [-1, 1, "Conv", [width, 3, stride]] for width, stride in ((64, 2), (128, 2), (128, 2), (128, 2))
    ],
    "head": [[[2, 3], 1, "Detect", ["nc"]]],
}
COMMON = ["data.count=200", "protocol.folds=2", "protocol.workers=1", "cache_dir=../cache", "logger=none"]
SMALL = [
    "refine.width=8",
    "refine.top_boxes=16",
    "estimator.network.width=8",
    "estimator.network.top_boxes=16",
]


def tiny(role):
    return [f"{role}=yolo", f"{role}.weights=tiny.safetensors", f"{role}.imgsz=128", f"{role}.max_det=24"]


SAVED = ["weak=saved", "weak.path=../weak.parquet", "strong=saved", "strong.path=../strong.parquet"]
RUNS = {
    "demo": ["train"],
    "saved": ["train", *SAVED, "estimator=mlp", "weak.classes=scenes/data.yaml", *SMALL[:2]],
    "boxset": ["train", *tiny("weak"), *SMALL],
    "exits": ["train", *tiny("weak"), *SMALL, "estimator=exits", "input=[2,backbone]"],
    "partitioned": ["partition", *tiny("strong"), *SMALL],
}
RUNS["exits"].append("estimator.heads.network.widths=[4,4]")


@contextmanager
def serving(*arguments):
    with subprocess.Popen(
        [sys.executable, "-m", "oric_lightning", *arguments], stdout=subprocess.PIPE
    ) as server:
        try:
            yield next(
                url[0].decode() for line in server.stdout if (url := re.search(rb"http://[\d.:]+", line))
            )
        finally:
            server.terminate()


def write_inputs():
    with mock.patch.object(import_ultralytics().nn.tasks, "yaml_model_load", lambda name: TINY):
        save_safetensors(train_detectors.train_detector("weak", 700), Path("tiny.safetensors"))
    cache, detectors = Path("../cache"), [demo.demo_detector(role) for role in ("weak", "strong")]
    shutil.copytree(demo.write_demo(cache, 8, 1), results.SCENES)
    for data, folder in ((Files(results.SCENES, strict=False), "."), (Demo(200), "..")):
        pair, _ = load_pair(data, *detectors, cache)
        write_parquet(pair.weak, f"{folder}/weak.parquet")
        write_parquet(pair.strong, f"{folder}/strong.parquet")


def write_runs():
    for name, (command, *settings) in RUNS.items():
        main([command, *COMMON, *settings, f"run_dir=runs/{name}"])
        main(["export", f"runs/{name}", "--out", f"bundles/{name}"])
    taps = {name: load_checkpoint(f"runs/{name}/model.ckpt").scorer.network.spec.maps for name in RUNS}
    Path("taps.json").write_text(json.dumps(taps))

    image = cv2.imread(str(min(Path(results.FRAMES).iterdir())))
    device = Device("bundles/partitioned", send_tensors=True)
    payload = encode_tensors(device.decide(image).tensors, device.weak.settings["cut"]["key"], image.shape)
    Path("tensors.bin").write_bytes(payload.data)


def write_companions():
    for index, file in enumerate(sorted(demo.write_demo(Path("../cache"), 200, 0).glob("images/*"))[:12]):
        (folder := Path(f"../gallery/class {index % 3}")).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    main(["retrieve", "build", "../gallery", "--out", "gallery.npz", "--size", "8", "--components", "6"])

    (folder := Path("recording")).mkdir()
    np.savetxt(folder / "camera-intrinsics.txt", INTRINSICS)
    seen = shot((1.5, 0.5, 1.5))
    (folder / "0.boxes.txt").write_text(write_frame(folder / "0.", seen))
    np.savetxt(folder / "0.pose.txt", TILT @ seen.frame.camera.pose)
    main(["lift", "recording", "--out", "../lifted"])
    shutil.copy("../lifted/objects.json", ".")


def write_expected():
    expected = {
        "tables": {role: results.table_results(role) for role in ("weak", "strong")},
        "checkpoints": {name: results.checkpoint_results(f"runs/{name}") for name in RUNS},
        "bundles": {name: results.bundle_results(f"bundles/{name}") for name in RUNS},
        "gallery": results.gallery_results(),
    }
    with serving("serve", "bundle=bundles/boxset", "port=0") as url:
        expected["served"] = {n: results.launcher_results(f"bundles/{n}", url) for n in ("boxset", "exits")}
    with serving("tail", "bundles/partitioned", "tiny.safetensors", "--port", "0") as url:
        expected["served"]["partitioned"] = results.launcher_results(
            "bundles/partitioned", url, "--send-tensors"
        )
        expected["payload"] = results.payload_results(url)
    Path("expected.json").write_text(json.dumps(expected))
    shutil.rmtree("bundles/demo")  # its detector alone would fill the archive


def forget_folder(folder):
    def moved(value):
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        return value.replace(folder, GONE) if isinstance(value, str) else value

    for path in Path("runs").glob("*/*"):
        if path.suffix == ".ckpt":
            content = torch.load(path)
            torch.save(content | {"config": moved(content["config"])}, path)
        elif path.suffix in (".yaml", ".json", ".html"):
            # A report's pictures would be a third of the archive, and no code reads them again.
            path.write_text(re.sub(r";base64,[\w+/=]+", ";base64,", moved(path.read_text())))


def write_archive():
    # Files of one name lie side by side, so the copies of the runtime take no room.
    files = [path for path in Path().rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for path in sorted(files, key=lambda path: (path.suffix, path.name, path)):
            entry = tarfile.TarInfo(path.as_posix())
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(entry, file)


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    assert Path(demo.__file__).is_relative_to(release), "put RELEASE on PYTHONPATH"
    with tempfile.TemporaryDirectory() as scratch:
        (stored := Path(scratch).resolve() / "stored").mkdir()
        with chdir(stored):
            shutil.copytree(release / "docs", "manual/docs", ignore=shutil.ignore_patterns("*.png"))
            shutil.copy(release / "README.md", "manual")
            write_inputs()
            write_runs()
            write_companions()
            write_expected()
            forget_folder(str(stored))
            write_archive()
