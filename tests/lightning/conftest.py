import pytest

import oric_lightning as oric
from datamodules.demo import demo_detector
from datamodules.sources import Demo
from tests.builders import learnable_pair
from tests.sweeps.commands import saved_overrides


@pytest.fixture(scope="session")
def saved(tmp_path_factory, cache_dir):
    """Overrides for a quick run on a small set of saved boxes."""
    return saved_overrides(learnable_pair(images=120), tmp_path_factory.mktemp("saved"), cache_dir)


@pytest.fixture(scope="session")
def saved_data(saved, cache_dir):
    """Makes DataModules over those same files."""
    paths = dict(word.split("=", 1) for word in saved)
    sources = (
        oric.Files(paths["data.labels"]),
        oric.Saved(paths["weak.path"]),
        oric.Saved(paths["strong.path"]),
    )
    return lambda **options: oric.OffloadDataModule(
        *sources, **{"folds": 3, "cache_dir": cache_dir} | options
    )


@pytest.fixture(scope="session")
def live_data(cache_dir):
    """Makes DataModules over a few of the demo's scenes."""
    sources = Demo(60), demo_detector("weak"), demo_detector("strong")
    return lambda **options: oric.OffloadDataModule(*sources, folds=2, cache_dir=cache_dir, **options)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
