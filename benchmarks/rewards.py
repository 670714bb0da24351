"""Rewards and gain curves on voc07 against the plain definition, and files to mAP on coco against peers."""

import contextlib
import io
import timeit

import faster_coco_eval
import hotcoco
import numpy as np

from benchmarks import real_data
from oric_lightning.boxes.pair import Pair
from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.metrics import Metric, Ranking, mean_average_precision
from oric_lightning.metrics.gain import RATIOS, offload_top
from oric_lightning.rewards import Reward
from tests.oracles import as_coco, plain_oric

SAMPLE = 3


def seconds(function, repeat=5):
    with contextlib.redirect_stdout(io.StringIO()):
        return min(timeit.repeat(function, number=1, repeat=repeat))


def peer_map(evaluator, truth, found):
    """IoU 0.5 and one area range, as ours."""
    evaluation = evaluator(truth, found, "bbox")
    params = evaluation.params
    params.iouThrs, params.areaRng, params.areaRngLbl, params.maxDets = [0.5], [[0, 1e10]], ["all"], [100]
    evaluation.params = params
    evaluation.evaluate()
    evaluation.accumulate()
    precision = np.asarray(evaluation.eval["precision"])
    return precision[precision > -1].mean()


def rewards_and_curve():
    labels, *outputs = real_data.paths("voc07")
    dataset = read_labels(labels)
    pair = Pair(dataset.labels, *(read_outputs(path, dataset).boxes for path in outputs))
    ranking = Ranking(pair.labels, pair.weak, pair.strong)
    matching = seconds(lambda: Ranking(pair.labels, pair.weak, pair.strong))
    ours = seconds(lambda: Reward(1000, 1)(ranking, seed=0))
    context = np.arange(SAMPLE, SAMPLE + 1000)
    plain = seconds(lambda: [plain_oric(pair, image, context, Metric()) for image in range(SAMPLE)], 1)
    plain *= len(pair) / SAMPLE
    print(f"Rewards, a context of 1,000: {ours:.3f} s, after {matching:.3f} s of matching and sorting")
    print(f"  two pycocotools passes an image, from {SAMPLE} images: {plain:.0f} s, {plain / ours:,.0f}x")

    scores, folds = np.random.default_rng(0).random(len(pair)), np.arange(len(pair)) % 5
    curve = matching + seconds(
        lambda: ranking.mean_ap(offload_top(scores, folds, pair.labels.id_rank, RATIOS))
    )
    truth, found = (faster_coco_eval.COCO(as_coco(table)) for table in (pair.labels, pair.weak))
    peer = seconds(lambda: peer_map(faster_coco_eval.COCOeval_faster, truth, found), 2)
    print(f"A 101-point curve, with matching: {curve:.3f} s")
    print(f"  one faster-coco-eval evaluation: {peer:.3f} s, {peer / curve:.1f}x")


def files_to_map():
    labels, weak, _ = map(str, real_data.paths("coco"))

    def ours():
        dataset = read_labels(labels)
        return mean_average_precision(read_outputs(weak, dataset).boxes, dataset.labels)

    own = seconds(ours)
    print(f"Files to mAP on coco: {own:.3f} s (mAP {ours():.5f})")
    for library, evaluator in ((faster_coco_eval, "COCOeval_faster"), (hotcoco, "COCOeval")):

        def peer(library=library, evaluator=evaluator):
            truth = library.COCO(labels)
            return peer_map(getattr(library, evaluator), truth, truth.loadRes(weak))

        theirs = seconds(peer)
        print(f"  {library.__name__}: {theirs:.3f} s, {theirs / own:.2f}x (mAP {peer():.5f})")


if __name__ == "__main__":
    rewards_and_curve()
    files_to_map()
