from dataclasses import replace

import numpy as np

from oric_lightning.boxes.frames import NO_CLIP, Clip, Frames
from tests.builders import grouped, learnable_pair


def test_runs_break_at_gaps_and_clips_in_any_order():
    clip, position = np.array([0, 0, 0, 0, 1, 1, NO_CLIP, NO_CLIP]), np.array([0, 1, 5, 6, 7, 8, 0, 1])
    frames = Frames.of("abcdefgh").in_clips([Clip("x", 10), Clip("y")], clip, position)
    shuffled = frames.take(np.random.default_rng(0).permutation(8))
    assert sorted("".join(shuffled.take(run).ids) for run in shuffled.runs) == ["ab", "cd", "ef", "g", "h"]
    assert frames.time[:4].tolist() == [0, 0.1, 0.5, 0.6] and np.isnan(frames.time[4:]).all()


def test_a_pairs_digest_follows_its_content_and_not_its_paths():
    pair = learnable_pair(images=20)
    moved = replace(pair, frames=replace(pair.frames, paths=["elsewhere"] * 20), notes=("a note",))
    assert moved.digest() == pair.digest() == learnable_pair(images=20).digest()
    changed = [
        pair.take(np.arange(19)),
        grouped(pair, np.arange(20) // 2),
        replace(pair, teacher=True),
        replace(pair, strong=replace(pair.strong, xyxy=pair.strong.xyxy + 1e-9)),
    ]
    assert len({each.digest() for each in (pair, *changed)}) == 5
