import gc
import weakref
from datetime import timedelta

import pytest

from mailcrew.daemon.jobs.memory_release import GAP, MemoryRelease
from tests.support.mailboxes import NOON, letter


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def no_other_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("later", [NOON + GAP, NOON - timedelta(days=400)])
def test_garbage_is_released_a_while_after_work_and_never_while_idle(later):
    release, garbage = MemoryRelease(), weakref.ref(Cycle())
    release.heard(letter())
    release.tick(NOON)
    assert garbage()
    release.tick(later)
    assert not garbage()

    garbage = weakref.ref(Cycle())
    for days in (1, 2):
        release.tick(later + timedelta(days=days))
    assert garbage()
