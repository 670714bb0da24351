"""The detector pass with a tap against Ultralytics' `predict` without one: same photos, shape and threads."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks import real_data
from benchmarks.stopwatch import Stopwatch, print_speeds
from datamodules.detector_pass import run_detector
from oric_lightning.boxes.read import read_labels
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.detectors.yolo_weights import import_ultralytics
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.images import read_image

SETTINGS = {"imgsz": 320, "conf": 0.01, "iou": 0.7, "max_det": 100, "device": "cpu", "rect": False}


def time_predict(weights, files, batch, threads):
    model = import_ultralytics().YOLO(weights)
    model.predict([read_image(file) for file in files[:batch]], verbose=False, **SETTINGS)
    torch.set_num_threads(threads)  # its warm-up lowers them
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder) / "photos.txt"
        listing.write_text("\n".join(map(str, files)))
        with Stopwatch() as watch:
            results = model.predict(listing, batch=batch, stream=True, verbose=False, **SETTINGS)
            found = {result.path: result.boxes.numpy() for result in results}
    boxes = [found[str(file)] for file in files]
    return watch, [Detections(one.xyxyn, one.cls.astype(int), one.conf) for one in boxes]


def time_pass(weights, images, precision):
    detector = YoloDetector(weights, precision=precision, **SETTINGS)
    detector.detect([read_image(file) for file in list(images.values())[: detector.batch_size]])
    with tempfile.TemporaryDirectory() as cache_dir, Stopwatch() as watch:
        return watch, run_detector(detector, images, Path(cache_dir), ["backbone"]).boxes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=384, help="photos")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 16, 32], help="to try for predict")
    arguments = parser.parse_args()
    data = real_data.root()
    weights, photos = data / "weights" / "yolov8n.pt", read_labels(data / "photos")
    files = photos.files[: arguments.count]
    labels = photos.labels.take(np.arange(len(files)))
    threads = torch.get_num_threads()

    rows = {}
    for batch in arguments.batches:
        watch, found = time_predict(weights, files, batch, threads)
        boxes = Boxes.from_detections(labels.images, labels.classes, found)
        rows[f"predict, batch {batch}"] = watch, mean_average_precision(boxes, labels)
    for precision in ("float32", "bfloat16"):
        watch, boxes = time_pass(weights, dict(zip(labels.images, files, strict=True)), precision)
        rows[f"pass, {precision}"] = watch, mean_average_precision(boxes, labels)

    print(f"{len(files)} photos, {weights.name} at {SETTINGS['imgsz']}, {threads} threads")
    print_speeds(rows, len(files), "predict")


if __name__ == "__main__":
    main()
