"""Training without labels, judged by them afterwards; and gain on clips that no model has seen."""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks import real_data
from benchmarks.accuracy import configure
from datamodules.sequences import find_sequences
from datamodules.teacher import draw_labels
from oric_lightning.boxes.frames import Frames
from oric_lightning.boxes.pair import Pair
from oric_lightning.cli.building import build, build_method, build_pair
from oric_lightning.experiment.evaluation import evaluate
from oric_lightning.experiment.notes import holds_for
from oric_lightning.experiment.run import run_experiment
from oric_lightning.experiment.yardstick import Yardstick
from oric_lightning.metrics import Metric
from oric_lightning.metrics.gain import gain, offload_top

UNSEEN = ("ETH-Sunnyday", "0006", "0017")  # the clips that chose nothing
PERCENTS = [0, 10, 20]


def hidden(pair):
    """The teacher trains, and the labels only judge."""
    everywhere = np.ones(len(pair), bool)
    return replace(
        pair, labels=draw_labels(pair.strong), teacher=True, true_labels=pair.labels, labelled=everywhere
    )


def unjudged(pair):
    return replace(pair, true_labels=None, labelled=None)


def as_stills(pair):
    """All the frames under one running number, with nothing said about clips."""
    ids = tuple(f"{number:06}" for number in range(len(pair)))
    labels, weak, strong = (replace(boxes, images=ids) for boxes in (pair.labels, pair.weak, pair.strong))
    return Pair(labels, weak, strong, find_sequences(Frames.of(ids), (weak, strong)))


def train(pair, *overrides):
    config = configure(list(overrides))
    return run_experiment(pair, build_method(config), build(config.protocol), final=False)


def gains(run):
    """Routing alone, the whole system and random routing, as judged; then the first two as agreement."""
    curves = [run.evaluation.curves[name] for name in ("routing", "system", "random")]
    if run.pair.teacher:
        own = evaluate(Yardstick(unjudged(run.pair), run.method.metric), run.rewards, run.result, 0)
        curves += [own.curves["routing"], own.curves["system"]]
    return np.array([curve.gain[PERCENTS] for curve in curves])


def gains_on(run, frames):
    """As `gains`, against the two detectors on these frames alone."""
    ends, ratios, rows = run.evaluation.yardstick.ranking.extremes(frames), np.divide(PERCENTS, 100), []
    for name in ("routing", "system", "random"):
        curve = run.evaluation.curves[name]
        masks = [offload_top(row, run.result.folds, run.pair.labels.id_rank, ratios) for row in curve.scores]
        rows.append(gain(np.mean([curve.ranking.mean_ap(mask, frames) for mask in masks], axis=0), *ends))
    return np.array(rows)


def show(title, rows):
    print(
        f"{title:56}", *(" ".join(f"{value:z5.1f}" for value in row) for row in rows), sep=" | ", flush=True
    )


def stills(options):
    means = []
    for name in options.sets or real_data.LAYOUTS:
        pair = hidden(build_pair(configure(real_data.saved(name)))[0])
        means.append(np.mean([gains(train(pair, f"seed={seed}")) for seed in options.seeds], axis=0))
        show(name, means[-1])
    show("mean", np.mean(means, axis=0))


def video(options):
    def load(name, size):
        return build_pair(configure([*real_data.footage(name, size), *options.overrides]))[0]

    for name in options.sets or real_data.FOOTAGE:
        pair = load(name, real_data.FOOTAGE[name])
        clips = pair.frames.clips
        unseen = np.array([clip.name.startswith(UNSEEN) for clip in clips])[pair.frames.clip]
        for taught, prepare in (("labels", lambda pair: pair), ("teacher", hidden)):
            runs = [train(prepare(pair), f"seed={s}", f"protocol.folds={len(clips)}") for s in options.seeds]
            show(f"{name}, {taught}, each clip left out", np.mean(list(map(gains, runs)), axis=0))
            show("  the clips that chose nothing", np.mean([gains_on(run, unseen) for run in runs], axis=0))
            runs = [train(prepare(as_stills(pair)), f"seed={seed}") for seed in options.seeds]
            found = f"{len(runs[0].pair.frames.clips)} clips, {holds_for(runs[0].pair.frames)}"
            show(f"  as stills ({found})", np.mean(list(map(gains, runs)), axis=0))
    for name, size in (*real_data.FOOTAGE.items(), ("people", 320)):
        pair = load(name, size)
        for yardstick in (Yardstick(pair, Metric()), Yardstick(unjudged(hidden(pair)), Metric())):
            print(f"{name} at {size}: {yardstick.headline}. {yardstick.futility or ''}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("stills", "video"))
    parser.add_argument("overrides", nargs="*", help="for reading the clips, such as cache_dir=FOLDER")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    options = parser.parse_args()
    titles = ("routing", "whole system", "random routing", "routing's estimate", "system's estimate")
    print(f"{f'Gain at {PERCENTS}%':56}", *(f"{title:17}" for title in titles), sep=" | ")
    {"stills": stills, "video": video}[options.part](options)


if __name__ == "__main__":
    main()
