import pytest

from tests.builders import learnable_pair
from tests.sweeps.commands import saved_overrides


@pytest.fixture(scope="session")
def saved(tmp_path_factory, cache_dir):
    """Overrides for a quick run on a small set of saved boxes."""
    return saved_overrides(learnable_pair(images=100), tmp_path_factory.mktemp("saved"), cache_dir)


@pytest.fixture(scope="session")
def live(cache_dir):
    """And on a few of the demo's scenes, with its detectors."""
    return ["data.count=40", f"cache_dir={cache_dir}", "protocol.folds=2", "protocol.workers=1"]
