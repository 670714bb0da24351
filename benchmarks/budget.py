"""The default policy: the share that it sends of each real clip, and what it costs in gain on still sets.

Scores and runs are kept in WORK, so each clip is detected once and each set is trained once.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks import real_data
from oric_lightning.runtime.budget import Budget
from oric_lightning.runtime.bundle import Bundle
from oric_lightning.runtime.device import Device

RATIOS = (0.01, 0.05, 0.2)


def oric(*arguments):
    subprocess.run(
        [sys.executable, "-m", "oric_lightning", *map(str, arguments)], check=True, stdout=sys.stderr
    )


def trained(run, data):
    if not (run / "metrics.json").exists():
        oric("train", *data, "logger=none", f"run_dir='{run}'")
    return run


def clip_scores(bundle, clip, work):
    file = work / f"{clip.parent.name}-{clip.stem}.npy"
    if not file.exists():
        np.save(
            file, [result.decision.score for result in Device(bundle, budget=0).run(clip) if result.decision]
        )
    return np.load(file)


def clips(work, threads):
    if not (work / "bundle").exists():
        oric("export", trained(work / "live", real_data.live_photos()), "--out", work / "bundle")
    bundle = Bundle(work / "bundle", threads=threads)
    print("At each request: % sent by default, % sent by a fixed threshold, and the mean rank in the clip")
    print(f"{'clip':24}{'frames':>7}" + "".join(f"{ratio:>21}" for ratio in RATIOS))
    kept = True
    for clip in sorted(file for file in real_data.root().glob("video/*/*") if file.suffix != ".txt"):
        scores, cells = clip_scores(bundle, clip, work), []
        ranks = (scores.argsort().argsort() + 0.5) / len(scores)
        for ratio in RATIOS:
            policies = (
                budget.build(bundle.scores, bundle.rewards)
                for budget in (Budget(ratio=ratio), Budget("fixed", ratio))
            )
            sent, fixed = (np.array(list(map(policy.decide, scores))) for policy in policies)
            allowed = ratio * np.arange(1, len(scores) + 1)
            slack, count = np.minimum(2 + allowed / 10, 20), sent.cumsum()
            kept &= bool(((count <= allowed + slack) & (count >= 0.8 * allowed - slack)).all())
            rank = f"{ranks[sent].mean():.2f}" if sent.any() else "-"
            cells.append(f"{100 * sent.mean():9.1f}{100 * fixed.mean():6.1f}{rank:>6}")
        print(f"{clip.parent.name + '/' + clip.stem:24}{len(scores):7}" + "".join(cells))
    print(
        f"After every frame of every clip, the count sent was {'within' if kept else 'OUTSIDE'} its limits."
    )


def stills(work):
    print("The whole system's gain: by the default policy (% sent), and by each fold's top scores")
    for name in real_data.LAYOUTS:
        figures = json.loads((trained(work / name, real_data.saved(name)) / "metrics.json").read_text())
        gain, realised, top = (
            figures["default_policy"]["gain"],
            figures["realised_ratio"],
            figures["gain"]["system"],
        )
        cells = (
            f"{r}: {gain[r]:.1f} ({realised[r]:.1%}), {top[r]:.1f}" for r in ("0.01", "0.05", "0.1", "0.2")
        )
        print(f"{name:8}" + "   ".join(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--only", choices=("clips", "stills"))
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if options.only != "stills":
        clips(options.work, options.threads)
    if options.only != "clips":
        stills(options.work)


if __name__ == "__main__":
    main()
