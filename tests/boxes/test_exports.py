"""Random sets in every tool's layout are read back equal, and in the split that was asked for."""

import numpy as np
import pytest

from oric_lightning.boxes.formats.visdrone import CLASSES
from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.boxes.table import Boxes
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.errors import InputError
from tests.boxes import exports, writers
from tests.builders import learnable_pair

SPELLINGS = ["val", "valid", "validation", "Val", "VALID", "Validation"]


def random_labels(rng, first):
    count = int(rng.integers(2, 5))
    owner = np.append(0, rng.integers(count, size=rng.integers(8)))
    low = rng.integers(0, 32, (len(owner), 2))
    xyxy = np.hstack((low, low + rng.integers(4, 32, low.shape))) / 64
    images = [f"{first + index:04}" for index in range(count)]
    return Boxes.from_rows(images, CLASSES, owner, xyxy, rng.integers(len(CLASSES), size=len(owner)))


def objects(labels):
    rows = zip(labels.image_index, labels.class_id, labels.xyxy.tolist(), strict=True)
    return sorted((labels.images[image][-4:], labels.classes[name], box) for image, name, box in rows)


@pytest.mark.parametrize("layout", exports.LAYOUTS)
@pytest.mark.parametrize("seed", range(3))
def test_a_random_set_is_read_back_equal(layout, seed, tmp_path):
    rng = np.random.default_rng([seed, *layout.__name__.encode()])
    val, step = str(rng.choice(SPELLINGS)), 10 * (layout in exports.ONE_FOLDER or seed == 0)
    splits = {name: random_labels(rng, step * at) for at, name in enumerate(("train", val, "trainval"))}
    layout(splits, tmp_path / "set")
    before = writers.snapshot(tmp_path)

    for asked, name in ((None, val), (rng.choice(SPELLINGS), val), ("TRAIN", "train"), ("trainval",) * 2):
        dataset = read_labels(tmp_path / "set", split=asked)
        assert [image[-4:] for image in dataset.labels.images] == list(splits[name].images)
        assert objects(dataset.labels) == objects(splits[name])
        assert [file.stem for file in dataset.files] == list(splits[name].images)
        assert step or all(name in file.parent.as_posix()[len(str(tmp_path)) :] for file in dataset.files)
    with pytest.raises(InputError, match=r"no split 'test'\. Set data\.split to one of"):
        read_labels(tmp_path / "set", split="test")
    assert writers.snapshot(tmp_path) == before


@pytest.mark.parametrize("layout", exports.LAYOUTS)
def test_without_a_validation_split_the_user_is_asked(layout, tmp_path):
    rng = np.random.default_rng(0)
    layout({"train": random_labels(rng, 0), "trainval": random_labels(rng, 10)}, tmp_path / "set")
    for asked in (None, "val"):
        with pytest.raises(InputError, match=r"no split 'val'.*train.*trainval"):
            read_labels(tmp_path / "set", split=asked)


@pytest.mark.parametrize("layout", exports.LAYOUTS)
def test_an_only_split_is_read_unless_another_is_asked_for(layout, tmp_path):
    labels = random_labels(np.random.default_rng(0), 0)
    layout({"train": labels}, tmp_path / "set")
    assert objects(read_labels(tmp_path / "set").labels) == objects(labels)
    assert objects(read_labels(tmp_path / "set", split="train").labels) == objects(labels)
    with pytest.raises(InputError, match="'val'"):
        read_labels(tmp_path / "set", split="val")


@pytest.mark.parametrize("format", ["yolo", "coco", "pascal_voc"])
def test_what_supervision_writes_gives_the_same_map(format, tmp_path):
    supervision = pytest.importorskip("supervision")
    pair, root = learnable_pair(images=20), tmp_path / "set"
    size = np.array(writers.SIZE) * 16  # it rounds VOC's corners to whole pixels, counted from 1
    folder = writers.write_images(tmp_path / "source", [f"{n}.png" for n in pair.labels.images], tuple(size))
    annotations = {
        str(folder / f"{name}.png"): supervision.Detections(xyxy * np.tile(size, 2), class_id=class_id)
        for index, name in enumerate(pair.labels.images)
        for xyxy, class_id, _ in [pair.labels.detections(index)]
    }
    theirs = supervision.DetectionDataset(list(pair.labels.classes), list(annotations), annotations)
    places = {"yolo": ["labels", "data.yaml"], "coco": ["annotations.json"], "pascal_voc": ["Annotations"]}
    getattr(theirs, f"as_{format}")(*(str(root / name) for name in ["images", *places[format]]))

    dataset = read_labels(root)
    boxes = read_outputs(writers.yolo_outputs(pair.weak, tmp_path / "weak"), dataset).boxes
    assert dataset.has_pixels
    assert mean_average_precision(boxes, dataset.labels) == pytest.approx(
        mean_average_precision(pair.weak, pair.labels), abs=0.01 if format == "pascal_voc" else 1e-9
    )


@pytest.mark.parametrize("shapes", [{}, {"use_segments": True}, {"use_keypoints": True}])
def test_what_ultralytics_converts_gives_the_same_map(shapes, tmp_path):
    from ultralytics.data.converter import convert_coco

    pair = learnable_pair(images=20)
    document = writers.coco_document(pair.labels)
    for record in document["annotations"]:
        x, y, width, height = record["bbox"]
        record["category_id"] = record["category_id"] // 2 + 1
        record["segmentation"] = [[x, y, x + width, y + height / 2, x + width / 2, y + height]]
        record["keypoints"] = [x + width / 4, y + height / 4, 2, 0, 0, 0]
    writers.write(tmp_path / "coco" / "instances_val.json", document)
    convert_coco(str(tmp_path / "coco"), str(tmp_path / "set"), cls91to80=False, **shapes)

    dataset = read_labels(tmp_path / "set", classes=pair.labels.classes)
    boxes = read_outputs(writers.yolo_outputs(pair.weak, tmp_path / "weak"), dataset).boxes
    assert mean_average_precision(boxes, dataset.labels) == pytest.approx(
        mean_average_precision(pair.weak, pair.labels)
    )
