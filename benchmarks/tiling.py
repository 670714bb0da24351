"""Tiled inference against the plain model and SAHI, on 1920x1080 mosaics: same tiles and threads."""

import argparse

import numpy as np
import torch

from benchmarks import real_data
from benchmarks.stopwatch import Stopwatch, print_speeds
from oric_lightning.boxes.read import read_labels
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.tiled import TiledDetector
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.detectors.yolo_weights import import_ultralytics
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.images import read_image
from oric_lightning.runtime.letterbox import PADDING, letterbox, placement

# Odd counts keep the photos' borders away from the tiles' edges.
WIDTH, HEIGHT, COLUMNS, ROWS, CELL = 1920, 1080, 5, 3, 360
CONF = 0.01


def mosaic(photos, first):
    image, labels = np.full((HEIGHT, WIDTH, 3), PADDING, np.uint8), []
    for cell in range(COLUMNS * ROWS):
        photo, objects = read_image(photos.files[first + cell]), photos.labels.detections(first + cell)
        x, y = cell % COLUMNS * WIDTH // COLUMNS, cell // COLUMNS * HEIGHT // ROWS
        image[y : y + CELL, x : x + CELL] = letterbox(photo, CELL)
        left, top, width, height = placement(photo.shape, CELL)
        pixels = objects.xyxy * ((width, height) * 2) + (x + left, y + top) * 2
        labels.append(objects._replace(xyxy=pixels / ((WIDTH, HEIGHT) * 2)))
    return image, Detections.joined(labels)


def ours(detector):
    def run(images):
        batches = (images[at : at + detector.batch_size] for at in range(0, len(images), detector.batch_size))
        return [found for batch in batches for found in detector.detect(batch).detections]

    return run


def sahi(weights, tiled, batch_size):
    import_ultralytics()
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.slicing import get_slice_bboxes

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=str(weights), confidence_threshold=CONF, device="cpu", image_size=640
    )
    windows = tiled.windows((HEIGHT, WIDTH))
    tiles = {"slice_width": int(windows[0, 2]), "slice_height": int(windows[0, 3])}
    assert get_slice_bboxes(HEIGHT, WIDTH, **tiles) == windows.tolist()
    # What SAHI itself chooses at so low a confidence floor.
    merging = {"postprocess_type": "NMS", "postprocess_match_metric": "IOU"}

    def detect(image):
        rgb = np.ascontiguousarray(image[..., ::-1])
        result = get_sliced_prediction(rgb, model, batch_size=batch_size, verbose=0, **tiles, **merging)
        rows = np.array(
            [[*one.bbox.to_xyxy(), one.category.id, one.score.value] for one in result.object_prediction_list]
        )
        return Detections(rows[:, :4] / ((WIDTH, HEIGHT) * 2), rows[:, 4].astype(int), rows[:, 5])

    return lambda images: list(map(detect, images))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=40, help="mosaics")
    count = parser.parse_args().count
    data = real_data.root()
    weights, photos = data / "weights" / "yolov8n.pt", read_labels(data / "photos")
    images, objects = zip(*(mosaic(photos, index * COLUMNS * ROWS) for index in range(count)), strict=True)
    labels = Boxes.from_detections(list(map(str, range(count))), photos.labels.classes, objects)
    threads = torch.get_num_threads()

    # SAHI runs `predict` with its defaults: rectangular input and at most 300 boxes a view.
    settings = {"conf": CONF, "rect": True, "max_det": 300, "device": "cpu"}
    plain = YoloDetector(weights, **settings)
    tiled = TiledDetector(plain)
    methods = {
        "SAHI, batch 1": sahi(weights, tiled, 1),
        "SAHI, batch 4": sahi(weights, tiled, 4),
        "plain": ours(plain),
        "tiled, float32": ours(tiled),
        "tiled, refine=false": ours(TiledDetector(plain, refine=False)),
        "tiled, bfloat16": ours(TiledDetector(YoloDetector(weights, precision="bfloat16", **settings))),
    }
    rows = {}
    for name, run in methods.items():
        run(images[:2])
        torch.set_num_threads(threads)  # the warm-up of `predict` lowers them
        with Stopwatch() as watch:
            found = run(images)
        boxes = Boxes.from_detections(labels.images, labels.classes, found)
        rows[name] = watch, mean_average_precision(boxes, labels)

    print(f"{count} mosaics, {weights.name} at 640, 2 x 2 tiles, {threads} threads")
    print_speeds(rows, count, "SAHI")

    print("VisDrone: boxes with a confidence of at least 0.25")
    files = sorted((data / "visdrone").rglob("*.jpg"))
    for name in ("plain", "SAHI, batch 4", "tiled, float32", "tiled, refine=false"):
        counts = [int((found.score >= 0.25).sum()) for found in methods[name](list(map(read_image, files)))]
        print(f"{name:22}{counts}")


if __name__ == "__main__":
    main()
