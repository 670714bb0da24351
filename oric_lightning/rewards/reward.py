"""Exact ORIC (Eq. 5) and ORI, without evaluating the context again for each image.

An image changes only the APs of the classes that it touches, and an AP depends only on the ranks of
its true positives. So each image's few boxes are merged into the context's true positives.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from oric_lightning.kernels import kernel
from oric_lightning.metrics.precision import average_precision
from oric_lightning.metrics.ranking import Ranking, group_by
from oric_lightning.runtime.errors import InputError

_THREADS = 4


@dataclass(frozen=True)
class Reward:
    """ORIC, averaged over `contexts` random contexts of `context` images. A context of 0 gives ORI."""

    context: int = 1000
    contexts: int = 1

    def __post_init__(self) -> None:
        if self.context < 0 or self.contexts < 1:
            raise InputError(
                "Expected reward.context of at least 0 and reward.contexts of at least 1, "
                f"got {self.context} and {self.contexts}."
            )

    def __call__(self, ranking: Ranking, seed: int) -> np.ndarray:
        """Every image's reward, with contexts drawn from the ranking's other images."""
        by_id = np.argsort(ranking.objects.id_rank)
        if self.context == 0:
            return oric(ranking, by_id[:0])
        if self.context + 1 >= len(ranking):
            return oric(ranking, by_id[:-1], spare=by_id[-1])
        rng = np.random.default_rng(seed)
        samples = [rng.choice(by_id, self.context + 1, replace=False) for _ in range(self.contexts)]
        with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as threads:  # the kernel frees the GIL
            return np.mean(list(threads.map(lambda one: oric(ranking, one[:-1], one[-1]), samples)), axis=0)


def oric(ranking: Ranking, context: np.ndarray, spare: int | None = None) -> np.ndarray:
    """Every image's ORIC against the weak boxes of the images at `context`.

    An image is never part of its own context: the `spare` image takes its place, if there is one.
    """
    members = np.zeros(len(ranking), bool)
    members[context] = True
    with_spare = members.copy()
    if spare is not None:
        with_spare[spare] = True
    outsiders = _map_change(ranking, members, ~members) * (len(context) + 1)
    return outsiders + _map_change(ranking, with_spare, members) * with_spare.sum()


def moric(rewards: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """Eq. 6: the share of `among` (by default the rewards themselves) that is at most each reward."""
    among = rewards if among is None else among
    return np.searchsorted(np.sort(among), rewards, side="right") / len(among)


def _map_change(ranking: Ranking, base: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted image, what offloading it adds to the mAP over itself and the base images."""
    objects = ranking.objects
    base_objects = np.bincount(objects.class_id[base[objects.image_index]], minlength=len(objects.classes))
    images = np.flatnonzero(wanted)
    coco = ranking.metric.is_coco
    context = objects.offsets, objects.class_id, base_objects, base, images, coco
    changes = [
        _level_change(level.class_offsets, level.image, level.offloaded, level.hit, *context)
        for level in ranking.levels
    ]
    return np.mean(changes, axis=0)


@kernel()
def _level_change(
    class_offsets: np.ndarray,
    image: np.ndarray,
    offloaded: np.ndarray,
    hit: np.ndarray,
    object_offsets: np.ndarray,
    object_class: np.ndarray,
    base_objects: np.ndarray,
    base: np.ndarray,
    images: np.ndarray,
    coco: bool,
) -> np.ndarray:
    classes = len(base_objects)
    # ahead[row]: the base's weak boxes that outrank a row in its class. hits: the base's true positives.
    ahead = np.empty(len(image), np.int32)
    row_class = np.empty(len(image), np.int32)
    hits = np.empty(len(object_class), np.int64)
    hit_offsets = np.zeros(classes + 1, np.int64)
    base_listed = np.zeros(classes, np.int32)
    count = 0
    for class_id in range(classes):
        for row in range(class_offsets[class_id], class_offsets[class_id + 1]):
            ahead[row], row_class[row] = base_listed[class_id], class_id
            in_base = base[image[row]] & ~offloaded[row]
            base_listed[class_id] += in_base
            if in_base & hit[row]:
                hits[count] = row
                count += 1
        hit_offsets[class_id + 1] = count
    hit_ranks = ahead[hits[:count]] + np.int32(1)

    rows, row_offsets = group_by(image, len(base))
    result = np.zeros(len(base))
    ranks = np.empty(len(object_class), np.int32)
    objects = base_objects.copy()
    base_classes = np.count_nonzero(base_objects)
    for index in images:
        # A member's objects and weak boxes are in the base already.
        member = base[index]
        own_classes = object_class[object_offsets[index] : object_offsets[index + 1]]
        present = base_classes
        if not member:
            for class_id in own_classes:
                present += objects[class_id] == 0
                objects[class_id] += 1

        start = row_offsets[index]
        while start < row_offsets[index + 1]:
            class_id = row_class[rows[start]]
            stop = start
            while stop < row_offsets[index + 1] and row_class[rows[stop]] == class_id:
                stop += 1
            if objects[class_id] > 0:
                own = rows[start:stop]
                span = slice(hit_offsets[class_id], hit_offsets[class_id + 1])
                change = 0.0
                for sent in (False, True):
                    found, added = _merge(
                        hits[span], hit_ranks[span], own, ahead, offloaded, hit, sent, member, ranks
                    )
                    listed = base_listed[class_id] + added
                    ap = average_precision(ranks, found, listed, objects[class_id], coco)
                    change += ap if sent else -ap
                result[index] += change / present
            start = stop
        for class_id in own_classes:
            objects[class_id] = base_objects[class_id]
    return result


@kernel(inline="always")
def _merge(
    hits: np.ndarray,
    hit_ranks: np.ndarray,
    own: np.ndarray,
    ahead: np.ndarray,
    offloaded: np.ndarray,
    hit: np.ndarray,
    sent: bool,
    member: bool,
    ranks: np.ndarray,
) -> tuple[int, int]:
    """Fill `ranks` for one class's list with the image's `own` rows in it, kept or sent.

    Returns the number of true positives, and by how many boxes the list grew.
    """
    found, added, cursor = 0, 0, 0
    for row in own:
        while cursor < len(hits) and hits[cursor] < row:
            ranks[found] = hit_ranks[cursor] + added
            found += 1
            cursor += 1
        if offloaded[row] == sent:
            added += 1
            if hit[row]:
                ranks[found] = ahead[row] + added
                found += 1
        if member and not offloaded[row]:
            added -= 1
            cursor += hit[row]
    for rest in range(cursor, len(hits)):
        ranks[found] = hit_ranks[rest] + added
        found += 1
    return found, added
