"""Files as users bring them: the same result as a clean file, or a message that names the cause."""

import json
import unicodedata

import numpy as np
import pytest

from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.boxes.table import Kind
from oric_lightning.boxes.tabulate import MAX_BOXES_PER_IMAGE, MAX_CLASSES
from oric_lightning.metrics import mean_average_precision
from oric_lightning.runtime.errors import InputError
from tests.boxes.writers import voc_xml, write, write_images

LABEL = "0 0.5 0.5 0.5 0.5\n"
BOX = [0.25, 0.25, 0.75, 0.75]
OUTPUT = "0 0.5 0.5 0.5 0.5 0.9\n"


@pytest.fixture
def labels(tmp_path):
    """Writes label files from {name: content}, and reads them."""

    def read(files, **options):
        for name, content in files.items():
            write(tmp_path / "labels" / name, content)
        return read_labels(tmp_path / "labels", **options)

    return read


@pytest.fixture
def outputs(tmp_path, labels):
    """The same for outputs, against two labelled images."""
    write_images(tmp_path / "images", ["a.png", "b.png"])
    dataset = labels({"a.txt": LABEL, "b.txt": LABEL}, classes=["cat", "traffic light"])

    def read(files, **options):
        for name, content in files.items():
            write(tmp_path / "out" / name, content)
        return read_outputs(tmp_path / "out", dataset, role="weak", **options)

    read.labels = dataset.labels
    return read


@pytest.fixture
def coco(tmp_path):
    """Reads a COCO file with the images 0001.jpg (id 7) and 0002.jpg (id 8), and results for it."""

    def read(results, ids=(7, 8), extra=()):
        document = {
            "images": [
                {"id": n, "file_name": f"000{i + 1}.jpg", "width": 100, "height": 100}
                for i, n in enumerate(ids)
            ],
            "annotations": [
                {"id": 0, "image_id": ids[0], "category_id": 1, "bbox": [25, 25, 50, 50]},
                *extra,
            ],
            "categories": [{"id": 1, "name": "cat"}],
        }
        dataset = read_labels(write(tmp_path / "labels.json", document))
        records = [{"category_id": 1, "bbox": [25, 25, 50, 50], "score": 0.9} | result for result in results]
        return dataset.labels, read_outputs(write(tmp_path / "out.json", records), dataset).boxes

    return read


def test_an_image_without_a_prediction_file_has_no_detections(outputs):
    boxes, notes = outputs({"b.txt": OUTPUT})
    assert boxes.counts.tolist() == [0, 1]
    assert "weak: 1 of 2 images have no detections" in notes


def test_outputs_that_match_no_image_show_ids_from_both_sides(outputs):
    with pytest.raises(InputError, match="outputs have the ids 'frame1'; the labels have 'a', 'b'"):
        outputs({"frame1.txt": OUTPUT})


def test_outputs_for_other_images_are_counted(outputs):
    boxes, notes = outputs({"a.txt": OUTPUT, "z.txt": OUTPUT})
    assert len(boxes) == 1
    assert "weak: 1 images are not in the data set, and are left out ('z')" in notes


def test_images_without_labels_are_backgrounds(labels, tmp_path):
    files = {"a.txt": LABEL, "b.txt": "", "gone.txt": LABEL}
    assert labels(files).labels.images == ("a", "b", "gone")
    dataset = labels(files, images=write_images(tmp_path / "pictures", ["a.png", "b.jpg", "c.JPG"]))
    assert dataset.labels.images == ("a", "b", "c")
    assert dataset.labels.counts.tolist() == [1, 0, 0]
    assert [file.name for file in dataset.files] == ["a.png", "b.jpg", "c.JPG"]
    assert "labels: 1 images have no image file and are left out ('gone')" in dataset.notes


def test_images_that_match_no_label_are_an_error(labels, tmp_path):
    with pytest.raises(InputError, match="images have the ids 'x'; the labels have 'a'"):
        labels({"a.txt": LABEL}, images=write_images(tmp_path / "pictures", ["x.png"]))


def test_rows_in_reverse_are_sorted(outputs):
    assert outputs({"a.txt": "1 .1 .1 .1 .1 0.2\n" + OUTPUT}).boxes.score.tolist() == [0.9, 0.2]


def test_an_appended_rerun_is_named_and_counted_once(outputs):
    boxes, notes = outputs({"a.txt": (OUTPUT + "1 .1 .1 .1 .1 0.9\n") * 2})
    assert boxes.counts.tolist() == [2, 0]
    assert any("2 repeated rows" in note and "a.txt, line 3" in note for note in notes)


