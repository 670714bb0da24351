import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from oric_lightning.retrieval.gallery import Index
from oric_lightning.retrieval.projection import Projection, crop
from oric_lightning.runtime.errors import InputError


@pytest.mark.parametrize("seed", range(3))
def test_the_projection_follows_the_papers_definition(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(80, 12)) @ rng.normal(size=(12, 12)) + 100
    rows /= rows.std(0) * rng.uniform(0.7, 1.3, 12)
    standard = (rows - rows.mean(0)) / rows.std(0)
    expected = standard @ np.linalg.eigh(np.cov(standard.T))[1][:, -4:]
    np.testing.assert_allclose(pdist(Projection.fit(rows, 4)(rows)), pdist(expected), atol=1e-3)


def test_a_nearly_constant_input_cannot_swamp_a_query():
    rows = np.random.default_rng(0).normal(size=(200, 5))
    rows[:, 0], rows[:, 1] = 1e-4 * rows[:, 0], 7
    assert abs(Projection.fit(rows, 5)(np.array([[1.0, 8, 0, 0, 0]]))).max() < 10


def test_few_rows_give_fewer_components_and_equal_rows_an_error():
    assert Projection.fit(np.eye(3, 50), 48).matrix.shape == (50, 2)
    with pytest.raises(InputError, match="two images that differ"):
        Projection.fit(np.ones((4, 9)), 2)


@pytest.mark.parametrize("k", [1, 5, 60])
def test_the_search_is_exact(k):
    gallery, queries = np.split(np.random.default_rng(k).normal(size=(80, 8)).astype(np.float32), [60])
    np.testing.assert_array_equal(
        Index(gallery).nearest(queries, k), cdist(queries, gallery).argsort(1)[:, :k]
    )


@pytest.mark.parametrize(
    ("xyxy", "shape"), [((0.25, 0, 0.75, 0.5), (5, 10)), ((1, 1, 1, 1), (1, 1)), ((-1, -1, 2, 2), (10, 20))]
)
def test_a_crop_is_never_empty(xyxy, shape):
    assert crop(np.zeros((10, 20)), np.array(xyxy)).shape == shape
