import numpy as np
import pytest

from oric_lightning.depth.geometry import Box3D, DepthFrame
from oric_lightning.depth.rays import align
from oric_lightning.depth.scene import VIEWS, Scene, blur_outside
from oric_lightning.depth.sizes import SIZES, usual_sizes
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import encode_jpeg
from tests.depth.rendered import PATTERNS, Room, look, record, shoot

WALLS = Box3D(np.array([0, 0, 1.4]), np.array([6, 6, 2.8]), 0.3)
CRATE = Box3D(np.array([0, 0, 0.25]), np.array([0.7, 0.4, 0.5]), 0.6)
ROOM = Room(WALLS, [("box", CRATE)])
BED = Box3D(np.array([0, 0, 0.3]), np.array([2, 1.5, 0.6]), WALLS.heading)


def shot(position=(1.5, 0.5, 1.5), target=(0, 0, 0.3), room=ROOM):
    return shoot(room, look(position, target), np.random.default_rng(0))


def bed_end():
    """The picture's edge cuts off most of the bed."""
    return shot((2, 1.5, 1.4), (-1, 1.5, 0.4), Room(WALLS, [("box", BED)]))


def lifted(seen, *classes):
    """The box of the room's first object. Each object's class number is its index."""
    found = Scene(classes=classes).add(seen.frame, seen.detections._replace(class_id=np.array(seen.shown)))
    return found[seen.shown.index(0)].box


def test_one_view_gives_the_centre_size_heading_and_support():
    seen = shot()
    (item,) = Scene().add(seen.frame, seen.detections)
    assert item.box.iou(CRATE) > 0.8
    assert item.box.heading == pytest.approx(CRATE.heading, abs=0.06)
    assert item.box.corners()[0, 2] == pytest.approx(0, abs=0.02)


def test_cluttered_rooms_meet_the_targets_and_circling_helps():
    ious, change = [], []
    for seed in (50, 51, 52):
        for pattern in PATTERNS:
            room, steps = record(seed, pattern, 6)
            scene, history = Scene(), {}
            for seen, later in steps:
                for index, item in zip(
                    seen.shown, scene.add(later, seen.detections, seen.frame.camera), strict=True
                ):
                    ious.append(item.box.iou(room.objects[index][1]) if item else 0)
                    history.setdefault(index, []).append(ious[-1])
            change += [values[-1] - values[0] for values in history.values() if pattern == "around"]
    assert np.mean(np.array(ious) >= 0.25) >= 0.8
    assert np.mean(np.array(ious) >= 0.5) >= 0.5
    assert np.mean(change) > 0.05


def test_a_late_box_follows_the_camera():
    then, now = shot(), shot((1.5, 0.8, 1.5), (0, -0.5, 0.3))
    assert abs(then.detections.xyxy - now.detections.xyxy).max() > 0.15
    moved, wanted = align(then.detections.xyxy, then.frame.camera, now.frame)[0], now.detections.xyxy[0]
    np.testing.assert_allclose((moved[:2] + moved[2:]) / 2, (wanted[:2] + wanted[2:]) / 2, atol=0.02)
    assert (moved[:2] < wanted[:2]).all() and (moved[2:] > wanted[2:]).all()
    np.testing.assert_allclose(moved, wanted, atol=0.1)


def test_a_thing_on_the_wall_stays_off_the_floor():
    hung = Box3D(np.array([*WALLS.axes[:2, 0] * 2.9, 1.0]), np.array([0.2, 0.8, 0.6]), WALLS.heading)
    seen = shot((0.5, 1, 1.5), hung.centre, Room(WALLS, [("box", hung)]))
    (item,) = Scene().add(seen.frame, seen.detections)
    assert item.box.corners()[0, 2] == pytest.approx(0.7, abs=0.06)


def test_a_known_class_is_completed_beyond_the_picture():
    assert lifted(bed_end(), "bed").iou(BED) > max(0.7, lifted(bed_end()).iou(BED) + 0.1)


def test_a_bed_top_is_not_taken_for_the_floor():
    seen = shot((1.2, 0.4, 1.4), (-2, -0.6, 1.1), Room(WALLS, [("box", BED)]))
    assert lifted(seen, "bed").iou(BED) > 0.7


def test_what_is_seen_overrules_the_usual_size():
    toy = Box3D(np.array([0, 0, 0.79]), np.array([0.3, 0.2, 0.1]), 0.5)
    table = Box3D(np.array([0, 0, 0.37]), np.array([1.3, 0.8, 0.74]), 0.2)
    seen = shot((0.9, 0.3, 1.3), toy.centre, Room(WALLS, [("box", toy), ("table", table)]))
    assert lifted(seen, "bed", "table").iou(toy) > 0.6


