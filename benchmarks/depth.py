"""3D boxes: accuracy on real rooms, accuracy and speed on rendered ones, and bytes saved. One thread.

`python -m benchmarks.depth [rooms] [rendered] [kitchen]`. The method was chosen on the first, third and so on
of the real rooms by name, and on the rendered rooms with seeds 1000 to 1004.
"""

import sys
import time
from collections import defaultdict
from itertools import chain

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import real_data
from oric_lightning.depth.folder import read_folder, read_scenes
from oric_lightning.depth.geometry import Box3D
from oric_lightning.depth.replay import Replay
from oric_lightning.depth.scene import Scene, blur_outside
from oric_lightning.depth.scoring import score, totals
from oric_lightning.depth.sources import FileSource, LocalSource
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.runtime.images import decode_image, encode_jpeg
from tests.depth.rendered import CLASSES, PATTERNS, record

ROOMS = 20
KINECT_COLOUR_FOCAL = 525


def two_key_points(item):
    """The paper's fit (Sections 4.4 and 4.5), on the same points and support plane as ours.

    A camera that looks down finds its farthest point near the floor, which would leave no height. So near
    and far are taken in the plan view, and the far point at the object's top.
    """
    (view,) = item.views.values()
    rays = view.points - view.setting[:3]
    distance, ahead = np.linalg.norm(rays, axis=1), np.hypot(*rays.T[:2])
    near = np.array([*view.points[ahead.argmin(), :2], item.box.corners()[0, 2]])
    far = np.array([*view.points[ahead.argmax(), :2], view.points[:, 2].max()])
    centre = (near + far) / 2
    patch = view.points[np.argsort(rays @ rays.mean(0) / distance)[-16:]]
    normal = np.linalg.eigh(np.cov(patch[:, :2].T))[1][:, 0]
    height, thickness = abs(far[2] - near[2]), 2 * abs((centre - patch.mean(0))[:2] @ normal)
    width = np.sqrt(max(np.sum((far - near) ** 2) - height**2 - thickness**2, 0))
    return Box3D(centre, np.maximum([thickness, width, height], 0.02), np.arctan2(normal[1], normal[0]))


def rendered():
    ious, first, last = defaultdict(list), [], []
    lifting, decoding, counts, best, shown = [], [], [], [], 0
    for pattern in PATTERNS:
        for seed in range(ROOMS):
            room, steps = record(seed, pattern)
            scene, nameless, history = Scene(classes=CLASSES), Scene(), defaultdict(list)
            for shot, later in steps:
                png = cv2.imencode(".png", (1000 * later.depth).astype(np.uint16))[1]
                started = time.thread_time()
                cv2.imdecode(png, cv2.IMREAD_UNCHANGED)
                decoded = time.thread_time()
                lifted = scene.add(later, shot.detections, shot.frame.camera)
                lifting.append(time.thread_time() - decoded)
                decoding.append(decoded - started)
                counts.append(len(lifted))
                truths = [room.objects[index][1] for index in shot.shown]
                for index, truth, item in zip(shot.shown, truths, lifted, strict=True):
                    history[index].append(item.box.iou(truth) if item else 0)
                    for row in (pattern, "all patterns"):
                        ious[row].append(history[index][-1])
                for truth, item in zip(
                    truths, nameless.add(later, shot.detections, shot.frame.camera), strict=True
                ):
                    ious["all, geometry alone"].append(item.box.iou(truth) if item else 0)
                for row, seen_from in (("one frame", shot.frame.camera), ("one frame, not aligned", None)):
                    alone = Scene(classes=CLASSES).add(later, shot.detections, seen_from)
                    for truth, item in zip(truths, alone, strict=True):
                        ious[row].append(item.box.iou(truth) if item else 0)
                        if seen_from:
                            paper = two_key_points(item).iou(truth) if item else 0
                            ious["one frame, two key points"].append(paper)
            best += [max(item.box.iou(truth) for _, truth in room.objects) for item in scene.objects]
            shown += len(history)
            if pattern == "around":
                first += [values[0] for values in history.values()]
                last += [values[-1] for values in history.values()]
    ious["around: first sight"], ious["around: last sight"] = first, last
    print(f"{'':28}{'boxes':>6}{'IoU>=.25':>10}{'IoU>=.5':>9}{'mean':>7}")
    for row, values in ious.items():
        values = np.array(values)
        print(
            f"{row:28}{len(values):6}"
            f"{np.mean(values >= 0.25):10.1%}{np.mean(values >= 0.5):9.1%}{values.mean():7.2f}"
        )
    print(f"Of {shown} objects shown, the caches end with {len(best)}; {np.sum(np.less(best, 0.1))} strays.")
    print(
        f"CPU time to lift a frame ({np.mean(counts):.1f} boxes; aligned and refined): "
        f"mean {1e3 * np.mean(lifting):.1f} ms, 95th percentile {1e3 * np.percentile(lifting, 95):.1f} ms; "
        f"{np.mean(lifting) / np.mean(decoding):.1f} x decoding its depth PNG"
    )


class Offloaded(LocalSource):
    """What a server with this detector would be sent and would answer."""

    def __init__(self, detector, blur):
        super().__init__(detector)
        self.blur = blur

    def find(self, files, image, regions):
        data = encode_jpeg(blur_outside(image, regions) if self.blur else image)
        return super().find(files, decode_image(data), regions)[0], len(data)


def rooms():
    data = real_data.root()
    folders = list(read_scenes(data / "rgbd/rooms").values())
    given = FileSource([folder.frames[0] for folder in folders])
    detector = LocalSource(YoloDetector(data / "weights/yolo26n.pt"))
    for title, source, classes in (
        ("Given 2D boxes", given, given.classes),
        ("Given 2D boxes, geometry alone", given, ()),
        ("yolo26n.pt", detector, detector.classes),
    ):
        replays = [Replay(folder, source, Scene(classes=classes)) for folder in folders]
        scores = [score(replay, step) for replay in replays for step in replay]
        for half, part in (("held half", scores[1::2]), ("choosing half", scores[::2]), ("all", scores)):
            print(f"\n{title}: {half}\n{totals([*chain(*part)])}")

    bedroom = read_folder(data / "rgbd/bedroom")
    source = FileSource(bedroom.frames)
    replay = Replay(bedroom, source, Scene(classes=source.classes))
    print(f"\nbedroom\n{totals(score(replay, *replay))}\n")


def kitchen():
    data = real_data.root()
    folder, detector = read_folder(data / "rgbd/kitchen"), YoloDetector(data / "weights/yolo26n.pt")
    baseline = None
    for row, refresh, blur in (
        ("every frame", 1, False),
        ("cache", 30, False),
        ("cache and regions", 30, True),
    ):
        scene = Scene(refresh=refresh, classes=detector.classes)
        replay = Replay(folder, Offloaded(detector, blur), scene, colour_focal=KINECT_COLOUR_FOCAL)
        sent = [step.sent for step in replay if step.detected]
        baseline = baseline or sum(sent)
        names = sorted(replay.source.classes[item.class_id] for item in replay.scene.objects)
        print(
            f"kitchen, {row}: {len(sent)} offloads, {sum(sent):,} bytes "
            f"({1 - sum(sent) / baseline:.0%} saved), {names}"
        )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        for part in (rooms, rendered, kitchen):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
