"""A clock that moves only when a test moves it."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tamis.clock import Clock


class ManualClock(Clock):
    """A clock for tests. A thread's `sleep` advances it at once; a task's timeout waits for `advance`."""

    def __init__(self, now_ms: int) -> None:
        self._start_ms, self._elapsed = now_ms, 0.0
        self._timeouts: dict[asyncio.Timeout, tuple[float, asyncio.AbstractEventLoop]] = {}

    def now_ms(self) -> int:
        return self._start_ms + round(self._elapsed * 1000)

    def monotonic(self) -> float:
        return self._elapsed

    def advance(self, seconds: float) -> None:
        """Move time forward, and fire the timeouts that it passes. Any thread may call it."""
        self._elapsed += seconds
        for timeout, (deadline, loop) in self._timeouts.copy().items():
            if deadline <= self._elapsed:
                loop.call_soon_threadsafe(self._fire, timeout)

    def sleep(self, seconds: float, until: threading.Event | None = None) -> None:
        self.advance(seconds)

    @asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[object]:
        async with asyncio.timeout(None if seconds > 0 else 0) as timeout:
            self._timeouts[timeout] = self._elapsed + seconds, asyncio.get_running_loop()
            try:
                yield timeout
            finally:
                del self._timeouts[timeout]

    def _fire(self, timeout: asyncio.Timeout) -> None:
        if timeout in self._timeouts and not timeout.expired():
            timeout.reschedule(0)
