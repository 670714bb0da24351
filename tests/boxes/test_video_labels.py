"""Labels and saved outputs for clips, in each format, with videos, with stills and with no pixels."""

import numpy as np
import pytest

from datamodules.sources import Files, Footage, SavedOutputs, load_pair
from oric_lightning.boxes.labelled import labelled_frames
from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.boxes.table import Kind
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.errors import InputError
from tests.boxes import clips
from tests.boxes.writers import write, write_images
from tests.videos import write_video

LENGTHS = {"0006": 12, "gate_2": 20}
BOX = (20, 20, 40, 40)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for name, length in LENGTHS.items():
        write_video(folder / f"{name}.mp4", length)
    return folder


@pytest.fixture
def footage(videos, tmp_path):
    return lambda labels, path=videos, **options: Footage(path, labels=labels, **options).read(
        videos.parent / "cache", pixels=True
    )


def tables(seed, classes=clips.CLASSES, step=1):
    rng = np.random.default_rng(seed)
    return {name: clips.random_table(rng, length, classes, step) for name, length in LENGTHS.items()}


def expected(tables, scored=False):
    return sorted(
        (clip, position, name, box, score if scored else 1)
        for clip, table in tables.items()
        for position, name, box, score in table
    )


def found(boxes, frames):
    owner = boxes.image_index
    corners = (boxes.xyxy * np.tile(frames.sizes[owner], 2)).round(6).tolist()
    names = [boxes.classes[index] for index in boxes.class_id]
    own = [frames.clips[index].name for index in frames.clip[owner]]
    return sorted(zip(own, frames.position[owner], names, map(tuple, corners), boxes.score, strict=True))


def save(format, tables, folder, scored=False):
    if format.startswith("coco"):
        return write(folder / "set.json", clips.coco(tables, first=int(format == "coco from 1")))
    for clip, table in tables.items():
        if format == "cvat":
            write(folder / f"{clip}.xml", clips.cvat(table))
        elif format == "ultralytics":
            clips.per_frame(table, lambda at, clip=clip: folder / "labels" / f"{clip}_{at + 1}.txt", scored)
        elif format == "cvat yolo":
            clips.per_frame(table, lambda at, clip=clip: folder / clip / f"frame_{at:06}.txt", scored)
        else:
            write(folder / f"{clip}.txt", getattr(clips, format)(table, scored))
    return folder


def classes_of(format):
    return ("person",) if format == "mot" else clips.CLASSES


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize(
    "format", ["mot", "kitti", "cvat", "coco", "coco from 1", "ultralytics", "cvat yolo"]
)
def test_labels_on_videos_and_on_a_sample_of_them(format, step, footage, tmp_path):
    truth = tables(step, classes_of(format), step)
    path = save(format, truth, tmp_path)
    dataset = footage(path, classes=classes_of(format))
    assert found(dataset.labels, dataset.frames) == expected(truth)
    assert dataset.labelled.tolist() == (dataset.frames.position % step == 0).tolist()

    sample = footage(path, classes=classes_of(format), max_frames=20)
    rows = np.flatnonzero(np.isin(dataset.frames.ids, sample.frames.ids))
    assert found(sample.labels, sample.frames) == found(dataset.labels.take(rows), dataset.frames.take(rows))
    assert sample.labelled.tolist() == dataset.labelled[rows].tolist()


@pytest.mark.parametrize("outputs", ["mot", "kitti", "coco", "ultralytics"])
@pytest.mark.parametrize("pixels", [True, False])
def test_saved_outputs(outputs, pixels, footage, tmp_path):
    labels = save("cvat", tables(0), tmp_path / "labels")
    dataset = footage(labels) if pixels else read_labels(labels)
    truth = tables(1, classes_of(outputs))
    boxes, _ = read_outputs(save(outputs, truth, tmp_path / "out", scored=True), dataset, numbering="from0")
    assert found(boxes, dataset.frames) == expected(truth, scored=True)


def test_coco_results_cover_the_frames_that_the_labels_do_not_list(footage, tmp_path):
    dataset, truth = footage(save("coco", tables(0, step=4), tmp_path)), tables(1)
    boxes, _ = read_outputs(write(tmp_path / "out.json", clips.coco(truth)["annotations"]), dataset)
    assert found(boxes, dataset.frames) == expected(truth, scored=True)


def test_one_clip_alone(footage, videos, tmp_path):
    truth = tables(0)
    folder = save("kitti", truth, tmp_path / "labels")
    for labels in (folder, write(tmp_path / "anything.txt", clips.kitti(truth["gate_2"]))):
        dataset = footage(labels, videos / "gate_2.mp4")
        assert found(dataset.labels, dataset.frames) == expected({"gate_2": truth["gate_2"]})
    with pytest.raises(InputError, match=r"no label matches a frame.*'anything/0'.*'0006/0'"):
        footage(tmp_path / "anything.txt")


