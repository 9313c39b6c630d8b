"""Topics on a loop and a thread of their own, for code that blocks."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from tamis.runtime.topics.connect import with_broker
from tamis.settings import Settings
from tamis.threads import JobThread
from tamis.topics.contract import Broker

T = TypeVar("T")
_CLOSE_SECONDS = 5


class BlockingBroker:
    def __init__(self, settings: Settings) -> None:
        opened: Future[tuple[Broker, asyncio.AbstractEventLoop, asyncio.Event]] = Future()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._last: Callable[[], Awaitable[object]] | None = None

        async def hold(topics: Broker) -> None:
            closing = asyncio.Event()
            opened.set_result((topics, asyncio.get_running_loop(), closing))
            await closing.wait()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if self._last:
                await self._last()

        thread = JobThread("tamis-topics")
        self._ended: Future[Any] = thread.submit(lambda: with_broker(settings, hold))
        thread.close()
        wait([opened, self._ended], return_when=FIRST_COMPLETED)
        if not opened.done():
            self._ended.result()
        self.topics, self._loop, self._closing = opened.result()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """`close` cancels it."""

        async def tracked() -> T:
            self._tasks.add(task := asyncio.ensure_future(work))
            task.add_done_callback(self._tasks.discard)
            return await task

        return asyncio.run_coroutine_threadsafe(tracked(), self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return self.start(work).result()

    def close(self, after: Callable[[], Awaitable[object]] | None = None) -> None:
        """`after` runs once all other work has been cancelled, while the topics are still open."""
        self._last = after
        if not self._ended.done():
            self._loop.call_soon_threadsafe(self._closing.set)
            wait([self._ended], _CLOSE_SECONDS)
