import pytest

from tests.detectors.conftest import scenes  # noqa: F401
from tests.server.conftest import server  # noqa: F401


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")
