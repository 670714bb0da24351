import os

import cv2
import numpy as np
import pytest

from datamodules.footage import sample_runs
from datamodules.sources import Footage, load_pair
from oric_lightning.boxes import video
from oric_lightning.boxes.frames import NO_CLIP
from oric_lightning.detectors.base import Detector, DetectorOutput
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.sources import open_source
from tests.boxes import writers
from tests.videos import number_of, numbered_image, write_video

UNEVEN = np.cumsum(np.random.default_rng(0).choice([1, 1, 2, 9], 100))
KINDS = {
    "plain.mp4": {},
    "12:30 café.mkv": {},
    "stream.ts": {},
    "no-timestamps.h264": {},
    "reordered.avi": {},
    "old.avi": {"codec": "mpeg4", "qmax": "4", "sc_threshold": "1000000000"},
    "open-groups.mp4": {"x264-params": "open-gop=1:b-adapt=0:bframes=2"},
    "refreshing.mp4": {"x264-params": "intra-refresh=1:bframes=0"},
    "variable.mp4": {"ticks": UNEVEN},
    "variable.mkv": {"ticks": UNEVEN},
}


class Counter(Detector):
    """A box that drifts with the frame's number. It notes each number that it sees."""

    classes = ("person", "car", "kite")

    def __init__(self, confidence):
        self.confidence, self.seen = confidence, []

    def fingerprint(self):
        return {"confidence": self.confidence}

    def detect(self, images, taps=()):
        numbers = list(map(number_of, images))
        self.seen += numbers
        boxes = [np.add.outer([0, 0.3, 0.6], [0, 0, 0.3, 0.3]) + number / 4096 for number in numbers]
        return DetectorOutput([Detections(b, np.arange(3), np.full(3, self.confidence)) for b in boxes], {})


def read(path, **settings):
    return Footage(path, **settings).read(path.parent / ".cache", pixels=True)


