import numpy as np

from oric_lightning.boxes.frames import NO_CLIP, Clip, Frames


def test_runs_break_at_gaps_and_clips_in_any_order():
    clip, position = np.array([0, 0, 0, 0, 1, 1, NO_CLIP, NO_CLIP]), np.array([0, 1, 5, 6, 7, 8, 0, 1])
    frames = Frames.of("abcdefgh").in_clips([Clip("x", 10), Clip("y")], clip, position)
    shuffled = frames.take(np.random.default_rng(0).permutation(8))
    assert sorted("".join(shuffled.take(run).ids) for run in shuffled.runs) == ["ab", "cd", "ef", "g", "h"]
    assert frames.time[:4].tolist() == [0, 0.1, 0.5, 0.6] and np.isnan(frames.time[4:]).all()
