import numpy as np
import pytest

from datamodules.folds import apart_from, assign_folds, hold_out, in_units, resample, units
from oric_lightning.boxes.frames import NO_CLIP, Clip, Frames


def footage(*lengths, photos=0, fps=10.0, step=1):
    clip = np.repeat([*range(len(lengths)), NO_CLIP], [*lengths, photos])
    position = np.concatenate([*(step * np.arange(length) for length in lengths), np.zeros(photos, int)])
    # Unpadded numbers, so that the order of the ids is not that of time.
    frames = Frames.of([f"{index}" for index in range(len(clip))])
    return frames.in_clips([Clip(f"clip{index}", fps) for index in range(len(lengths))], clip, position)


def least_distance(frames, first, second):
    same_clip = frames.clip[first, None] == frames.clip[second]
    return np.abs(frames.position[first, None] - frames.position[second])[same_clip].min()


@pytest.mark.parametrize("seed", range(3))
def test_enough_clips_stay_whole_in_folds_inner_splits_and_resamples(seed):
    frames = footage(50, 80, 30, 60, 45, 70)
    assert in_units(frames, 5) is frames
    folds, (fit, held) = assign_folds(frames, 5, seed), hold_out(frames, 0.1, seed)
    copies = resample(frames, 10, seed).copies
    for clip in range(6):
        own = frames.clip == clip
        assert len(set(folds[own])) == 1 and (copies[:, own] == copies[:, own][:, :1]).all()
    assert not set(frames.clip[fit]) & set(frames.clip[held]) and len(fit) + len(held) == len(frames)
    assert np.array_equal(apart_from(frames, np.flatnonzero(folds == 0)), np.flatnonzero(folds != 0))


@pytest.mark.parametrize("lengths", [(600,), (500, 700, 450)])
def test_too_few_clips_are_cut_into_blocks_with_two_seconds_between_training_and_test(lengths):
    frames = in_units(footage(*lengths), 5)
    folds, unit = assign_folds(frames, 5, seed=0), units(frames)
    assert unit.max() + 1 == 5 * len(lengths)
    for block in range(unit.max() + 1):
        assert (np.diff(frames.position[unit == block]) == 1).all() and len(set(folds[unit == block])) == 1
    for fold in range(5):
        test = np.flatnonzero(folds == fold)
        training = apart_from(frames, test)
        assert least_distance(frames, training, test) == 21
        assert len(training) >= len(frames) - len(test) - 40 * len(lengths)
        fit, held = (training[part] for part in hold_out(frames.take(training), 0.1, seed=0))
        assert not set(unit[fit]) & set(unit[held]) and least_distance(frames, fit, held) > 10


def test_the_shortest_clip_keeps_frames_to_train_on():
    frames = in_units(footage(20, fps=30.0), 5)
    for fold in range(5):
        training = apart_from(frames, np.flatnonzero(assign_folds(frames, 5, seed=0) == fold))
        fit, held = hold_out(frames.take(training), 0.1, seed=0)
        assert len(fit) >= 8 and len(held) >= 2


def test_the_gap_is_in_time_when_frames_are_sampled():
    frames = footage(200, step=10)
    assert apart_from(frames, np.arange(100)).tolist() == list(range(102, 200))


def test_a_few_photos_beside_one_clip_do_not_pass_for_folds():
    assert np.bincount(assign_folds(footage(200, photos=4), 5, seed=0)).min() >= 40


def test_the_order_of_the_frames_changes_no_split():
    frames = footage(90, 60)
    order = np.random.default_rng(0).permutation(len(frames))
    assert np.array_equal(assign_folds(frames.take(order), 5, 0), assign_folds(frames, 5, 0)[order])
    for ours, theirs in zip(hold_out(frames.take(order), 0.2, 0), hold_out(frames, 0.2, 0), strict=True):
        assert np.array_equal(order[ours], theirs)


def test_a_margin_over_few_clips_covers_the_truth_19_times_in_20():
    frames, rng = footage(*[10] * 5), np.random.default_rng(0)
    copies, deviations = resample(frames, 200, seed=0)
    values = rng.normal(size=(2000, 5))[:, frames.clip]  # a clip's frames are all alike
    margins = deviations * (values @ copies.T / len(frames)).std(axis=1)
    assert np.mean(np.abs(values.mean(axis=1)) <= margins) == pytest.approx(0.95, abs=0.02)


def test_one_stretch_of_a_clip_is_resampled_in_blocks():
    copies, deviations = resample(footage(100), 20, seed=0)
    assert np.isfinite(deviations) and set(np.nonzero(np.diff(copies))[1]) == {19, 39, 59, 79}
