"""The 24-trial MLP grid on voc07 from a cold cache, against one process a trial, as `wandb agent` runs it."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from benchmarks import real_data
from oric_lightning.cli.multirun import sweep_file
from oric_lightning.sweeps.space import read_space

LAUNCHERS = {"basic": [], "joblib": ["hydra/launcher=joblib"]}
LOGGING = """
import sys, time
from oric_lightning.cli import train

def timed(*arguments, log=train._log):
    start = time.perf_counter()
    log(*arguments)
    print(time.perf_counter() - start)

train._log = timed
train.main(sys.argv[1:])
"""


def run(folder, *arguments, program=("-m", "oric_lightning", "train")):
    """Seconds, and what it printed."""
    data = [*real_data.saved("voc07"), f"cache_dir={folder}/cache"]
    command = [sys.executable, *program, *data, *arguments, f"run_dir={tempfile.mkdtemp(dir=folder)}"]
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launchers", nargs="*", choices=LAUNCHERS, default=list(LAUNCHERS))
    parser.add_argument("--alone", type=int, default=3, help="trials to time in processes of their own")
    arguments = parser.parse_args()
    space = read_space(sweep_file("mlp_grid"))
    grid, fixed = space.grid(), [*space.fixed, "logger=offline"]

    with tempfile.TemporaryDirectory() as folder:
        sample = grid[:: len(grid) // arguments.alone][: arguments.alone]
        trials = [[*fixed, *(f"{key}={value}" for key, value in point.items())] for point in sample]
        alone = [run(folder, *trial, program=("-c", LOGGING)) for trial in trials]
    baseline = len(grid) * sum(seconds for seconds, _ in alone) / len(alone)
    logging = max(float(output.splitlines()[-1]) for _, output in alone)
    print(f"one process a trial: {baseline:.0f} s, scaled from {len(alone)} of {len(grid)} trials")
    print(f"offline W&B logging, with its import: at most {logging:.2f} s a run")
    for name in arguments.launchers:
        before = sum(os.times()[2:4])
        with tempfile.TemporaryDirectory() as folder:
            seconds, output = run(folder, "sweep=mlp_grid", *LAUNCHERS[name])
        assert output.count("): area") == len(grid), output
        cpu = sum(os.times()[2:4]) - before
        print(f"{name} launcher: {seconds:.0f} s ({cpu:.0f} s of CPU), {baseline / seconds:.1f}x as fast")
    if arguments.launchers:
        print(output[output.index("Gain from") : output.index("To retrain")])


if __name__ == "__main__":
    main()
