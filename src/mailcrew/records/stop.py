"""The signal that ends a step early."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mailcrew.records.errors import Stopped, StopReason


class Stop:
    """Set once, from any thread. Whatever blocks inside a step must end soon after."""

    def __init__(self) -> None:
        self.reason: StopReason | None = None
        self._event = threading.Event()
        self._lock = threading.Lock()
        self._interrupts: list[Callable[[], object]] = []

    def set(self, reason: StopReason) -> None:
        with self._lock:
            if self.reason is not None:
                return
            self.reason = reason
            interrupts = list(self._interrupts)
        self._event.set()
        for interrupt in interrupts:
            interrupt()

    def check(self) -> None:
        if self.reason is not None:
            raise Stopped(self.reason)

    def sleep(self, seconds: float) -> None:
        self._event.wait(seconds)
        self.check()

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Call `interrupt`, which must not block or raise, if the stop comes during the block."""
        with self._lock:
            self.check()
            self._interrupts.append(interrupt)
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)