@pytest.mark.parametrize(
    ("centre", "size"), [((0, 0, 0.01), (1.5, 1, 0.02)), ((*WALLS.axes[:2, 0] * 2.99, 1.4), (0.02, 0.8, 0.6))]
)
def test_a_rug_or_a_poster_stays_flat(centre, size):
    flat = Box3D(np.array(centre), np.array(size), WALLS.heading)
    box = lifted(shot((1, 1.5, 1.5), centre, Room(WALLS, [("box", flat)])))
    assert box.size.min() < 0.1
    offset = abs((box.centre - centre) @ flat.axes)
    assert (offset < flat.size / 2 + 0.03).all()


def test_nan_for_no_reading_gives_the_same_box():
    seen = shot()
    holed = DepthFrame(np.where(seen.frame.depth > 0, seen.frame.depth, np.nan), seen.frame.camera)
    assert lifted(seen._replace(frame=holed)).iou(lifted(seen)) > 0.99


def test_sizes_are_found_by_name_and_the_users_come_first():
    classes = ["Couch", "night_stand", "dining table", "table", "gizmo"]
    assert usual_sizes(classes, {"Dining-Table": (1, 2, 0.7), "table": (1, 1, 1)}) == {
        0: SIZES["sofa"],
        1: SIZES["night stand"],
        2: (2, 1, 0.7),
        3: (1, 1, 1),
    }
    with pytest.raises(InputError, match="in metres"):
        Scene(sizes={"crate": (60, 40, 50)})


@pytest.mark.parametrize("moved", [False, True])
def test_boxes_without_area_or_depth_lift_nothing(moved):
    seen = shot()
    seen_from = seen.frame.camera if moved else None
    flat = Detections(
        np.array([[0.5, 0.5, 0.5, 0.6], [0.6, 0.6, 0.4, 0.4], [2, 2, 3, 3]]), np.zeros(3, int), np.ones(3)
    )
    blind = DepthFrame(0 * seen.frame.depth, seen.frame.camera)
    assert Scene().add(seen.frame, flat, seen_from) == [None] * 3
    assert Scene().add(blind, seen.detections, seen_from) == [None]
    assert Scene().add(seen.frame, Detections.empty(), seen_from) == []


def test_an_object_is_cached_once_with_a_bounded_number_of_views():
    scene = Scene()
    for step in range(VIEWS + 4):
        seen = shot((1.5 * np.cos(step), 1.5 * np.sin(step), 0.8 + 0.6 * (step % 3)))
        scene.add(seen.frame, seen.detections)
    (item,) = scene.objects
    assert len(item.views) == VIEWS
    assert item.box.iou(CRATE) > 0.85
    assert scene.in_view(shot().frame.camera) == [item]
    assert scene.in_view(shot(target=(3, 1, 1)).frame.camera) == []


def test_a_removed_object_is_forgotten_and_a_hidden_one_is_not():
    scene, seen = Scene(), shot()
    scene.add(seen.frame, seen.detections)
    screen = Box3D(np.array([0.8, 0.3, 0.7]), np.array([0.1, 2, 1.4]), 0)
    for room, left in ((ROOM, 1), (Room(WALLS, [("box", screen)]), 1), (Room(WALLS, []), 0)):
        scene.forget_moved(shot(room=room).frame)
        assert len(scene.objects) == left


def test_a_box_seen_once_and_then_missed_in_plain_view_is_dropped():
    scene, seen, away = Scene(), shot(), shot(target=(3, 1, 1))
    scene.add(seen.frame, seen.detections)
    left = []
    for frame in [away.frame] * 4 + [seen.frame] * 3:
        scene.add(frame, Detections.empty())
        left.append(len(scene.objects))
    assert left == [1] * 6 + [0]


def test_a_second_turn_on_the_spot_needs_no_detection():
    turn = [
        shot((0, 1, 1.5), (np.cos(a), 1 + np.sin(a), 1.2)).frame for a in np.linspace(0, 2 * np.pi, 13)[:-1]
    ]
    scene = Scene()
    assert all(scene.regions_to_detect(frame) is not None for frame in turn[:-1])
    scene.regions_to_detect(turn[-1])
    assert all(scene.regions_to_detect(frame) is None for frame in turn)


def test_a_still_camera_is_refreshed_with_a_whole_picture():
    scene, frame = Scene(refresh=3), shot().frame
    regions = [scene.regions_to_detect(frame) for _ in range(7)]
    assert [blocks is not None and blocks.all() for blocks in regions] == [True, False, False] * 2 + [True]


def test_new_ground_and_known_objects_stay_sharp():
    scene, first, second = Scene(), shot(), shot(target=(0.2, -0.6, 0.3))
    scene.regions_to_detect(first.frame)
    scene.add(first.frame, first.detections)
    picture = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    blurred = blur_outside(picture, scene.regions_to_detect(second.frame))
    sharp = (blurred == picture).all(2)
    assert sharp[second.owner == 0].all()
    assert sharp[:, :60].all()  # the camera turned left
    assert len(encode_jpeg(blurred)) < 0.8 * len(encode_jpeg(picture))
