"""The clock. The runtime is given one and reads time only from it, so that tests need not sleep."""

import asyncio
import threading
import time
from contextlib import AbstractAsyncContextManager, suppress

from tamis.durations import now_ms


class Clock:
    """The system's clock. `tamis.testing.clock.ManualClock` is the one for tests."""

    def now_ms(self) -> int:
        """The wall clock, in epoch milliseconds."""
        return now_ms()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, until: threading.Event | None = None) -> None:
        """Block this thread for so long, or until the event is set."""
        (until or threading.Event()).wait(seconds)

    def timeout(self, seconds: float) -> AbstractAsyncContextManager[object]:
        """`asyncio.timeout`, on this clock."""
        return asyncio.timeout(seconds)

    async def wait(self, seconds: float, until: asyncio.Event | None = None) -> None:
        """Suspend this task for so long, or until the event is set."""
        with suppress(TimeoutError):
            async with self.timeout(seconds):
                await (until or asyncio.Event()).wait()


SYSTEM_CLOCK = Clock()
