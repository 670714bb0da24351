"""Gain on the real pairs, as means over seeds: the default, the paper's recipe, and any other overrides."""

import argparse
import sys

import numpy as np
from hydra import compose, initialize_config_module

from benchmarks import real_data
from oric_lightning.cli.building import build, build_method, build_pair
from oric_lightning.experiment.report.plots import BLUE, GREEN, GREY, ORANGE, Line, save_gain_plot
from oric_lightning.experiment.run import run_experiment

PAPER = "experiment=paper"
COLUMNS = [("routing", 10), ("routing", 20), ("system", 0), ("system", 10), ("system", 20)]
COLUMNS += [("system_random", 10), ("system_random", 20), ("random", 20), ("oracle", 20)]


def configure(overrides):
    with initialize_config_module("conf", version_base="1.3"):
        return compose("train", overrides)


def gains(pair, overrides, seed, images):
    config = configure([*overrides, f"seed={seed}"])
    if images:
        pair = pair.take(np.sort(np.random.default_rng(seed).permutation(len(pair))[:images]))
    run = run_experiment(pair, build_method(config), build(config.protocol), final=False)
    for note in run.notes:
        print(note, file=sys.stderr)
    return {name: curve.gain for name, curve in run.evaluation.curves.items()}


def mean(results):
    return {name: np.mean([result[name] for result in results], axis=0) for name in results[0]}


def show(title, curves):
    print(f"{title:48}" + "".join(f"{curves[name][percent]:11.1f}" for name, percent in COLUMNS), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=["estimator=boxset", PAPER], help="quoted overrides")
    parser.add_argument("--sets", nargs="+", default=list(real_data.LAYOUTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    parser.add_argument("--images", type=int, help="use a random sample of this many images")
    parser.add_argument(
        "--plot", help="save the first method's mean curves, beside the paper's, to this file"
    )
    options = parser.parse_args()

    pairs = {name: build_pair(configure(real_data.saved(name)))[0] for name in options.sets}
    print(" " * 48 + "".join(f"{name.replace('system_', 's.')[:8]:>8}@{at:<2}" for name, at in COLUMNS))
    results = {}
    for method in options.methods:
        for name, pair in pairs.items():
            runs = [gains(pair, method.split(), seed, options.images) for seed in options.seeds]
            results[method, name] = mean(runs)
            show(f"{method[-39:]}, {name}", results[method, name])
        show(f"{method[-39:]}, mean", mean([results[method, name] for name in pairs]))
    if PAPER in options.methods[1:]:
        for name in pairs:
            ours, paper = results[options.methods[0], name], results[PAPER, name]["routing"]
            routing, system = ((ours[curve] - paper)[5:51].min() for curve in ("routing", "system"))
            print(f"{name}: least lead over the paper at 5-50%: routing {routing:.1f}, system {system:.1f}")
    if options.plot:
        ours, paper = (
            mean([results[method, name] for name in pairs]) for method in (options.methods[0], PAPER)
        )
        lines = [
            Line("Whole system", ours["system"], colour=GREEN),
            Line("Whole system, random routing", ours["system_random"], colour=GREEN, style=":"),
            Line("Routing alone", ours["routing"], colour=BLUE),
            Line("The paper's recipe", paper["routing"], colour=ORANGE),
            Line("Random routing", ours["random"], colour=GREY, style=":"),
        ]
        save_gain_plot(options.plot, lines, f"Mean of {', '.join(pairs)}")


if __name__ == "__main__":
    main()
