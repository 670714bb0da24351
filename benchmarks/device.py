"""The decision against the weak detector, and `oric run` against Ultralytics' `predict`."""

import argparse
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.deployment import ORIC, bundle_of, compose, data, fit, halves, link
from oric_lightning.cli.config import build_pair, plain
from oric_lightning.detectors.yolo_weights import import_ultralytics
from oric_lightning.runtime.bundle import Bundle
from oric_lightning.runtime.device import Device
from oric_lightning.runtime.images import read_image

FRAMES = {320: 240, 640: 80}  # by input size
REPEATS = 2


def time_steps(bundle, files, strong):
    """Each step in its place in the frame, so that the small graphs start with cold caches."""
    device, rows = Device(bundle), []
    for index, file in enumerate(files):
        decision = device.decide(read_image(file))
        device.local(decision)
        device.offloaded(decision, strong.detections(index))
        rows.append(decision.ms)
    ms = {step: np.median([row[step] for row in rows]) for step in rows[0]}
    cells = (f"{step} {median:.2f} ms ({median / ms['weak']:.2%})" for step, median in ms.items())
    print(f"  weak detector on {bundle.threads} thread(s):", ", ".join(cells))


def run_seconds(bundle, images):
    """From its first frame to its last, and from the process's start to its end."""
    started = time.perf_counter()
    command = [*ORIC, "run", bundle, images, "--ratio", "0", "--provider", "cpu"]
    summary = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True).stderr
    return float(re.search(rb"frames in (\S+) s", summary)[1]), time.perf_counter() - started


def predictor(weights, images, bundle, batch):
    settings = {name: bundle.manifest["weak"][name] for name in ("imgsz", "conf", "iou", "max_det")}
    settings |= {"device": "cpu", "rect": False, "verbose": False, "batch": batch}
    model = import_ultralytics().YOLO(weights, task="detect")
    model.predict([read_image(next(images.iterdir()))] * batch, **settings)

    def seconds():
        torch.set_num_threads(bundle.threads)  # its warm-up lowers them
        started = time.perf_counter()
        for _ in model.predict(images, stream=True, **settings):
            pass
        return time.perf_counter() - started

    return seconds


def time_run(bundle, images, size, work):
    weights = shutil.copy(data("weights/yolov8n.pt"), work)  # its export writes beside the weights
    exported = (
        import_ultralytics().YOLO(weights).export(format="onnx", imgsz=size, simplify=False, verbose=False)
    )
    peers = {
        "predict": predictor(weights, images, Bundle(bundle), 1),
        "predict, batches of 8": predictor(weights, images, Bundle(bundle), 8),
        "predict, on its own ONNX": predictor(exported, images, Bundle(bundle), 1),
    }
    turns = [[*(peer() for peer in peers.values()), *run_seconds(bundle, images)] for _ in range(REPEATS)]
    best = np.min(turns, axis=0)
    for name, seconds in zip([*peers, "oric run", "oric run, with its start"], best, strict=True):
        print(f"  {name:26}{FRAMES[size] / seconds:8.1f} frames/s {best[0] / seconds:5.2f} x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for `oric train`, such as cache_dir=FOLDER")
    config = compose(*parser.parse_args().overrides)
    pair, _ = build_pair(config)
    known, streamed = map(pair.take, halves(pair, 0))
    model = fit(config, known)
    with tempfile.TemporaryDirectory() as name:
        for size, count in FRAMES.items():
            # One estimator serves both sizes: its time does not depend on what it learned.
            config.weak.imgsz, work = size, Path(name) / str(size)
            bundle = bundle_of(model, known, plain(config), work)
            print(f"yolov8n.pt at {size} px, {count} photos, {Bundle(bundle).threads} threads")
            for threads in sorted({1, Bundle(bundle).threads}):
                time_steps(
                    Bundle(bundle, provider="cpu", threads=threads), streamed.files[:60], streamed.strong
                )
            time_run(bundle, link(streamed.files[:count], work / "images"), size, work)


if __name__ == "__main__":
    main()
