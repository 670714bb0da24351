"""Wall time and peak memory of every command, as a whole process, and of the Python entry points.

`targets` runs the paths on real data that have a time target. `small` and `large` run everything on
generated scenes from a seed that nothing was tuned on. "Cold" starts from an empty cache_dir, with the Numba
kernels compiled. Ratios are to starting Python with the libraries that a Lightning script would import.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import real_data
from benchmarks.serving import serving

SCENES = {"small": 300, "large": 3000}
UNSEEN_SEED = 41
CNN = ["estimator=cnn", "input=backbone"]


def measure(command, fails=False):
    """Seconds, and the peak resident megabytes of the largest process."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, command)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if bool(status) != fails:
            log.seek(0)
            sys.exit(f"{command}:\n{log.read().decode()[-2000:]}")
    return seconds, usage.ru_maxrss / 1024


class Table:
    def __init__(self):
        self.baseline, memory = min(measure(["-c", "import pytorch_lightning, wandb"]) for _ in range(2))
        self.row("Baseline: importing Lightning and W&B", self.baseline, memory)

    def row(self, title, seconds, memory=None):
        megabytes = f"{memory:8,.0f} MB" if memory else ""
        print(f"{title:48}{seconds:8.2f} s{seconds / self.baseline:7.2f}x{megabytes}", flush=True)

    def oric(self, title, *arguments, fails=False):
        self.row(title, *measure(["-m", "oric_lightning", *arguments], fails))

    @contextmanager
    def timing(self, title):
        start = time.perf_counter()
        yield
        self.row(title, time.perf_counter() - start)


def targets(table, folder):
    out = [f"run_dir={folder / 'run'}"]
    voc = [*real_data.saved("voc07"), *out, f"cache_dir={folder / 'unused'}"]
    photos = [*real_data.live_photos(), *CNN, *out, f"cache_dir={folder / 'photos'}"]
    table.oric("--help", "--help")
    table.oric("A misspelt key", "train", "estimater=mlp", *out, fails=True)
    table.oric("A wrong pairing", "train", "estimator=cnn", *out, fails=True)
    table.oric("reward, voc07", "reward", *voc)
    table.oric("train estimator=mlp, voc07", "train", *voc, "estimator=mlp")
    table.oric("train, voc07", "train", *voc)
    table.oric("train estimator=cnn, photos, cold", "train", *photos)
    table.oric("train estimator=cnn, photos, warm", "train", *photos)
    table.oric("train, demo, cold", "train", *out, f"cache_dir={folder / 'demo'}")
    table.oric("train estimator=cnn, demo, cold", "train", *CNN, *out, f"cache_dir={folder / 'demo-cnn'}")


def commands(table, folder, scenes):
    from datamodules.demo import weights_file, write_demo

    cache, run, bundle, split = (folder / name for name in ("cache", "run", "bundle", "split"))
    data = [f"data.count={scenes}", f"data.seed={UNSEEN_SEED}", f"cache_dir={cache}"]

    def hydra(title, *arguments, out=None):
        table.oric(title, *arguments, *data, f"run_dir={out or tempfile.mkdtemp(dir=folder)}")

    hydra("check, cold", "check")
    hydra("check, warm", "check")
    hydra("reward, warm", "reward")
    shutil.rmtree(cache)
    hydra("train, cold", "train")
    hydra("train, warm", "train", out=run)
    hydra("sweep, 4 trials", "sweep", "mlp_bayes", "sweep.trials=4")
    hydra("study paper", "study", "paper")
    hydra("study exits", "study", "exits")
    table.oric("study policies", "study", "policies", run)
    hydra(
        "tiling",
        "tiling",
        "strong=tiled",
        f"strong.detector.weights={weights_file('weak')}",
        "strong.detector.imgsz=128",
    )
    hydra("partition", "partition", out=split)
    table.oric("export, partitioned", "export", split, "--out", split / "bundle")
    table.oric("export", "export", run, "--out", bundle)

    images = write_demo(cache, scenes, UNSEEN_SEED) / "images"
    table.oric("run, nothing offloaded", "run", bundle, images, "--ratio", 0)
    for source, server, options in (
        (bundle, ["serve", "port=0", f"bundle={bundle}"], []),
        (
            split / "bundle",
            ["tail", split / "bundle", weights_file("strong"), "--port=0"],
            ["--send-tensors"],
        ),
    ):
        start = time.perf_counter()
        with serving(*server) as url:
            table.row(f"{server[0]}, until it listens", time.perf_counter() - start)
            table.oric(
                "run, a fifth offloaded to it",
                "run",
                source,
                images,
                "--server",
                url,
                "--ratio",
                0.2,
                *options,
            )
    retrieval(table, folder, sorted(images.iterdir()))
    entry_points(table, cache, run, bundle, images, scenes)


def retrieval(table, folder, images):
    gallery = folder / "gallery"
    for index, image in enumerate(images):
        (gallery / str(index % 10)).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, gallery / str(index % 10))
    table.oric("retrieve build", "retrieve", "build", gallery, "--out", folder / "gallery.npz")
    with serving("retrieve", "serve", folder / "gallery.npz", "--port=0") as url:
        table.oric("retrieve query, a tenth", "retrieve", "query", *images[::10], "--server", url)


def entry_points(table, cache, run, bundle, images, scenes):
    from datamodules.demo import demo_detector
    from datamodules.sources import Demo, load_pair
    from oric_lightning.experiment.checkpoint import load_checkpoint
    from oric_lightning.metrics import Ranking
    from oric_lightning.rewards import Reward
    from oric_lightning.runtime.device import Device

    for state in ("first call", "again"):
        with table.timing(f"Python: load_pair, {state}"):
            pair, _ = load_pair(Demo(scenes, UNSEEN_SEED), *map(demo_detector, ("weak", "strong")), cache)
        with table.timing(f"Python: Ranking and Reward, {state}"):
            Reward()(Ranking(pair.labels, pair.weak, pair.strong), seed=0)
        with table.timing(f"Python: load_checkpoint and score, {state}"):
            load_checkpoint(run / "model.ckpt").score(pair.weak)
        with table.timing(f"Python: Device.run, {state}"):
            sum(1 for _ in Device(bundle, budget=0).run(images))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["targets", *SCENES], help="targets, small, large")
    parts, table = parser.parse_args().parts, Table()
    for part in parts:
        print(f"\n{part}")
        with tempfile.TemporaryDirectory() as name:
            if part == "targets":
                targets(table, Path(name))
                kitchen = [
                    real_data.root() / "rgbd/kitchen",
                    "--weights",
                    real_data.root() / "weights/yolo26n.pt",
                ]
                table.oric("lift, 17 frames with a detector", "lift", *kitchen, "--out", f"{name}/lifted")
            else:
                commands(table, Path(name), SCENES[part])


if __name__ == "__main__":
    main()
