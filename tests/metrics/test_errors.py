from dataclasses import replace

import hotcoco
import numpy as np
import pytest

from oric_lightning.boxes.table import Boxes, Kind
from oric_lightning.metrics import Metric
from oric_lightning.metrics.errors import Error, error_types
from tests.builders import learnable_pair
from tests.oracles import as_coco

TIDE_NAMES = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")


@pytest.mark.parametrize(("seed", "iou"), [(0, 0.5), (1, 0.5), (2, 0.7)])
def test_counts_and_costs_equal_hotcoco(seed, iou):
    pair, rng = learnable_pair(seed, images=120), np.random.default_rng(seed)
    boxes = pair.weak.where(rng.random(len(pair.weak)) < 0.7)
    confused, strayed = rng.random((2, len(boxes))) < 0.2
    boxes = replace(
        boxes,
        class_id=np.where(confused, (boxes.class_id + 1) % 4, boxes.class_id),
        xyxy=boxes.xyxy + strayed[:, None] * rng.uniform(0, 0.3, (len(boxes), 1)),
    )
    dataset = as_coco(pair.labels)
    dataset["images"] = [image | {"width": 1024, "height": 1024} for image in dataset["images"]]
    dataset["categories"] = [category | {"name": str(category["id"])} for category in dataset["categories"]]
    truth = hotcoco.COCO(dataset)
    evaluation = hotcoco.COCOeval(truth, truth.load_res(as_coco(boxes)["annotations"]), "bbox")
    evaluation.evaluate()
    expected = evaluation.tide_errors(pos_thr=iou)

    errors = error_types(boxes, pair.labels, Metric(iou=iou))
    assert errors.counts.all()
    assert errors.counts.tolist() == [expected["counts"][name] for name in TIDE_NAMES]
    assert errors.cost == pytest.approx([expected["delta_ap"][name] for name in TIDE_NAMES], abs=1e-9)


def table(rows, **columns):
    """Rows of (left, class): boxes a tenth wide, in one image."""
    xyxy = [(left, 0, left + 0.1, 1) for left, _ in rows]
    return Boxes.from_rows(["a"], ["cat", "dog"], [0] * len(rows), xyxy, [row[1] for row in rows], **columns)


@pytest.mark.parametrize("metric", [Metric(), Metric("yolov5"), Metric(iou="0.5:0.95")])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(0, 0)], []),
        ([], [Error.MISSED]),
        ([(0, 1)], [Error.CLASSIFICATION]),
        ([(0.06, 0)], [Error.LOCALISATION]),
        ([(0.06, 1)], [Error.BOTH, Error.MISSED]),
        ([(0, 0), (0.01, 0)], [Error.DUPLICATE]),
        ([(0, 0), (0.4, 0)], [Error.BACKGROUND]),
    ],
)
def test_each_type_on_one_object_beside_a_difficult_one(rows, expected, metric):
    labels = table([(0, 0), (0.8, 0)], kind=[Kind.NORMAL, Kind.DIFFICULT])
    assert np.flatnonzero(error_types(table(rows), labels, metric).counts).tolist() == expected
