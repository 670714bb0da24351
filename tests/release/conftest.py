import pytest

from tests.docs.reader import folder, in_folder, url  # noqa: F401
from tests.release.archive import unpack
from tests.server.conftest import server  # noqa: F401


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The working folder, with a fresh copy of what the release wrote."""
    monkeypatch.chdir(unpack(tmp_path))
    return tmp_path
