import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from oric_lightning.depth.geometry import Box3D, Camera, DepthFrame
from oric_lightning.depth.room import Room, find_up, levelling
from tests.depth.rendered import HEIGHT, INTRINSICS, WIDTH, look, record

CAMERA = Camera.from_matrix(INTRINSICS, WIDTH, HEIGHT, look([0, 0, 1], [1, 0, 1]))


def contains(box, points):
    x, y, z = (points - box.centre).T
    along = (x + 1j * y) * np.exp(-1j * box.heading)
    return (abs(np.c_[along.real, along.imag, z]) < box.size / 2).all(1)


@pytest.mark.parametrize("seed", range(10))
def test_iou_agrees_with_counting_random_points(seed):
    rng = np.random.default_rng(seed)
    a, b = (Box3D(rng.uniform(-0.3, 0.3, 3), rng.uniform(0.5, 1.2, 3), rng.uniform(-4, 4)) for _ in "ab")
    points = rng.uniform(-1.2, 1.2, (200_000, 3))
    in_a, in_b = contains(a, points), contains(b, points)
    assert a.iou(b) == pytest.approx((in_a & in_b).sum() / (in_a | in_b).sum(), abs=0.015)
    assert (a.holds(points, 0) == in_a).all()
    assert a.iou(a) == pytest.approx(1, abs=1e-4)
    assert a.iou(Box3D(a.centre + 5, a.size, 0)) == 0


def test_projection_is_the_pinhole_model_and_unprojection_undoes_it():
    rng = np.random.default_rng(0)
    pose = look(rng.normal(size=3), rng.normal(size=3))
    local = rng.uniform([-1, -1, 1], [1, 1, 4], (50, 3))
    points = local @ pose[:3, :3].T + pose[:3, 3]
    camera = Camera.from_matrix(INTRINSICS, WIDTH, HEIGHT, pose)
    xy, depth = camera.project(points)
    np.testing.assert_allclose(xy * [WIDTH, HEIGHT] - 0.5, (local @ INTRINSICS.T)[:, :2] / local[:, 2:])
    np.testing.assert_allclose(camera.unproject(xy, depth), points)


@pytest.mark.parametrize(
    ("centre", "size", "in_view"),
    [
        ((3, 0, 1), (1, 1, 1), True),
        ((-3, 0, 1), (1, 1, 1), False),  # behind
        ((1, 3, 1), (1, 1, 1), False),  # beside
        ((1, 0, 1), (0.2, 9, 9), True),  # fills the view, with every corner outside it
        ((0, 0, 0.5), (8, 1, 0.2), True),  # passes under the camera
    ],
)
def test_view_frustum(centre, size, in_view):
    assert (CAMERA.outline(Box3D(np.array(centre, float), np.array(size, float), 0)) is not None) == in_view


@pytest.mark.parametrize("seed", range(3))
def test_the_floor_and_the_walls_directions_are_found(seed):
    truth, steps = record(seed, "towards", 1)
    room = Room.of(steps[0][1])
    assert room.floor == pytest.approx(0, abs=0.03)
    assert np.cos(4 * (room.heading - truth.walls.heading)) > np.cos(4 * np.deg2rad(5))


@pytest.mark.parametrize("seed", range(3))
def test_up_is_found_in_a_tilted_world(seed):
    tilt = Rotation.random(rng=seed).as_matrix()
    frames = [
        DepthFrame(frame.depth, frame.camera.turned(tilt)) for _, frame in record(seed, "sideways", 2)[1]
    ]
    assert (levelling(find_up(frames)) @ tilt)[2, 2] > np.cos(np.deg2rad(1.5))