def test_a_clip_with_no_file_is_unlabelled_and_one_with_an_empty_file_is_not(footage, tmp_path):
    write(tmp_path / "0006.txt", clips.kitti(tables(0)["0006"]))
    assert footage(tmp_path).labelled.tolist() == [True] * 12 + [False] * 20
    write(tmp_path / "gate_2.txt", "")
    assert footage(tmp_path).labelled.all()


@pytest.mark.parametrize("pixels", ["files", "footage", None])
def test_motchallenges_own_layout(pixels, tmp_path):
    truth, detected = tables(0, ["person"]), tables(1, ["person"])
    for name, length in LENGTHS.items():
        folder = tmp_path / "MOT17" / "train" / name
        write(folder / "gt" / "gt.txt", clips.mot(truth[name]))
        write(folder / "gt" / "gt_val_half.txt", clips.mot(truth[name][:5]))
        write(folder / "det" / "det.txt", clips.mot(detected[name], scored=True))
        write(
            folder / "seqinfo.ini", f"[Sequence]\nframeRate=25\nseqLength={length}\nimWidth=96\nimHeight=64"
        )
        if pixels:
            write_images(folder / "img1", [f"{at + 1:06}.jpg" for at in range(length)], clips.SIZE)
    root = tmp_path / "MOT17"
    data = Footage(root, labels=root) if pixels == "footage" else Files(root)
    dataset = data.read(tmp_path / "cache", pixels=False)

    assert found(dataset.labels, dataset.frames) == expected(truth)
    assert found(read_outputs(root, dataset).boxes, dataset.frames) == expected(detected, scored=True)
    assert (dataset.has_pixels, dataset.labelled.all(), dataset.frames.time[1]) == (bool(pixels), True, 0.04)
    if pixels:
        assert [int(file.stem) - 1 for file in dataset.files] == dataset.frames.position.tolist()
    alone = read_labels(root / "train" / "0006")
    boxes, _ = read_outputs(root / "train" / "0006" / "det" / "det.txt", alone)
    assert found(boxes, alone.frames) == expected({"0006": detected["0006"]}, scored=True)


@pytest.mark.parametrize("start", [0, 1, 301])
def test_kittis_own_layout_whatever_number_its_stills_start_at(start, tmp_path):
    truth = tables(0)
    save("kitti", truth, tmp_path / "training" / "label_02")
    for name, length in LENGTHS.items():
        names = [f"{start + at:06}.png" for at in range(length)]
        write_images(tmp_path / "training" / "image_02" / name, names, clips.SIZE)
    dataset = read_labels(tmp_path)
    assert found(dataset.labels, dataset.frames) == expected(truth)
    assert [int(file.stem) - start for file in dataset.files] == dataset.frames.position.tolist()


@pytest.mark.parametrize("format", ["mot", "kitti"])
def test_labels_and_outputs_with_no_pixels_and_no_sizes(format, tmp_path):
    truth = tables(0, classes_of(format))
    weak = {name: table[::2] for name, table in truth.items()}
    outputs = [
        SavedOutputs(save(format, one, tmp_path / str(at), True)) for at, one in enumerate((weak, truth))
    ]
    for labels in (save(format, truth, tmp_path / "labels"), "teacher"):
        pair, _ = load_pair(Files(labels), *outputs, tmp_path / "cache")
        assert (len(pair), len(pair.weak)) == (32, sum(map(len, weak.values())))
        assert pair.teacher or mean_average_precision(pair.strong, pair.labels) == 1


def test_kitti_look_alikes_hide_boxes_unless_they_are_named_as_classes(tmp_path):
    names = ["Car", "Pedestrian", "Van", "Cyclist", "DontCare", "Misc"]
    file = write(tmp_path / "a.txt", clips.kitti([(at, name, BOX, 1) for at, name in enumerate(names)]))

    def read(**options):
        labels = read_labels(file, **options).labels
        rows = zip(labels.image_index, labels.class_id, labels.kind, strict=True)
        return [(names[at], labels.classes[index], Kind(kind).name.lower()) for at, index, kind in rows]

    assert read() == [
        ("Car", "car", "normal"),
        ("Pedestrian", "person", "normal"),
        ("Van", "car", "crowd"),
        ("Cyclist", "person", "crowd"),
        ("DontCare", "car", "crowd"),
        ("DontCare", "person", "crowd"),
    ]
    own = read(classes=["Car", "Pedestrian", "Cyclist"])
    assert own[1:4] == [
        ("Pedestrian", "Pedestrian", "normal"),
        ("Van", "Car", "crowd"),
        ("Cyclist", "Cyclist", "normal"),
    ]


