"""What stored files give, as JSON values. The release's code and today's both run these functions."""

import contextlib
import io
import json
import subprocess
import sys
import urllib.request
from pathlib import Path

import cv2
import numpy as np

from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.cli.main import main
from oric_lightning.experiment.checkpoint import load_checkpoint
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.device import Device

SCENES, FRAMES = "scenes", "scenes/images"


def printed(*arguments):
    """The JSON lines of one `oric` command."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        main(list(map(str, arguments)))
    return [json.loads(line) for line in out.getvalue().splitlines() if line.startswith("{")]


def rows(found):
    """x1, y1, x2, y2, class and confidence."""
    return np.column_stack(found).astype(float).round(5).tolist()


def table(role):
    return read_outputs(f"{role}.parquet", read_labels(SCENES)).boxes


def table_results(role):
    boxes = table(role)
    return {image: rows(boxes.detections(index)) for index, image in enumerate(boxes.images)}


def checkpoint_results(run):
    checkpoint, weak = load_checkpoint(f"{run}/model.ckpt"), table("weak")
    taps = json.loads(Path("taps.json").read_text()).get(Path(run).name, {})
    maps = {
        tap: np.abs(np.sin(np.arange(len(weak.images) * np.prod(shape)))).reshape(-1, *shape).astype("f2")
        for tap, shape in taps.items()
    }
    return {
        "classes": list(checkpoint.classes),
        "calibration": [checkpoint.calibration.scores.tolist(), checkpoint.calibration.rewards.tolist()],
        "scores": checkpoint.score(weak, maps).tolist(),
    }


def bundle_results(bundle):
    """For each frame: the score, and the boxes returned if it is kept, and if it is offloaded."""
    device, weak, strong = Device(bundle, budget=0.0), table("weak"), table("strong")
    results = {}
    for index, name in enumerate(weak.images):
        if Path(bundle).name == "saved":
            decision = device.decide(boxes=weak.detections(index))
        else:
            decision = device.decide(cv2.imread(f"{FRAMES}/{name}.jpg"))
        results[name] = {
            "score": float(decision.score),
            "local": rows(device.local(decision)),
            "offloaded": rows(device.offloaded(decision, Detections(*strong.detections(index)))),
        }
    return results


def launcher_results(bundle, url, *options):
    """What a bundle's own run.py prints, with nothing of this package in reach."""
    command = [sys.executable, "-E", f"{bundle}/run.py", FRAMES, "--server", url, "--deadline", "60"]
    out = subprocess.run([*command, "--ratio", "0.5", *options], capture_output=True, text=True)
    assert out.returncode == 0, out.stderr
    return line_results(map(json.loads, out.stdout.splitlines()))


def line_results(lines):
    return {
        line["image"]: {name: line.get(name) for name in ("status", "score", "offload", "exit")}
        | {"boxes": [[*box["xyxy"], box["class_id"], box["confidence"]] for box in line["boxes"]]}
        for line in lines
    }


def payload_results(url):
    headers = {"Content-Type": "application/x-oric-tensors"}
    request = urllib.request.Request(f"{url}/v1/detect", Path("tensors.bin").read_bytes(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        answer = json.load(reply)
    return rows([answer[name] for name in Detections._fields])


def gallery_results():
    return printed("retrieve", "query", FRAMES, "--gallery", "gallery.npz", "-k", 3)
