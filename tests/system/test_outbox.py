import pytest

from mailcrew.records.errors import Refused, Unavailable
from mailcrew.system.outbox import Outbox


class Owner:
    def __init__(self, longest_pause_s, **errors):
        self.outbox, self.errors = Outbox(longest_pause_s), errors
        self.items, self.tried, self.removed = ["a", "b", "c"], [], []

    def send(self, item):
        self.tried.append(item)
        if item in self.errors:
            raise self.errors[item]

    def remove(self, item, refusal):
        self.items.remove(item)
        self.removed.append((item, refusal and str(refusal)))

    def flush(self):
        return self.outbox.flush(self.items, self.send, self.remove)


def test_a_refused_item_is_reported_and_holds_up_no_other():
    owner = Owner(60, b=Refused("too large"))
    assert owner.flush()
    assert owner.removed == [("a", None), ("b", "too large"), ("c", None)]


@pytest.mark.parametrize("error", [Unavailable("outage", "down"), OSError("disk full")])
def test_an_outage_keeps_the_item_and_those_behind_it_in_order(error):
    owner = Owner(0, b=error)
    assert not owner.flush()
    assert not owner.flush()
    assert (owner.items, owner.outbox.outage.error, owner.outbox.outage.failures) == (["b", "c"], error, 2)
    owner.errors.clear()
    assert owner.flush()
    assert (owner.tried, owner.items, owner.outbox.outage) == (["a", "b", "b", "b", "c"], [], None)


def test_nothing_is_tried_while_it_backs_off():
    owner = Owner(3600)
    for _ in range(20):
        owner.outbox.postpone(OSError("down"))
    assert not owner.flush()
    assert owner.tried == []


def test_an_unexpected_error_is_raised_and_removes_nothing():
    owner = Owner(60, a=KeyError("bug"))
    with pytest.raises(KeyError):
        owner.flush()
    assert owner.items == ["a", "b", "c"]
