import cv2
import numpy as np
import pytest

from datamodules.demo import demo_detector
from datamodules.demo.scenes import CLASSES, draw_scene
from oric_lightning.boxes.frames import Frames
from oric_lightning.boxes.table import Boxes
from oric_lightning.detectors.base import Detector, DetectorOutput
from oric_lightning.detectors.tiled import Combination, TiledDetector, Views
from oric_lightning.detectors.tiled_search import search_thresholds
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError
from tests.detectors.comparing import assert_same_boxes


def boxes(*rows):
    table = np.array(rows, float).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4].astype(int), table[:, 5])


class BrightPatch(Detector):
    """Finds the white pixels, if they are at least a 25th of the image's width."""

    classes = ("patch",)

    def __init__(self):
        self.batches = []

    def fingerprint(self):
        return {}

    def detect(self, images, taps=()):
        self.batches.append(len(images))
        found = []
        for image in images:
            x, y, width, height = cv2.boundingRect(np.ascontiguousarray(image[..., 0]))
            corners = np.array([x, y, x + width, y + height]) / np.tile(image.shape[1::-1], 2)
            found.append(boxes([*corners, 0, 0.9]) if 25 * width >= image.shape[1] else boxes())
        return DetectorOutput(found, {})


def published_rule(whole, tiles, alpha, beta):
    def area(x1, y1, x2, y2):
        return max(x2 - x1, 0) * max(y2 - y1, 0)

    def is_new(box):
        alike = [other for other in whole if other[4] == box[4]]
        for other in alike:
            shared = area(*map(max, box[:2], other[:2]), *map(min, box[2:4], other[2:4]))
            if shared / area(*box[:4]) >= alpha and area(*box[:4]) / area(*other[:4]) >= beta:
                return False
        return bool(alike) or area(*box[:4]) < 1 / 100

    return [*whole, *filter(is_new, tiles)]


@pytest.mark.parametrize("seed", range(20))
def test_without_refining_it_is_the_published_rule(seed):
    rng = np.random.default_rng(seed)

    def random_rows(count, largest):
        corner = rng.uniform(0, 0.4, (count, 2))
        far = corner + rng.uniform(0.01, largest, (count, 2))
        return np.column_stack([corner, far, rng.integers(0, 5, count), rng.random(count)]).tolist()

    whole, tiles = random_rows(seed % 7, 0.6), random_rows(40, 0.25)
    alpha, beta = rng.uniform(0.1, 0.9), rng.uniform(0, 0.3)
    found = Combination(alpha, beta, refine=False)(Views(boxes(*whole), boxes(*tiles), rng.random(40) < 0.5))
    assert_same_boxes(found, *boxes(*published_rule(whole, tiles, alpha, beta)))


@pytest.mark.parametrize(
    ("tile_box", "cut", "confidences"),
    [
        pytest.param([0.1, 0.1, 0.25, 0.5, 0, 0.8], True, [0.6], id="a cut part of the whole box goes"),
        pytest.param([0.1, 0.1, 0.25, 0.5, 0, 0.8], False, [0.8, 0.6], id="a surer object inside it stays"),
        pytest.param([0.1, 0.1, 0.5, 0.52, 0, 0.8], False, [0.8], id="a surer duplicate replaces it"),
        pytest.param([0.6, 0.6, 0.9, 0.9, 1, 0.5], False, [0.6, 0.5], id="a large new class stays if uncut"),
        pytest.param([0.6, 0.6, 0.9, 0.9, 1, 0.5], True, [0.6], id="and goes if cut"),
    ],
)
def test_refining(tile_box, cut, confidences):
    views = Views(boxes([0.1, 0.1, 0.5, 0.5, 0, 0.6]), boxes(tile_box), np.array([cut]))
    assert Combination()(views).score.tolist() == confidences


@pytest.mark.parametrize("corner", [(0, 0), (97, 48), (190, 20), (30, 90)])
def test_a_small_object_is_found_once_and_in_place(corner):
    image = np.zeros((101, 203, 3), np.uint8)
    x, y = corner
    image[y : y + 6, x : x + 6] = 255
    inner = BrightPatch()
    (found, nothing), _ = TiledDetector(inner, columns=3).detect([image, 0 * image])
    assert_same_boxes(found, [np.array([x, y, x + 6, y + 6]) / (203, 101, 203, 101)], [0], [0.9])
    assert len(nothing.score) == 0
    assert inner.batches == [14]


@pytest.mark.parametrize("shape", [(1080, 1920), (7, 11), (1, 1)])
@pytest.mark.parametrize("overlap", [0, 0.2])
def test_tiles_cover_the_image(shape, overlap):
    covered = np.zeros(shape, bool)
    for x1, y1, x2, y2 in TiledDetector(BrightPatch(), 4, 3, overlap).windows(shape):
        assert 0 <= x1 < x2 <= shape[1] and 0 <= y1 < y2 <= shape[0]
        covered[y1:y2, x1:x2] = True
    assert covered.all()


def test_taps_are_those_of_the_whole_image(scenes):
    plain = demo_detector("weak", "cpu")
    tiled = TiledDetector(plain, columns=4, rows=3).detect(scenes[:3], ["backbone"]).maps["backbone"]
    np.testing.assert_allclose(tiled, plain.detect(scenes[:3], ["backbone"]).maps["backbone"], atol=1e-3)


def test_every_setting_changes_the_fingerprint():
    changes = [{}, {"columns": 3}, {"rows": 3}, {"overlap": 0}, {"alpha": 1}, {"beta": 1}, {"refine": False}]
    assert len({str(TiledDetector(BrightPatch(), **change).fingerprint()) for change in changes}) == len(
        changes
    )
    with pytest.raises(InputError, match="from 2 to 256 tiles"):
        TiledDetector(BrightPatch(), 100, 100)


def test_the_search_measures_what_the_detector_would_give(tmp_path):
    square = [scene for index in range(100) if (scene := draw_scene(9, index)).image.shape[:2] == (160, 160)]
    files, mosaics, labels = {}, [], []
    for start in range(0, 16, 4):
        four = square[start : start + 4]
        mosaics.append(np.vstack([np.hstack([scene.image for scene in row]) for row in (four[:2], four[2:])]))
        files[str(start)] = tmp_path / f"{start}.png"
        cv2.imwrite(str(files[str(start)]), mosaics[-1])
        xyxy = np.vstack([(scene.xyxy + (cell % 2, cell // 2) * 2) / 2 for cell, scene in enumerate(four)])
        labels.append(Detections(xyxy, np.hstack([scene.class_id for scene in four]), np.ones(len(xyxy))))

    def measure(found):
        return mean_average_precision(found, Boxes.from_detections(list(files), CLASSES, labels))

    detector = demo_detector("strong", "cpu")
    frames = Frames.of(list(files), list(files.values()), has_pixels=True)
    plain, tiled = search_thresholds(TiledDetector(detector), frames, measure, [0.1, 0.9], [0.1, 0.7])
    direct = TiledDetector(detector, alpha=0.9, beta=0.7).detect(mosaics).detections
    assert tiled[0.9, 0.7] == measure(Boxes.from_detections(list(files), CLASSES, direct))
    assert len(tiled) == 4 and min(tiled.values()) > plain + 0.1
