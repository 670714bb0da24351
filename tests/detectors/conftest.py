import pytest

from datamodules.demo.scenes import draw_scene


@pytest.fixture(scope="session")
def scenes():
    return [draw_scene(5, index).image for index in range(6)]