def test_polygons_become_boxes(labels):
    polygon = "0 .1 .1 .9 .1 .9 .5 .1 .5\n"
    read = labels({"a.txt": polygon, "b.txt": LABEL + polygon + "0 .2 .2 .4 .2 .3 .6"}).labels
    assert read.xyxy.tolist() == [[0.1, 0.1, 0.9, 0.5]] * 2 + [[0.2, 0.2, 0.4, 0.6], BOX]


@pytest.mark.parametrize(
    "text",
    [
        "1,0.5,0.5,0.5,0.5,0.00001",
        "1, 0.5, 0.5, 0.5, 0.5, 0.00001,",
        "1\t0.5\t0.5\t0.5\t0.5\t0.00001\t\n",
        "  1   0.5 0.5  0.5 0.5 1e-05\r\n\r\n",
        "\ufeff\n\n1.0 .5 .5 .5 .5 1E-5\r",
        "1;0,5;0,5;0,5;0,5;0,00001\n;;;;;\n",
        "1 0,5 0,5 0,5 0,5 0,00001",
        '"1","0.5","0.5","0.5","0.5","0.00001"',
        "# class cx cy w h confidence\n1 0.5 0.5 0.5 0.5 1e-05",
        "1 .25 .25 .75 .25 .75 .75 1e-05",  # a segmentation model's polygon
        "1 0.5 0.5 0.5 0.5 1e-05 12",  # with a track id
        "traffic light 1e-05 32 16 96 48",
        "Traffic_Light,1e-05,32,16,96,48",
    ],
)
def test_spellings_of_one_row(outputs, text):
    boxes, _ = outputs({"a.txt": text})
    assert (boxes.class_id.tolist(), boxes.xyxy.tolist(), boxes.score.tolist()) == ([1], [BOX], [1e-5])


def test_pixel_rows_with_class_numbers_need_the_format(outputs):
    files = {"a.txt": "1 0.9 32 16 96 48"}
    with pytest.raises(InputError, match="format=pixels"):
        outputs(files)
    assert outputs(files, format="pixels").boxes.xyxy.tolist() == [BOX]


def test_other_files_among_the_labels_are_not_images(labels):
    clutter = {
        "classes.txt": "cat\ndog\n",
        ".DS_Store": b"\0\xff",
        "._a.txt": b"\0\xff",
        "labels.cache": b"\x93",
    }
    read = labels({"a.txt": LABEL, ".ipynb_checkpoints/a-checkpoint.txt": LABEL, **clutter}).labels
    assert (read.images, read.classes) == (("a",), ("cat", "dog"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 0.5 0.5 0.5 0.5", "save_conf"),
        ("0 .1 .1 .9 .1 .9 .5 .1 .5", "save_conf"),
        ("0 320 240 100 80 0.9", "look like pixels"),
        ("0 0.5 nan 0.5 0.5 0.9", "finite"),
        ("0 inf 0.5 inf 0.5 0.9", "finite"),
        ("0 0.5 0.5 0.5 0.5 nan", "confidence from 0 to 1"),
        ("0 0.5 0.5 0.5 0.5 90.5", "confidence from 0 to 1"),
        ("0.5 0.5 0.5 0.5 0.5 0.9", "whole class number"),
        ("0 0.5 0.5 abc 0.5 0.9", "expected the numbers"),
        ("0 0.5 0.5", "got 3 numbers"),
        ("7 0.5 0.5 0.5 0.5 0.9", "weak.classes"),
    ],
)
def test_a_faulty_output_names_file_and_line(outputs, row, message):
    with pytest.raises(InputError, match=rf"b\.txt, line 3 .*{message}"):
        outputs({"a.txt": OUTPUT, "b.txt": f"{OUTPUT}\n{row}\n"})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 320 240 100 80", "look like pixels"),
        ("0 1 1 100 80", "look like pixels"),
        ("0 0.5 0.5 -0.1 0.5", "negative size"),
        ("0 0.5 0.5 NaN 0.5", "finite"),
        ("-1 0.5 0.5 0.5 0.5", "whole class number"),
        ("0 0.5 0.5 0.5 0.5 0.9", "detector's outputs"),
        (f"{MAX_CLASSES} 0.5 0.5 0.5 0.5", "limit"),
    ],
)
def test_a_faulty_label_names_file_and_line(labels, row, message):
    with pytest.raises(InputError, match=rf"a\.txt, line 2 .*{message}"):
        labels({"a.txt": LABEL + row})


def test_text_that_is_not_utf8_is_named(labels):
    with pytest.raises(InputError, match=r"a\.txt: .*save the file as UTF-8"):
        labels({"a.txt": LABEL.encode("utf-16")})


def test_too_many_boxes_in_an_image_are_refused(outputs):
    with pytest.raises(InputError, match="image 'a' has 10,001 boxes; the limit"):
        outputs({"a.txt": OUTPUT * (MAX_BOXES_PER_IMAGE + 1)})