def test_mot_classes(tmp_path):
    rows = ["1,1,9,9,20,20,1,1,1", "2,2,9,9,20,20,0,7,1", "3,3,9,9,20,20,0,3,1", "4,4,9,9,20,20,0,1,1"]
    labels = read_labels(write(tmp_path / "a" / "gt" / "gt.txt", "\n".join(rows)), classes=["person"]).labels
    assert labels.kind.tolist() == read_labels(tmp_path / "a").labels.kind.tolist()
    assert (labels.classes, labels.counts.tolist()) == (("person",), [1, 1, 0, 1])
    assert labels.kind.tolist() == [Kind.NORMAL, Kind.DIFFICULT, Kind.DIFFICULT]

    write(tmp_path / "b" / "gt" / "gt.txt", "1,1,9,9,20,20,1,2,1.0\n2,2,9,9,20,20,1,1,1.0")
    write(tmp_path / "b" / "gt" / "labels.txt", "cat\ndog")  # as CVAT exports
    labels = read_labels(tmp_path / "b").labels
    assert [labels.classes[index] for index in labels.class_id] == ["dog", "cat"]


def test_mot_confidences_keep_their_order_and_cannot_be_absent(tmp_path):
    dataset = read_labels(write(tmp_path / "a.txt", clips.mot([(at, "", BOX, 1) for at in range(4)])))
    margins = clips.mot([(at, "", BOX, score) for at, score in enumerate((-0.5, 2, 130, 131))], scored=True)
    score = read_outputs(write(tmp_path / "out.txt", margins), dataset).boxes.score
    assert (np.diff([0, *score, 1]) > 0).all()
    with pytest.raises(InputError, match=r"line 1 .* confidence is missing"):
        read_outputs(write(tmp_path / "out.txt", clips.mot([(0, "", BOX, -1)], scored=True)), dataset)


def test_cvat_states_which_frames_were_labelled(footage, tmp_path):
    meta = "<start_frame>2</start_frame><stop_frame>10</stop_frame><frame_filter>step=2</frame_filter>"
    table = [(2, "car", BOX, 1), (4, "car", BOX, 1)]
    dataset = footage(
        write(tmp_path / "annotations.xml", clips.cvat(table, f"{meta}<source>0006.mp4</source>"))
    )
    assert np.array(dataset.frames.ids)[dataset.labelled].tolist() == [
        f"0006/{at}" for at in (2, 4, 6, 8, 10)
    ]


@pytest.mark.parametrize(
    ("listed", "box", "unlabelled"),
    [
        ([*range(5, 90), *range(110, 200)], (0.4, 0.4, 0.6, 0.6), []),  # hidden for a moment
        (range(100), (0.4, 0.4, 0.6, 0.6), range(100, 200)),  # the labelling stops
        (range(50, 100), (0, 0.4, 0.2, 0.6), []),  # it comes and goes at the edge
        (range(0, 200, 100), (0, 0.4, 0.2, 0.6), np.setdiff1d(range(200), [0, 100])),
    ],
)
def test_frames_with_no_rows(listed, box, unlabelled):
    known = labelled_frames(np.array(listed), np.tile(box, (len(listed), 1)), 200, None)
    assert np.flatnonzero(~known).tolist() == list(unlabelled)


def test_the_user_can_say_which_frames_are_labelled(footage, videos, tmp_path):
    sparse = write(tmp_path / "sparse.txt", clips.mot([(at, "", BOX, 1) for at in (0, 5, 10)]))
    dense = write(tmp_path / "dense.txt", clips.mot([(at, "", BOX, 1) for at in range(11)]))
    assert footage(sparse, videos / "0006.mp4", labelled="all").labelled.sum() == 12
    assert footage(dense, videos / "0006.mp4").labelled.sum() == 12
    assert footage(dense, videos / "0006.mp4", labelled="listed").labelled.sum() == 11


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1.5,1,9,9,20,20,1", "whole frame number"),
        ("2,1,9,9", "got 4"),
        ("2,1,,9,20,20,1", "as many numbers"),
    ],
)
def test_a_faulty_row_names_its_line(row, message, tmp_path):
    with pytest.raises(InputError, match=rf"a\.txt, line 3 .*{message}"):
        read_labels(write(tmp_path / "a.txt", "1,1,9,9,20,20,1\n" * 2 + row))


def test_empty_files_are_a_detector_that_found_nothing(footage, tmp_path):
    dataset = footage(save("mot", tables(0), tmp_path / "labels"))
    assert not len(read_outputs(save("mot", {name: [] for name in LENGTHS}, tmp_path / "out"), dataset).boxes)


def test_labels_for_a_longer_video_are_noted(footage, videos, tmp_path):
    labels = write(tmp_path / "a.txt", clips.mot([(at, "", BOX, 1) for at in range(24)]))
    assert "span 24 frames, but its video has 12" in " ".join(footage(labels, videos / "0006.mp4").notes)


@pytest.mark.parametrize(
    ("name", "counts"), [("people", {"person": 11876}), ("street", {"car": 1836, "person": 1620})]
)
def test_the_real_labels(real_data, name, counts):
    labels = read_labels(real_data / "video" / name).labels
    measured = np.bincount(labels.class_id[labels.kind == Kind.NORMAL])
    assert dict(zip(labels.classes, measured.tolist(), strict=True)) == counts
