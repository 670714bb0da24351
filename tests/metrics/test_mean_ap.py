import numpy as np
import pytest

from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.boxes.table import Boxes
from oric_lightning.metrics import Metric, Ranking, mean_average_precision
from oric_lightning.runtime.errors import InputError
from tests.builders import awkward_pair
from tests.oracles import mixed, plain_map, pycocotools_map

METRICS = [Metric("coco"), Metric("coco", "0.5:0.95"), Metric("yolov5"), Metric("yolov5", "0.5:0.95")]


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_any_choice_of_offloads_equals_the_oracle(metric):
    for seed in range(25):
        pair = awkward_pair(seed)
        offload = np.random.default_rng(seed).random((3, len(pair))) < [[0], [0.5], [1]]
        expected = [plain_map(mixed(pair.weak, pair.strong, row), pair.labels, metric) for row in offload]
        ours = Ranking(pair.labels, pair.weak, pair.strong, metric).mean_ap(offload)
        assert ours == pytest.approx(expected, abs=1e-9), seed


@pytest.mark.parametrize("metric", METRICS[::2], ids=str)
def test_any_choice_among_five_outcomes_equals_the_oracle(metric):
    for seed in range(8):
        pair, rng = awkward_pair(seed), np.random.default_rng(seed)
        further = [
            boxes.where(rng.random(len(boxes)) < 0.6) for boxes in (pair.weak, pair.strong, pair.strong)
        ]
        tables, choice = [pair.weak, pair.strong, *further], rng.integers(0, 5, len(pair))
        found = [tables[outcome].detections(image) for image, outcome in enumerate(choice)]
        returned = Boxes.from_detections(pair.labels.images, pair.labels.classes, found)
        ranking = Ranking(pair.labels, pair.weak, pair.strong, metric, further)
        assert ranking.mean_ap(choice[None]) == pytest.approx([plain_map(returned, pair.labels, metric)])
    with pytest.raises(ValueError, match="from 0 to 4"):
        ranking.mean_ap(np.full((1, len(pair)), 5))


@pytest.mark.parametrize(("convention", "expected"), [("coco", 51 / 101), ("yolov5", 0.75)])
def test_one_of_two_objects_found(convention, expected):
    labels = Boxes.from_rows(["a"], ["cat"], [0, 0], [[0, 0, 0.2, 0.2], [0.5, 0.5, 0.9, 0.9]], [0, 0])
    boxes = Boxes.from_rows(["a"], ["cat"], [0], [[0, 0, 0.2, 0.2]], [0], [0.9])
    assert mean_average_precision(boxes, labels, Metric(convention)) == pytest.approx(expected)


def test_an_iou_of_exactly_a_half_matches_after_normalising():
    for width in range(300, 400):
        labels = Boxes.from_rows(["a"], ["cat"], [0], np.array([7, 3, 27, 13]) / width, [0])
        boxes = Boxes.from_rows(["a"], ["cat"], [0], np.array([7, 3, 17, 13]) / width, [0], [0.9])
        assert mean_average_precision(boxes, labels) == 1


@pytest.mark.parametrize("wrong", [99, 100])
def test_coco_reads_a_hundred_boxes_per_image_and_class(wrong):
    labels = Boxes.from_rows(["a"], ["cat"], [0], [[0, 0, 0.5, 0.5]], [0])
    xyxy = [[0.6, 0.6, 1, 1]] * wrong + [[0, 0, 0.5, 0.5]]
    boxes = Boxes.from_rows(
        ["a"], ["cat"], [0] * len(xyxy), xyxy, [0] * len(xyxy), np.linspace(1, 0.1, len(xyxy))
    )
    assert mean_average_precision(boxes, labels) == pytest.approx(pycocotools_map(boxes, labels), abs=1e-9)


def test_copies_count_as_repeated_images():
    pair = awkward_pair(3, images=30)
    rng = np.random.default_rng(0)
    drawn = np.sort(rng.integers(0, len(pair), len(pair)))
    weak = Boxes.from_rows(
        pair.weak.images, pair.weak.classes, pair.weak.image_index, pair.weak.xyxy, pair.weak.class_id,
        rng.random(len(pair.weak)),
    )  # fmt: skip

    def repeated(table):
        rows = table.rows_of(drawn)
        owner = np.repeat(np.arange(len(drawn)), table.counts[drawn])
        columns = (table.xyxy, table.class_id, table.score, table.kind)
        return Boxes.from_rows(table.images, table.classes, owner, *(column[rows] for column in columns))

    ours = Ranking(pair.labels, weak, weak).extremes(np.bincount(drawn, minlength=len(pair)))[0]
    assert ours == pytest.approx(pycocotools_map(repeated(weak), repeated(pair.labels)), abs=1e-9)


def test_a_wrong_threshold_is_refused():
    with pytest.raises(InputError, match=r"between 0 and 1, or 0\.5:0\.95; got 50"):
        Metric("coco", 50)


@pytest.mark.parametrize(
    ("labels", "outputs", "metric", "expected", "places"),
    [
        ("voc07/labels", "voc07/{}", Metric(), (0.5394, 0.7584), 4),
        ("coco/instances.json", "coco/{}.json", Metric(), (0.39710, 0.54788), 5),
        ("coco/instances.json", "coco/{}.json", Metric("coco", "0.5:0.95"), (0.27522, 0.38045), 5),
        ("photos/labels", "photos/{}", Metric(), (0.3334, 0.4606), 4),
        ("photos/labels", "photos/{}", Metric("yolov5"), (0.36280, 0.48672), 5),
    ],
)
def test_published_figures(real_data, labels, outputs, metric, expected, places):
    dataset = read_labels(real_data / labels)
    weak, strong = (
        read_outputs(real_data / outputs.format(role), dataset).boxes for role in ("weak", "strong")
    )
    assert Ranking(dataset.labels, weak, strong, metric).extremes() == pytest.approx(
        expected, abs=0.6 * 10**-places
    )