def test_results_join_by_file_name_where_present(coco):
    assert coco([{"image_id": 1, "file_name": "0001.jpg"}])[1].counts.tolist() == [1, 0]
    assert coco([{"image_id": "7", "original_width": 100}])[1].counts.tolist() == [1, 0]


@pytest.mark.parametrize("ids", [(7, 8), (7, 1), (2, 1)])
def test_results_numbered_by_stem_are_not_taken_for_annotation_ids(coco, ids):
    labels, boxes = coco([{"image_id": 1}], ids)
    assert mean_average_precision(boxes, labels) == 1


def test_results_go_by_their_category_name_if_the_labels_know_it(coco):
    results = [
        {"image_id": 7, "category_id": number, "category_name": name}
        for number, name in ((15, "cat"), (1, "bicycle"))
    ]
    assert coco(results)[1].class_id.tolist() == [0]
    assert len(coco([{"image_id": 7, "category_name": "1"}])[1]) == 1


def test_labels_of_no_size_are_counted(labels):
    assert "1 labels have no size, such as in 'b'" in labels({"a.txt": LABEL, "b.txt": "0 0 0 0 0"}).notes[-1]


def test_results_for_more_images_than_the_labels_keep_their_ids(coco):
    others = [{"image_id": number, "bbox": [0, 0, 9, 9], "score": 0.1} for number in (1, 2)]
    labels, boxes = coco([{"image_id": 7}, *others])
    assert mean_average_precision(boxes, labels) == 1


def test_annotation_ids_may_look_like_other_stems(coco):
    labels, boxes = coco([{"image_id": 2}], ids=(2, 1))
    assert mean_average_precision(boxes, labels) == 1


@pytest.mark.parametrize(("label", "output"), [("0a1b2c3d-a", "a"), ("a", "12345678__a")])
def test_label_studios_mark_on_a_name_is_passed_over(label, output, labels, tmp_path):
    dataset = labels({f"{label}.txt": LABEL, "20240101-b.txt": LABEL})
    for name in (output, "20240102-b"):
        write(tmp_path / "out" / f"{name}.txt", OUTPUT)
    boxes = read_outputs(tmp_path / "out", dataset).boxes
    assert [boxes.images[index] for index in boxes.image_index] == [label]


def test_ids_are_text(labels, tmp_path):
    ids = ["000012", "12", "2008_000001", "a.b.c", "café 猫", "with space"]
    write_images(tmp_path / "images", [f"{name}.jpeg" for name in ids])
    dataset = labels({unicodedata.normalize("NFD", f"{name}.txt"): LABEL for name in ids}, classes=["cat"])
    write(
        tmp_path / "my run" / "cat.txt",
        "".join(f"{name} 0.{i + 1} 32 16 96 48\n" for i, name in enumerate(ids)),
    )
    assert dataset.labels.images == tuple(ids)
    assert dataset.labels.counts.tolist() == [1] * 6
    assert read_outputs(tmp_path / "my run", dataset).boxes.score.tolist() == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]


def test_stems_that_repeat_across_folders_take_their_folder(labels, tmp_path):
    dataset = labels({"x/1.txt": LABEL, "y/1.txt": LABEL})
    assert dataset.labels.images == ("x_1", "y_1")
    for name in ("flat/y_1.txt", "nested/y/1.txt"):
        write(tmp_path / name, OUTPUT)
        assert read_outputs(tmp_path / name.split("/")[0], dataset).boxes.counts.tolist() == [0, 1]


def test_two_images_with_one_id_are_an_error(labels, tmp_path):
    write_images(tmp_path / "images", ["a.jpg", "a.png"])
    with pytest.raises(InputError, match=r"a\.jpg' and .*a\.png' both have the image id 'a'"):
        labels({"a.txt": LABEL})


def test_empty_results_are_a_detector_that_found_nothing(coco):
    labels, boxes = coco([])
    assert boxes.counts.tolist() == [0, 0]
    assert mean_average_precision(boxes, labels) == 0


def test_bare_coco_json_is_read_and_crowds_are_ignored(coco):
    crowd = {"image_id": 8, "category_id": 1, "bbox": [0, 0, 100, 100], "iscrowd": 1}
    labels, boxes = coco([{"image_id": 7}, {"image_id": 8, "score": 0.95}], extra=[crowd])
    assert labels.kind.tolist() == [Kind.NORMAL, Kind.CROWD]
    assert mean_average_precision(boxes, labels) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"bbox": [1, 2, float("nan"), 4]}, "finite"),
        ({"bbox": [1, 2, 3]}, "length 4.*bbox"),
        ({"score": "high"}, "got `str`.*score"),
        ({"image_id": [7]}, "got `array`.*image_id"),
        ({"image_id": None}, "no image_id"),
        ({"score": None}, "expected a confidence"),
    ],
)
def test_a_faulty_result_names_its_entry(coco, fault, message):
    with pytest.raises(InputError, match=rf"out\.json, entry 2 .*{message}"):
        coco([{"image_id": 7}, {"image_id": 7} | fault])


