"""Seeded random pairs."""

from dataclasses import replace

import numpy as np

from datamodules.teacher import draw_labels
from oric_lightning.boxes.frames import Clip
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.table import Boxes


def _names(images, classes):
    return [f"{index:05}" for index in range(images)], [f"class{index}" for index in range(classes)]


def grouped(pair, groups):
    return replace(pair, frames=replace(pair.frames, groups=groups))


def awkward_pair(seed, images=14, classes=5):
    """Tied confidences and IoUs, crowds, difficult objects, empty images and absent classes."""
    rng = np.random.default_rng(seed)
    names = _names(images, classes)
    owner = np.repeat(np.arange(images), rng.integers(0, 5, images))
    corner = rng.integers(0, 8, (len(owner), 2))
    xyxy = np.hstack((corner, corner + rng.integers(2, 8, corner.shape)))
    class_id = rng.integers(0, classes - 1, len(owner))
    kind = rng.choice(3, len(owner), p=(0.8, 0.1, 0.1))

    def detector(noise):
        source = rng.integers(0, len(owner), 2 * len(owner))
        shift = rng.integers(-2, 3, (len(source), 4)) * (rng.random((len(source), 4)) < noise)
        guess = np.where(
            rng.random(len(source)) < noise / 2, rng.integers(1, classes, len(source)), class_id[source]
        )
        score = rng.integers(1, 10, len(source)) / 10
        return Boxes.from_rows(*names, owner[source], (xyxy[source] + shift) / 16, guess, score)

    return Pair(Boxes.from_rows(*names, owner, xyxy / 16, class_id, kind=kind), detector(0.6), detector(0.2))


def learnable_pair(seed=0, images=300, classes=4, overlooked_from=1.0):
    """The weak detector is unsure and sloppy on small objects, so its boxes show where offloading pays."""
    rng = np.random.default_rng(seed)
    names = _names(images, classes)
    owner = np.repeat(np.arange(images), rng.integers(0, 6, images))
    size = rng.uniform(0.05, 0.4, (len(owner), 1))
    corner = rng.uniform(0, 0.6, (len(owner), 2))
    xyxy = np.hstack((corner, corner + size))
    class_id = rng.integers(0, classes, len(owner))

    def detector(error, scale):
        source = np.repeat(np.arange(len(owner)), 2)
        shift = rng.normal(0, error, (len(source), 4))
        quality = np.exp(-3 * np.abs(shift).mean(axis=1) / size[source, 0])
        score = scale * quality * rng.uniform(0.6, 1, len(source)) * np.tile([1, 0.5], len(owner))
        return Boxes.from_rows(*names, owner[source], xyxy[source] + shift, class_id[source], score)

    weak, strong = detector(0.035, 0.7), detector(0.008, 1.0)
    # A strong detector that overlooks the widest objects gives merging something to add.
    strong = strong.where(strong.xyxy[:, 2] - strong.xyxy[:, 0] < overlooked_from)
    return Pair(Boxes.from_rows(*names, owner, xyxy, class_id), weak, strong)


def in_clips(pair, lengths, fps=10.0):
    """The pair's images, in order, as clips of these lengths."""
    clips = [Clip(f"clip{index}", fps) for index in range(len(lengths))]
    clip, position = (
        np.repeat(np.arange(len(lengths)), lengths),
        np.concatenate(list(map(np.arange, lengths))),
    )
    return replace(pair, frames=pair.frames.in_clips(clips, clip, position))


def taught(pair):
    return replace(pair, labels=draw_labels(pair.strong), teacher=True)
