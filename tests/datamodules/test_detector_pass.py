import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from datamodules import cache, detector_pass
from datamodules.detector_pass import run_detector
from oric_lightning.detectors.base import Detector, DetectorOutput
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError

COUNT = 21


class Brightness(Detector):
    """Reports an image's grey level in its boxes and maps, and counts the images that it sees."""

    classes = ("even", "odd")
    batch_size = 3

    def __init__(self, setting=0, stop_after=None):
        self.setting, self.stop_after, self.seen = setting, stop_after, 0

    def fingerprint(self):
        return {"setting": self.setting}

    def detect(self, images, taps=()):
        if self.stop_after is not None and self.seen >= self.stop_after:
            raise KeyboardInterrupt
        self.seen += len(images)
        time.sleep(0.002)
        levels = np.array([image[0, 0, 0] for image in images], int)
        detections = [
            Detections(
                np.ones((level % 3, 4)), np.full(level % 3, level % 2), np.full(level % 3, level / 256)
            )
            for level in levels
        ]
        ones = np.ones((1, 2, 3, 3))
        return DetectorOutput(
            detections, {tap: levels[:, None, None, None] * float(tap) * ones for tap in taps}
        )


def write_image(path, level):
    cv2.imwrite(str(path), np.full((4, 6, 3), level, np.uint8))
    return path


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setattr(detector_pass, "CHUNK", 6)
    return {str(level): write_image(tmp_path / f"{level}.png", level) for level in reversed(range(COUNT))}


@pytest.fixture
def cache_dir(tmp_path):
    return tmp_path / "cache"


def assert_right(result, images):
    levels = np.array([int(image) for image in images])
    assert (result.boxes.images, result.boxes.classes) == (tuple(images), Brightness.classes)
    np.testing.assert_array_equal(result.boxes.counts, levels % 3)
    np.testing.assert_array_equal(result.boxes.score, np.repeat(levels / 256, levels % 3))
    for tap, maps in result.maps.items():
        assert isinstance(maps, np.memmap) and not maps.flags.writeable
        assert (maps.dtype, maps.shape) == (np.float16, (len(images), 2, 3, 3))
        np.testing.assert_array_equal(maps[:, 1, 2, 2], levels * float(tap))


def test_one_pass_serves_every_subset_of_its_taps(images, cache_dir):
    detector = Brightness()
    for taps in (["2", "1"], [], ["1"], ["1", "2"]):
        result = run_detector(detector, images, cache_dir, taps)
        assert list(result.maps) == taps
        assert_right(result, images)
    assert detector.seen == COUNT
    assert not list(cache_dir.rglob("*.npz"))
    assert_right(run_detector(detector, images, cache_dir, ["1", "3"]), images)


def test_a_changed_detector_or_image_runs_again(images, cache_dir):
    run_detector(Brightness(), images, cache_dir)
    other = Brightness(setting=1)
    run_detector(other, images, cache_dir)
    assert other.seen == COUNT
    write_image(images["4"], 100)
    assert run_detector(other, images, cache_dir).boxes.detections(COUNT - 5).score == [100 / 256]


def test_an_interrupted_pass_resumes(images, cache_dir):
    with pytest.raises(KeyboardInterrupt):
        run_detector(Brightness(stop_after=15), images, cache_dir, ["1"])
    detector = Brightness()
    assert_right(run_detector(detector, images, cache_dir, ["1"]), images)
    assert detector.seen == COUNT - 12


@pytest.mark.parametrize("replace", [True, False])
def test_a_corrupt_image_is_named_and_the_work_kept(images, cache_dir, replace):
    images["17"].write_bytes(b"broken")
    with pytest.raises(InputError, match=r"(?s)1 of 21 images.*17\.png"):
        run_detector(Brightness(), images, cache_dir, ["1"])
    if replace:
        write_image(images["17"], 17)
    else:
        del images["17"]
    detector = Brightness()
    assert_right(run_detector(detector, images, cache_dir, ["1"]), images)
    assert detector.seen == replace


def test_concurrent_runs_detect_once(images, cache_dir):
    detectors = [Brightness() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda detector: run_detector(detector, images, cache_dir, ["1"]), detectors):
            assert_right(result, images)
    assert sum(detector.seen for detector in detectors) == COUNT


def test_workers_give_the_same_result(images, cache_dir):
    detector = Brightness()
    assert_right(run_detector(detector, images, cache_dir, ["1"], workers=2), images)
    assert detector.seen == 0


def test_two_ids_may_share_a_file(images, cache_dir):
    images["005"] = images["5"]
    assert_right(run_detector(Brightness(), images, cache_dir, ["1"]), images)


def test_large_activations_stay_finite(images, cache_dir):
    assert np.isfinite(run_detector(Brightness(), images, cache_dir, ["1e9"]).maps["1e9"]).all()


def test_a_half_written_entry_is_never_read(cache_dir):
    def fail(folder):
        np.save(folder / "stale.npy", np.zeros(3))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.cached_folder(cache_dir, "things", {"a": 1}, fail)
    arrays = cache.cached_arrays(cache_dir, "things", {"a": 1}, lambda: {"fresh": np.arange(3)})
    assert {name: array.tolist() for name, array in arrays.items()} == {"fresh": [0, 1, 2]}


def test_entries_of_another_format_are_not_read(cache_dir, monkeypatch):
    cache.cached_arrays(cache_dir, "things", 1, lambda: {"x": np.zeros(1)})
    monkeypatch.setattr(cache, "FORMAT_VERSION", cache.FORMAT_VERSION + 1)
    assert cache.cached_arrays(cache_dir, "things", 1, lambda: {"x": np.ones(1)})["x"] == [1]
