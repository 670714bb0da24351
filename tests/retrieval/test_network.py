import numpy as np
import pytest
import torch

from oric_lightning.estimators.network import Spec
from oric_lightning.retrieval.network import ProjectedMap
from oric_lightning.runtime.errors import InputError

SPEC = Spec(classes=2, maps={"backbone": (6, 3, 4)})


def adapted(maps, components):
    network = ProjectedMap(SPEC, components).eval()
    network.adapt(({"backbone": batch} for batch in maps.split(16)), torch.ones(2))
    return network


def test_the_training_maps_come_out_centred_and_uncorrelated():
    maps = 5 + torch.randn(100, 6, 3, 4, generator=torch.Generator().manual_seed(0))
    features = adapted(maps, 4).project({"backbone": maps}).numpy()
    np.testing.assert_allclose(features.mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(np.corrcoef(features.T), np.eye(4), atol=1e-3)
    assert (np.diff(features.var(0)) < 0).all()


def test_the_projection_travels_in_the_state_even_from_a_tiny_fold():
    maps = torch.randn(5, 6, 3, 4, generator=torch.Generator().manual_seed(0))
    network, restored = adapted(maps, 64), ProjectedMap(SPEC).eval()
    restored.load_state_dict(network.state_dict())
    scores = restored({"backbone": maps})
    assert len(scores.unique()) == 5
    torch.testing.assert_close(scores, network({"backbone": maps}))


def test_it_asks_for_a_map():
    with pytest.raises(InputError, match="input=backbone"):
        ProjectedMap(Spec(classes=2))
