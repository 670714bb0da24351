import numpy as np
import pytest

from oric_lightning.boxes import adapters
from oric_lightning.boxes.join import join_table
from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.runtime.errors import InputError
from tests.boxes import writers
from tests.builders import learnable_pair

PAIR = learnable_pair(images=12)


def assert_same(found, expected, tolerance=1e-12):
    assert (found.images, found.classes) == (expected.images, expected.classes)
    assert found.counts.tolist() == expected.counts.tolist()
    assert found.class_id.tolist() == expected.class_id.tolist()
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=tolerance)
    np.testing.assert_allclose(found.score, expected.score, atol=tolerance)


def test_supervision_both_ways(tmp_path):
    supervision = pytest.importorskip("supervision")
    sizes = dict.fromkeys(PAIR.weak.images, writers.SIZE)
    converted = adapters.to_supervision(PAIR.weak, sizes)
    first = next(found for found in converted.values() if len(found))
    assert first.xyxy[0].tolist() == (PAIR.weak.xyxy[0] * [128, 64, 128, 64]).tolist()
    assert first["class_name"][0] == PAIR.weak.classes[PAIR.weak.class_id[0]]

    shuffled = {
        image: found or supervision.Detections.empty() for image, found in reversed(converted.items())
    }
    table = adapters.from_supervision(shuffled, sizes, PAIR.weak.classes)
    assert_same(join_table(table, read_labels(writers.voc_labels(PAIR.labels, tmp_path))).boxes, PAIR.weak)
    with pytest.raises(InputError, match=r"no \(width, height\) for image '00000'"):
        adapters.to_supervision(PAIR.weak, {})


def test_ultralytics_both_ways_and_through_its_own_files(tmp_path):
    images = dict.fromkeys(PAIR.weak.images, np.zeros((64, 128, 3), np.uint8))
    results = adapters.to_ultralytics(PAIR.weak, images)
    assert_same(adapters.from_ultralytics(iter(results)), PAIR.weak)
    assert max(results, key=len).plot(font_size=8, pil=False).any()

    for image, result in zip(images, results, strict=True):
        result.save_txt(tmp_path / "out" / f"{image}.txt", save_conf=True)
    dataset = read_labels(writers.voc_labels(PAIR.labels, tmp_path))
    assert_same(read_outputs(tmp_path / "out", dataset).boxes, PAIR.weak, 1e-5)
