import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest

from datamodules import cache, detector_pass
from datamodules.detector_pass import run_detector
from oric_lightning.detectors.base import Detector, DetectorOutput
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError
from tests.failures import at_each_write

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
        assert (maps.dtype, maps.shape) == (np.float16, (len(images), 2, 3, 3))
        np.testing.assert_array_equal(maps[:, 1, 2, 2], levels * float(tap))


def test_one_pass_serves_every_subset_of_its_taps(images, cache_dir):
    detector = Brightness()
    for taps in (["2", "1"], [], ["1"], ["1", "2"]):
        result = run_detector(detector, images, cache_dir, taps)
        assert list(result.maps) == taps
        assert_right(result, images)
    assert detector.seen == COUNT
    assert_right(run_detector(detector, images, cache_dir, ["1", "3"]), images)


def detected(images, cache_dir, taps=("1",), **settings):
    """How many images a pass detects."""
    detector = Brightness(**settings)
    assert_right(run_detector(detector, images, cache_dir, taps), images)
    return detector.seen


def stored_bytes(cache_dir, name="maps-*"):
    return sum(file.stat().st_size for file in cache_dir.glob(f"detections/*/{name}.data"))


def test_only_new_content_is_detected_and_each_map_is_stored_once(images, cache_dir, tmp_path):
    assert detected(images, cache_dir) == COUNT
    map_bytes = stored_bytes(cache_dir) / COUNT
    assert detected(dict(list(images.items())[::-3]), cache_dir) == 0
    images["3"].chmod(0o600)
    os.utime(images["4"], (0, 0))
    images["5"] = images["5"].rename(tmp_path / "moved.png")
    assert detected(images, cache_dir) == 0
    images["50"] = write_image(tmp_path / "new.png", 50)
    assert detected(images, cache_dir) == 1

    times = images["6"].stat()
    images["100"] = write_image(images.pop("6"), 100)
    os.utime(images["100"], ns=(times.st_atime_ns, times.st_mtime_ns))
    assert detected(images, cache_dir) == 1
    assert detected(images, cache_dir, ["1", "2"]) == COUNT + 1
    assert stored_bytes(cache_dir) == map_bytes * (COUNT + 2 + COUNT + 1)
    assert detected(images, cache_dir, setting=1) == COUNT + 1


@pytest.mark.parametrize("damage", ["delete", "truncate", "flip"])
def test_damage_to_any_file_of_the_cache_is_detected_again(images, cache_dir, tmp_path, damage):
    detected(images, tmp_path / "whole")
    for name in [file.relative_to(tmp_path / "whole") for file in (tmp_path / "whole").rglob("*.*")]:
        shutil.rmtree(cache_dir, ignore_errors=True)
        shutil.copytree(tmp_path / "whole", cache_dir)
        assert detected(images, cache_dir) == 0
        content = bytearray((cache_dir / name).read_bytes())
        (cache_dir / name).unlink()
        if damage == "flip" and content:
            content[-9] ^= 0xFF
        if damage != "delete":
            (cache_dir / name).write_bytes(content[: -5 if damage == "truncate" else None])
        holds_results = name.parts[0] == "detections" and name.suffix in (".data", ".index")
        assert detected(images, cache_dir) == holds_results * (COUNT if damage == "delete" else 1), name
        assert detected(images, cache_dir) == 0


@pytest.mark.parametrize("kill", [False, True])
def test_a_full_disk_or_a_kill_at_any_write_leaves_a_usable_store(images, cache_dir, kill):
    few = dict(list(images.items())[:8])
    for _ in at_each_write(lambda: detected(few, cache_dir), cache_dir, kill):
        detected(few, cache_dir)
        assert detected(few, cache_dir) == 0
        shutil.rmtree(cache_dir)


