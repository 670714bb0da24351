"""Each file format, written plainly and without the code under test."""

import json

import numpy as np
from PIL import Image

from oric_lightning.boxes.parquet import write_parquet

SIZE = (128, 64)  # powers of two, so that pixels and shares convert exactly


def write(path, content):
    """Write text, bytes or JSON values, making the folders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def write_images(folder, names, size=SIZE):
    for name in names:
        Image.new("RGB", size).save(write(folder / name, b""))
    return folder


def rows(boxes, index):
    """(class, confidence, normalised corners, pixel corners) of one image's boxes."""
    xyxy, class_id, score = boxes.detections(index)
    return zip(class_id.tolist(), score.tolist(), xyxy.tolist(), (xyxy * (SIZE * 2)).tolist(), strict=True)


def text(table):
    return "".join(" ".join(map(str, row)) + "\n" for row in table)


def yolo_rows(boxes, index):
    return [
        [class_id, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, score]
        for class_id, score, (x1, y1, x2, y2), _ in rows(boxes, index)
    ]


def _coco_records(boxes, image_id, category_id):
    return [
        {
            **image_id(index),
            "category_id": category_id(class_id),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "score": score,
        }
        for index in range(len(boxes.images))
        for class_id, score, _, (x1, y1, x2, y2) in rows(boxes, index)
    ]


def yolo_labels(labels, root):
    for index, image in enumerate(labels.images):
        if labels.counts[index]:
            write(root / "labels" / f"{image}.txt", text(row[:5] for row in yolo_rows(labels, index)))
    write(root / "labels" / "classes.txt", "\n".join(labels.classes))
    write_images(root / "images", [f"{image}.png" for image in labels.images])
    return root / "labels"


def yaml_labels(labels, root):
    yolo_labels(labels, root)
    (root / "labels" / "classes.txt").unlink()
    return write(root / "data.yaml", {"val": "images", "names": labels.classes})


def voc_xml(objects, size=SIZE):
    """`objects` are (name, pixel corners, any further XML)."""
    body = "".join(
        f"<object>{extra}<name>{name}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, (x1, y1, x2, y2), extra in objects
    )
    return (
        f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{body}</annotation>"
    )


def voc_labels(labels, root):
    for index, image in enumerate(labels.images):
        objects = [(labels.classes[class_id], box, "") for class_id, _, _, box in rows(labels, index)]
        write(root / "Annotations" / f"{image}.xml", voc_xml(objects))
    return root


def coco_document(labels):
    """Image ids are the numbers in the file names, as in COCO; category ids have gaps."""
    return {
        "images": [
            {"id": int(image), "file_name": f"{image}.png", "width": SIZE[0], "height": SIZE[1]}
            for image in labels.images
        ],
        "annotations": _coco_records(
            labels, lambda index: {"image_id": int(labels.images[index])}, lambda c: 2 * c + 1
        ),
        "categories": [{"id": 2 * index + 1, "name": name} for index, name in enumerate(labels.classes)],
    }


def coco_labels(labels, root):
    return write(root / "instances.json", coco_document(labels))


def yolo_outputs(boxes, path):
    for index in np.flatnonzero(boxes.counts):
        write(path / f"{boxes.images[index]}.txt", text(yolo_rows(boxes, index)))
    return path


def npy_outputs(boxes, path):
    for index, image in enumerate(boxes.images):
        np.save(write(path / f"{image}.npy", b""), np.array(yolo_rows(boxes, index)))
    return path


def pixel_outputs(boxes, path):
    for index, image in enumerate(boxes.images):
        table = [[boxes.classes[class_id], score, *box] for class_id, score, _, box in rows(boxes, index)]
        write(path / f"{image}.txt", text(table))
    return path


def devkit_outputs(boxes, path):
    tables = [[] for _ in boxes.classes]
    for index, image in enumerate(boxes.images):
        for class_id, score, _, box in rows(boxes, index):
            tables[class_id].append([image, score, *box])
    for name, table in zip(boxes.classes, tables, strict=True):
        write(path / f"comp4_det_test_{name}.txt", text(table))
    return path


def coco_outputs(boxes, path, category_id=lambda class_id: 2 * class_id + 1):
    records = _coco_records(boxes, lambda index: {"image_id": int(boxes.images[index])}, category_id)
    return write(path.with_suffix(".json"), records)


def ultralytics_outputs(boxes, path):
    def image(index):
        return {"image_id": int(boxes.images[index]), "file_name": f"{boxes.images[index]}.png"}

    write(path / "predictions.json", _coco_records(boxes, image, lambda class_id: class_id + 1))
    return path


def parquet_outputs(boxes, path):
    write_parquet(boxes, write(path.with_suffix(".parquet"), b""))
    return path.with_suffix(".parquet")


def snapshot(folder):
    """Every path under a folder, with its size and times."""
    return {path: ((stat := path.stat()).st_size, stat.st_mtime_ns) for path in [folder, *folder.rglob("*")]}
