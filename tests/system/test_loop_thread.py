import asyncio
import threading

import pytest

from mailcrew.records.errors import Stopped
from mailcrew.records.stop import Stop
from mailcrew.system.loop_thread import LoopThread


@pytest.fixture
def loop():
    loop = LoopThread("test")
    yield loop
    loop.close()


async def forever(cancelled, started=lambda: None):
    try:
        started()
        await asyncio.Event().wait()
    finally:
        cancelled.set()


def test_results_and_errors_reach_the_caller(loop):
    async def divide(by):
        return 6 // by

    assert loop.run(divide(2), timeout=60) == 3
    with pytest.raises(ZeroDivisionError):
        loop.run(divide(0), timeout=60)


def test_work_is_cancelled_at_its_timeout(loop):
    cancelled = threading.Event()
    with pytest.raises(TimeoutError):
        loop.run(forever(cancelled), timeout=0.2)
    assert cancelled.wait(60)


def test_a_stop_cancels_the_work(loop):
    cancelled, stop = threading.Event(), Stop()
    with pytest.raises(Stopped):
        loop.run(forever(cancelled, lambda: stop.set("cancel")), stop, timeout=None)
    assert cancelled.wait(60)


def test_closing_lets_running_work_tidy_up(loop):
    cancelled, started = threading.Event(), threading.Event()
    loop.submit(forever(cancelled, started.set))
    assert started.wait(60)
    loop.close()
    assert cancelled.is_set()
    assert loop.loop.is_closed()
