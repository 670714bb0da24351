"""The teacher on any data, `data.only`, and sequences among stills."""

from dataclasses import replace

import numpy as np
import pytest

from datamodules.sequences import find_sequences
from datamodules.sources import Files, SavedOutputs, load_pair
from datamodules.teacher import draw_labels
from oric_lightning.boxes.classes import map_classes
from oric_lightning.boxes.frames import NO_CLIP, Frames
from oric_lightning.boxes.table import Boxes
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.errors import InputError
from tests.boxes import writers
from tests.builders import learnable_pair

PAIR = learnable_pair(images=60)
WRITERS = [getattr(writers, f"{name}_outputs") for name in ("yolo", "devkit", "pixel", "coco", "parquet")]


def saved(folder, weak=writers.yolo_outputs, strong=writers.yolo_outputs, pair=PAIR):
    return SavedOutputs(weak(pair.weak, folder / "weak")), SavedOutputs(
        strong(pair.strong, folder / "strong")
    )


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("with_images", [False, True])
def test_saved_outputs_alone_are_enough(tmp_path, write, with_images):
    names = [f"{image}.png" for image in PAIR.frames.ids]
    images = writers.write_images(tmp_path / "images", names) if with_images else None
    pair, _ = load_pair(Files("teacher", images), *saved(tmp_path, write, write), tmp_path / "cache")
    assert pair.teacher and (len(pair.weak), len(pair.strong)) == (len(PAIR.weak), len(PAIR.strong))
    np.testing.assert_array_equal(pair.labels.xyxy, draw_labels(pair.strong).xyxy)
    # Whatever the ids and the scale, the two detectors must line up as they did.
    agreement = [
        mean_average_precision(each.weak, each.strong.where(each.strong.score > 0.5)) for each in (pair, PAIR)
    ]
    assert agreement[0] == pytest.approx(agreement[1])
    if with_images:
        np.testing.assert_allclose(pair.weak.xyxy, PAIR.weak.xyxy, atol=1e-6)


def test_the_teacher_settles_how_the_weak_outputs_are_numbered(tmp_path):
    from_one = replace(PAIR.weak, classes=("none", *PAIR.weak.classes), class_id=PAIR.weak.class_id + 1)
    weak = SavedOutputs(writers.yolo_outputs(from_one, tmp_path / "from-one"))
    pair, _ = load_pair(Files("teacher"), weak, saved(tmp_path)[1], tmp_path / "cache")
    assert pair.weak.class_id.tolist() == PAIR.weak.class_id.tolist()


@pytest.mark.parametrize("named", [False, True])
def test_only_keeps_its_classes_and_tells_the_bundle_to_drop_the_rest(tmp_path, named):
    labels = writers.yolo_labels(PAIR.labels, tmp_path / "set")
    if not named:
        next((tmp_path / "set").rglob("classes.txt")).unlink()
    only = ["Class3", "class1"] if named else [3, 1]
    pair, _ = load_pair(Files(labels, only=only), *saved(tmp_path), tmp_path / "cache")
    assert pair.labels.classes == (("class1", "class3") if named else ("1", "3"))
    for role in ("labels", "weak", "strong"):
        counts = np.bincount(getattr(PAIR, role).class_id)
        assert np.bincount(getattr(pair, role).class_id).tolist() == counts[[1, 3]].tolist()
    own = pair.detectors["weak"].classes
    assert map_classes(own, pair.labels.classes, pair.class_map).tolist() == [-1, 0, -1, 1]


def test_only_follows_the_class_map(tmp_path):
    class_map = {"class0": "vehicle", "class1": "vehicle", "class2": "class3"}
    data = Files("teacher", only=["vehicle", "class2"], class_map=class_map)
    outputs = saved(tmp_path, writers.parquet_outputs, writers.parquet_outputs)
    pair, _ = load_pair(data, *outputs, tmp_path / "cache")
    assert pair.labels.classes == ("class2", "vehicle") and len(pair.weak) == (PAIR.weak.class_id < 2).sum()
    assert map_classes(PAIR.weak.classes, pair.labels.classes, pair.class_map).tolist() == [1, 1, -1, -1]
    with pytest.raises(InputError, match="confident of no object of the classes 'class2'"):
        load_pair(replace(data, only=["class2"]), *outputs, tmp_path / "cache")


def scenes(*lengths, seed=0, speed=0.004):
    """Each scene has its own drifting objects. A length of 1 is a photo."""
    rng = np.random.default_rng(seed)
    corners = []
    for length in lengths:
        start, velocity = rng.uniform(0, 0.7, (4, 2)), rng.normal(0, speed, (4, 2))
        corners += [start + velocity * step + rng.normal(0, 0.003, (4, 2)) for step in range(length)]
    low = np.concatenate(corners)
    owner = np.arange(len(low)) // 4
    return Boxes.from_rows(
        list(map(str, range(len(corners)))), "a", owner, np.hstack([low, low + 0.2]), 0 * owner
    )


def clip_sizes(names, boxes, **options):
    order = np.random.default_rng(0).permutation(len(names))
    frames = find_sequences(Frames.of(names).take(order), [boxes.take(order)], **options)
    assert all((np.diff(order[run]) == 1).all() for run in frames.runs)
    return sorted(np.bincount(frames.clip[frames.clip != NO_CLIP]).tolist())


@pytest.mark.parametrize(
    "name",
    [
        lambda scene, frame, count: f"{count:06}",
        lambda scene, frame, count: f"frame{10 * count}",
        lambda scene, frame, count: f"scene{scene}_{frame}",
        lambda scene, frame, count: f"{'abc'[scene]}/{frame:04}",
        lambda scene, frame, count: f"{'abc'[scene]}_{frame}_cam1",
        lambda scene, frame, count: f"{'abc'[scene]}-{frame}_jpg.rf.{count * 7919:x}",
        lambda scene, frame, count: f"2026-01-0{scene + 1}_12-{frame // 25:02}-{frame % 25:02}",
    ],
)
def test_sequences_are_found_however_they_are_numbered(name):
    lengths = 60, 30, 45
    places = [(scene, frame) for scene, length in enumerate(lengths) for frame in range(length)]
    names = [name(*place, count) for count, place in enumerate(places)]
    for seed in range(5):
        assert clip_sizes(names, scenes(*lengths, seed=seed)) == sorted(lengths)


def test_numbered_photos_are_no_sequence_unless_the_user_says_so():
    for seed in range(10):
        photos = scenes(*[1] * 200, seed=seed)
        assert clip_sizes([f"{index:06}" for index in range(200)], photos) == []
        assert clip_sizes([f"{index // 5}_{index % 5}" for index in range(200)], photos) == []
    assert clip_sizes([f"{index:06}" for index in range(200)], photos, trust_names=True) == [200]


def test_a_still_scene_and_a_clip_among_photos_are_found():
    assert clip_sizes([f"{index}" for index in range(40)], scenes(40, speed=0)) == [40]
    names = [*(f"photo{index}" for index in range(900)), *(f"video{index}" for index in range(40))]
    assert clip_sizes(names, scenes(*[1] * 900, 40)) == [40]