def test_an_edit_to_the_code_of_a_detector_runs_it_again(tmp_path):
    """On a copy of the project, in which nothing is imported before the edit."""
    for package in ("oric_lightning", "datamodules"):
        shutil.copytree(Path(cache.__file__).parents[1] / package, tmp_path / package)
    script = (
        "import sys; from datamodules.demo import demo_detector; from datamodules.store import Store; "
        "from oric_lightning.detectors.tiled import TiledDetector; "
        "print(Store('.', TiledDetector(demo_detector('weak'))).folder, 'torch' in sys.modules)"
    )
    keys = []
    for edited in ("experiment/run.py", "metrics/gain.py", "runtime/nms.py", "runtime/letterbox.py"):
        with (tmp_path / "oric_lightning" / edited).open("a") as file:
            file.write("EDITED = True\n")
        keys.append(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True))
    assert keys[0] == keys[1] and len(set(keys)) == 3 and keys[0].endswith("False\n")


def test_maps_pickle_by_name_and_notice_a_pruned_cache(images, cache_dir):
    maps = run_detector(Brightness(), images, cache_dir, ["1"]).maps["1"]
    pickled = pickle.dumps(maps)
    assert maps[0].tobytes() not in pickled
    for rows in (3, (3, 1), slice(2, 9, 2), np.array([5, 0, 5]), np.array([], int)):
        np.testing.assert_array_equal(pickle.loads(pickled)[rows], np.asarray(maps)[rows], strict=True)
    shutil.rmtree(cache_dir)
    assert maps[0].max() == COUNT - 1
    detected(dict(reversed(images.items())), cache_dir)
    with pytest.raises(InputError, match="removed from the cache"):
        pickle.loads(pickled)


def test_an_image_that_changes_during_the_pass_is_not_stored(images, cache_dir):
    class Meddling(Brightness):
        def detect(self, batch, taps=()):
            write_image(images["20"], 200)
            return super().detect(batch, taps)

    with pytest.raises(InputError, match=r"20\.png changed while"):
        run_detector(Meddling(), images, cache_dir)


class Stuck(Brightness):
    def detect(self, images, taps=()):
        print(os.getpid(), flush=True)
        time.sleep(600)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_workers_end_with_their_parent(images, cache_dir, stop):
    paths = {name: str(path) for name, path in images.items()}
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from tests.datamodules.test_detector_pass import *; detector_pass.CHUNK = 6; "
        f"run_detector(Stuck(), {paths}, '{cache_dir}', workers=2)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        family = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.send_signal(stop)
        parent.communicate(timeout=30)  # the pipe closes once the workers have gone too
    psutil.wait_procs(family, timeout=1)
    assert all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in family)


def test_a_redirected_log_gets_two_lines_of_progress(images, cache_dir, capsys):
    class Slow(Brightness):
        def detect(self, batch, taps=()):
            time.sleep(0.06)
            return super().detect(batch, taps)

    run_detector(Slow(), images, cache_dir)
    assert capsys.readouterr().err.count("Detecting") == 2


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


def test_an_entry_that_lost_or_changed_a_file_is_made_again(cache_dir):
    def fill(folder):
        (folder / "label.txt").write_text("whole")

    (cache.cached_folder(cache_dir, "things", 1, fill) / "label.txt").unlink()
    assert (cache.cached_folder(cache_dir, "things", 1, fill) / "label.txt").read_text() == "whole"
    cache.cached_arrays(cache_dir, "arrays", 1, lambda: {"x": np.full(9, 65, np.uint8)})
    (file,) = cache_dir.rglob("*.npz")
    file.write_bytes(file.read_bytes().replace(b"A" * 9, b"B" * 9))
    assert cache.cached_arrays(cache_dir, "arrays", 1, lambda: {"x": np.ones(1)})["x"] == [1]


def test_entries_of_another_format_are_not_read(cache_dir, monkeypatch):
    cache.cached_arrays(cache_dir, "things", 1, lambda: {"x": np.zeros(1)})
    monkeypatch.setattr(cache, "FORMAT_VERSION", cache.FORMAT_VERSION + 1)
    assert cache.cached_arrays(cache_dir, "things", 1, lambda: {"x": np.ones(1)})["x"] == [1]
