"""An event loop on a private thread, so that an async library can serve our plain threads."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import nullcontext
from typing import Any, TypeVar

from mailcrew.records.stop import Stop

T = TypeVar("T")


class LoopThread:
    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start `work` without waiting for it. Cancelling the future cancels the work."""
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def run(self, work: Coroutine[Any, Any, T], stop: Stop | None = None, *, timeout: float | None) -> T:
        """Wait for `work`, from any other thread. On `TimeoutError` or `Stopped` it is cancelled.

        The timeout is in seconds. It runs in the calling thread, so it applies even if the loop is blocked.
        """
        future = self.submit(work)
        try:
            with stop.interrupting(future.cancel) if stop else nullcontext():
                return future.result(timeout)
        except CancelledError:
            if stop:
                stop.check()
            raise
        finally:
            future.cancel()

    def close(self, timeout: float = 5) -> None:
        """Cancel what still runs, and give it `timeout` seconds to tidy up. Harmless when repeated."""
        if self._thread.is_alive():
            self.submit(self._finish(timeout))
            self._thread.join(timeout + 1)

    async def _finish(self, timeout: float) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=timeout)
        self.loop.call_soon(self.loop.stop)

    def _serve(self) -> None:
        asyncio.set_event_loop(self.loop)
        try:
            self.loop.run_forever()
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        finally:
            self.loop.close()