@pytest.mark.parametrize("name", KINDS)
def test_frames_and_ids_are_those_of_the_device_in_any_order(tmp_path, name):
    path = write_video(tmp_path / name, **KINDS[name])
    dataset, device = read(path), list(open_source(path).frames)
    frames = dataset.frames
    assert list(frames.ids) == [frame.name for frame in device] and len(dataset.notes) == 1
    order = [*range(100), *np.random.default_rng(0).permutation(100)[:25]]
    for row, image in zip(order, frames.images(order), strict=True):
        assert number_of(image) == row
        assert np.abs(image.astype(int) - device[row].image).mean() < 1
    ticks = KINDS[name].get("ticks", np.arange(100))
    if name != "no-timestamps.h264":
        np.testing.assert_allclose(frames.time, (ticks - ticks[0]) / 30, atol=0.001)


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotated_video_is_upright(tmp_path, degrees):
    frames = read(path := write_video(tmp_path / "phone.mp4", 5, rotation=degrees)).frames
    image, device = frames.image(3), list(open_source(path).frames)[3].image
    assert number_of(np.rot90(image, -degrees // 90)) == 3
    assert image.shape == device.shape and np.abs(image.astype(int) - device).mean() < 1
    assert frames.sizes[3].tolist() == [*image.shape[1::-1]]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("fault", ["is damaged", "ends after"])
def test_a_damaged_or_truncated_video_gives_its_whole_frames_and_is_named(tmp_path, suffix, fault):
    whole = write_video(tmp_path / f"whole{suffix}")
    content = bytearray(whole.read_bytes())
    with video._open(str(whole)) as container:
        key = [packet for packet in video._packets(container) if packet.is_keyframe][5]
        middle = content.index(bytes(key)) + key.size // 2
    content[middle : middle + 100 if fault == "is damaged" else None] = b"\xff" * 100
    dataset = read(writers.write(tmp_path / f"broken{suffix}", bytes(content)))
    assert any(note.startswith("warning:") and f"broken{suffix} {fault}" in note for note in dataset.notes)
    frames = dataset.frames
    assert (85 if fault == "is damaged" else 45) <= len(frames) <= 90
    for image, expected in zip(frames.images(), read(whole).frames.images(frames.position), strict=True):
        np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("content", [b"", b"not a video" * 99])
def test_a_file_that_is_no_video_is_named(tmp_path, content):
    write_video(tmp_path / "clips" / "good.mp4", 5)
    writers.write(tmp_path / "clips" / "bad.mp4", content)
    with pytest.raises(InputError, match=r"bad\.mp4: expected a video"):
        read(tmp_path / "clips")


def test_text_and_pipes_are_no_footage_and_any_file_name_is(tmp_path):
    with pytest.raises(InputError, match=r"labels\.txt: expected a video"):
        read(writers.write(tmp_path / "labels.txt", "1,1,30,20,20,20,1,1,1\n" * 500))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="holds no videos"):
        read(tmp_path / "pipe")
    write_video(tmp_path / "clips" / "a.mp4", 2).rename(tmp_path / "clips" / os.fsdecode(b"caf\xe9.mp4"))
    assert read(tmp_path / "clips").frames.ids == ("caf\\xe9/0", "caf\\xe9/1")


def test_a_folder_may_mix_videos_frames_and_photos(tmp_path):
    root = tmp_path / "footage"
    for first, name in enumerate(("a.mp4", "a.mkv", "day/b.mp4")):
        write_video(root / name, 12, first=100 * first)
    (root / "stills").mkdir()
    for number in (*range(20), 25):
        cv2.imwrite(str(root / "stills" / f"frame{number}.png"), numbered_image(500 + number))
    cv2.imwrite(str(root / "photo.png"), numbered_image(2000))
    before = writers.snapshot(root)
    pair, _ = load_pair(Footage(root, fps=10), Counter(0.5), Counter(1), tmp_path / "cache")
    frames = pair.frames
    shown = dict(zip(frames.ids, map(number_of, frames.images()), strict=True))
    assert [shown[name] for name in ("a.mp4/3", "a.mkv/0", "day/b/11", "frame10")] == [3, 100, 211, 510]
    assert sorted(map(len, frames.runs)) == [1, 1, 12, 12, 12, 20] and (frames.clip == NO_CLIP).sum() == 1
    assert frames.time[frames.ids.index("frame25")] == 2.5
    assert pair.teacher and writers.snapshot(root) == before
    assert not [file for file in (tmp_path / "cache").rglob("*") if file.suffix in (".png", ".jpg")]


def test_long_footage_is_sampled_and_no_frame_is_detected_twice(tmp_path, monkeypatch):
    path = write_video(tmp_path / "long.mp4", 3000, preset="ultrafast")
    decoded, decode = [], video._decode
    monkeypatch.setattr(video, "_decode", lambda *given: (decoded.append(1) or x for x in decode(*given)))
    strong = Counter(1)
    pair, _ = load_pair(Footage(path, max_frames=200, run_length=20), Counter(0.5), strong, tmp_path)
    assert sorted(strong.seen) == pair.frames.position.tolist() == list(map(int, pair.frames.ids))
    assert [len(run) for run in pair.frames.runs] == [20] * 10
    assert "runs of 20 from 3,000 frames, under the cap data.max_frames=200" in pair.notes[1]
    assert len(decoded) < 4 * 200  # a check and two passes

    load_pair(Footage(path, max_frames=300, run_length=20), Counter(0.5), strong, tmp_path)
    assert len(strong.seen) == len(set(strong.seen)) == 300
    monkeypatch.delattr(video, "_decode")
    load_pair(Footage(path, max_frames=200, run_length=20), Counter(0.5), strong, tmp_path)


@pytest.mark.parametrize("rule", ["prefix", "folder", "groups.csv"])
def test_groups_apply_to_whole_videos(tmp_path, monkeypatch, rule):
    monkeypatch.chdir(tmp_path)
    for name in ("a/door_1", "a/door_2", "b/yard_1"):
        write_video(tmp_path / "clips" / f"{name}.mp4", 3)
    writers.write(tmp_path / "groups.csv", "door_1.mp4,x\na/door_2,x\nyard_1,y")
    pair, _ = load_pair(Footage("clips", groups=rule), Counter(1), Counter(1), tmp_path)
    assert pair.frames.groups.tolist() == [0] * 6 + [1] * 3


def test_workers_share_a_video(tmp_path):
    data = Footage(write_video(tmp_path / "a.mp4", 150))
    alone, shared = (
        load_pair(data, *[Counter(1)] * 2, tmp_path / str(workers), workers=workers)[0] for workers in (1, 2)
    )
    assert alone.digest() == shared.digest()


def test_samples_respect_the_cap_and_spread_over_every_clip():
    for seed in range(50):
        rng = np.random.default_rng(seed)
        lengths, cap = (10 ** rng.uniform(0, 4.5, rng.integers(1, 9))).astype(int), rng.integers(500, 3000)
        sampled = list(map(np.flatnonzero, np.split(sample_runs(lengths, cap, 50), np.cumsum(lengths)[:-1])))
        assert min(cap - 49, sum(lengths)) <= sum(map(len, sampled)) <= cap
        for length, positions in zip(lengths, sampled, strict=True):
            assert len(positions) and positions.max() < length
            gaps = np.diff([0, *positions, length])
            assert gaps.max() <= 3 * length / -(-len(positions) // 50)


def test_a_sample_keeps_the_one_labelled_stretch_of_long_footage(tmp_path):
    for name in "abcdefghijkl":
        write_video(tmp_path / "clips" / f"{name}.mp4", 100, preset="ultrafast")
    rows = "".join(f"{frame},1,30,20,20,20,1,1,1\n" for frame in range(71, 81))
    labels = writers.write(tmp_path / "labels" / "h.txt", rows).parent
    dataset = read(tmp_path / "clips", labels=labels, labelled="listed", max_frames=100)
    assert len(dataset.frames) == 100
    assert dataset.frames.take(np.flatnonzero(dataset.labelled)).ids == tuple(f"h/{n}" for n in range(70, 80))


def test_labels_are_read_only_when_named_and_may_cover_some_stills(tmp_path):
    root = tmp_path / "stills"
    for number in range(30):
        writers.write(root / f"{number}.png", cv2.imencode(".png", numbered_image(number))[1].tobytes())
    for number in range(0, 30, 3):
        writers.write(root / f"{number}.txt", "0 0.15 0.15 0.3 0.3" * (number > 0))
    detectors = Counter(0.5), Counter(1), tmp_path / "cache"
    pair, _ = load_pair(Footage(root), *detectors)
    assert pair.teacher and pair.true_labels is None

    data = Footage(root, labels=root, classes=Counter.classes)
    pair, _ = load_pair(data, *detectors)
    assert pair.teacher and len(pair.labels) == 90
    assert [int(pair.frames.ids[row]) for row in np.flatnonzero(pair.labelled)] == list(range(0, 30, 3))
    assert pair.true_labels.counts[pair.labelled].tolist() == [0] + [1] * 9
    assert pair.measure == "mAP"
    no_objects = Footage(root, labels=root, classes=Counter.classes, only=["car"])
    assert load_pair(no_objects, *detectors)[0].measure == "agreement"

    for number in range(30):
        writers.write(root / f"{number}.txt", "0 0.15 0.15 0.3 0.3")
    pair, _ = load_pair(data, *detectors)
    assert not pair.teacher and len(pair.labels) == 30


def test_an_unknown_class_is_refused_before_any_pass(tmp_path):
    strong = Counter(1)
    with pytest.raises(InputError, match=r"data\.only: 'cra' is not among .*'car'"):
        load_pair(Footage(write_video(tmp_path / "a.mp4", 5), only=["cra"]), strong, strong, tmp_path)
    assert not strong.seen