def test_normalised_boxes_in_a_pixel_format_are_an_error(coco):
    with pytest.raises(InputError, match="seem to be normalised"):
        coco([{"image_id": 7, "bbox": [0.25, 0.25, 0.5, 0.5]}])


def test_cut_json_names_the_line(tmp_path):
    with pytest.raises(InputError, match=r"labels\.json: expected JSON .*line 2"):
        read_labels(write(tmp_path / "labels.json", json.dumps({"images": []}, indent=1)[:-3]))


def test_voc_decimals_parts_and_missing_difficult(labels):
    box = "<xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax>"
    part = f"<part><name>head</name><bndbox>{box}</bndbox></part>"
    objects = [
        ("person", (32.0, 16.0, 96.0, 48.0), part),
        ("person", (64.5, 0, 128, 64), "<difficult>1</difficult>"),
    ]
    read = labels({"a.xml": voc_xml(objects)}).labels
    assert read.classes == ("person",)
    assert read.xyxy.tolist() == [BOX, [64.5 / 128, 0, 1, 1]]
    assert read.kind.tolist() == [Kind.NORMAL, Kind.DIFFICULT]


@pytest.mark.parametrize(
    ("box", "message"), [((9, 1, 2, 2), "negative size"), ((1, "", 2, 2), "expected an <object>")]
)
def test_a_faulty_voc_object_names_its_line(labels, box, message):
    with pytest.raises(InputError, match=rf"a\.xml, line 4: .*{message}"):
        labels({"a.xml": voc_xml([("cat", (1, 1, 20, 20), ""), ("cat", box, "")])})


def test_a_no_break_space_does_not_split_a_class(labels):
    objects = [(name, (1, 1, 20, 20 + at), "") for at, name in enumerate(("stop sign", "stop\xa0sign"))]
    assert labels({"a.xml": voc_xml(objects)}).labels.classes == ("stop sign",)


def test_voc_with_width_0_takes_the_size_from_the_image(labels, tmp_path):
    files = {"a.xml": voc_xml([("cat", (32, 16, 96, 48), "")], size=(0, 0))}
    with pytest.raises(InputError, match=r"a\.xml: .*data\.images"):
        labels(files)
    write_images(tmp_path / "images", ["a.jpg"])
    assert labels(files).labels.xyxy.tolist() == [BOX]


def test_a_corrupt_image_is_named_when_its_size_is_needed(outputs, tmp_path):
    write(tmp_path / "images" / "b.png", b"not an image")
    with pytest.raises(InputError, match=r"b\.png: expected a whole JPEG"):
        outputs({"b.txt": "cat 0.9 32 16 96 48"})


def test_a_few_boxes_of_no_size_are_kept_and_match_nothing(outputs):
    boxes, notes = outputs({"a.txt": "0 .5 .5 -.5 -.5 .95\n0 .5 .5 0 .5 .94\n" + OUTPUT, "b.txt": OUTPUT})
    assert "weak: 2 boxes have zero or negative size, and match nothing" in notes
    assert mean_average_precision(boxes, outputs.labels) == pytest.approx(0.5)


def test_mostly_negative_sizes_name_the_box_format(outputs):
    with pytest.raises(InputError, match="box format must be `x1 y1 x2 y2`"):
        outputs({"cat.txt": "a 0.9 90 40 10 10\nb 0.9 80 40 10 10\n"})


def test_values_are_neither_clipped_nor_rounded(outputs):
    boxes, _ = outputs({"a.txt": "cat 0.123456789012345 -16 0 160 64"})
    assert (boxes.xyxy.tolist(), boxes.score.tolist()) == ([[-0.125, 0, 1.25, 1]], [0.123456789012345])
    assert boxes.xyxy.dtype == np.float64


def test_a_stem_that_two_images_share_is_an_error(labels, tmp_path):
    dataset = labels({"x/1.txt": LABEL, "y/1.txt": LABEL, "y/2.txt": LABEL})
    write(tmp_path / "out" / "2.txt", OUTPUT)
    assert read_outputs(tmp_path / "out", dataset).boxes.counts.tolist() == [0, 0, 1]
    write(tmp_path / "out" / "1.txt", OUTPUT)
    with pytest.raises(InputError, match=r"1\.txt' could mean several images"):
        read_outputs(tmp_path / "out", dataset)


def test_outputs_are_named_by_their_own_classes_file(outputs):
    assert outputs({"a.txt": OUTPUT, "classes.txt": "traffic light\ncat\n"}).boxes.class_id.tolist() == [1]
