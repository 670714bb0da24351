"""Projected features against raw pixels on ORL, Yale and COIL-20: ten random 70/30 splits, one thread.

Both go through the same search. The defaults were chosen on other splits (seeds from 100).
"""

import timeit

import numpy as np
from scipy.io import loadmat
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks import real_data
from oric_lightning.retrieval.gallery import COMPONENTS, SIZE, Index
from oric_lightning.retrieval.projection import Encoder, Projection


def search(gallery, queries):
    """The nearest rows, and the seconds for all queries at once and one at a time."""
    index, queries = Index(gallery), queries.astype(np.float32)
    together = min(timeit.repeat(lambda: index.nearest(queries, 1), number=1, repeat=9))
    singly = min(
        timeit.repeat(lambda: [index.nearest(row, 1) for row in queries[:, None]], number=1, repeat=3)
    )
    return index.nearest(queries, 1)[:, 0], together, singly


def compare(file):
    data = loadmat(file)
    pixels = np.rint(data["X"] * (255 if data["X"].max() <= 1 else 1)).astype(np.uint8)
    labels = data["Y"].ravel()
    results = []
    for seed in range(10):
        gallery, queries, known, wanted = train_test_split(
            pixels, labels, test_size=0.3, stratify=labels, random_state=seed
        )
        encoder = Encoder(Projection.fit(gallery, COMPONENTS), SIZE, colour=False)
        for ours, theirs in ((gallery, queries), (encoder.features(gallery), encoder.features(queries))):
            nearest, *seconds = search(ours, theirs)
            results.append([np.mean(known[nearest] == wanted), theirs[0].nbytes, *seconds])
    raw, projected = np.reshape(results, (-1, 2, 4)).mean(0)
    saved = 1 - projected / raw
    print(
        f"{file.stem}: accuracy {raw[0]:.1%} raw, {projected[0]:.1%} projected; "
        f"{raw[1]:.0f} -> {projected[1]:.0f} bytes ({raw[1] / projected[1]:.1f}x); "
        f"matching time falls {saved[2]:.1%} for the whole test set, {saved[3]:.1%} one query at a time"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        for name in ("ORL", "Yale", "COIL20"):
            compare(real_data.root() / "retrieval" / f"{name}.mat")
