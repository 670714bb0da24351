from functools import cached_property

from oric_lightning.experiment.settings import identity, recorded


class Own:
    rate = 0.1

    def __init__(self, width):
        self.width = width

    @cached_property
    def doubled(self):
        return 2 * self.width

    @staticmethod
    def helper():
        return 1


class Touchy(dict):
    def items(self):
        raise RuntimeError


def test_a_users_object_is_known_by_its_attributes_and_its_classs(monkeypatch):
    first = identity(Own(2))
    assert first == identity(Own(2)) != identity(Own(3))
    monkeypatch.setattr(Own, "rate", 0.2)
    assert identity(Own(2)) != first
    assert recorded(Own(2)) == {"class": f"{__name__}.Own", "width": 2}


def test_an_object_that_cannot_be_looked_at_equals_nothing():
    assert identity(Touchy()) != identity(Touchy())
