"""The threads on which users' functions run, watched by the thread that runs the batch.

Reading a clock around each call would cost as much as a small function. So the calls run in a bare loop on
another thread, and the waiting thread looks at the number of results now and then.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tamis.batch.batch import Failures
from tamis.batch.signals import BatchContext, Cancelled, SplitBatch
from tamis.threads import JobThread, LoopThread

T = TypeVar("T")
MAX_ABANDONED = 32
"""Threads that are still inside a call that timed out."""
BLOCKED_LOOP_SECONDS = 60
"""How long past its timeout an async function may block its loop."""
_SLOW_TICKS, _SLOW_SECONDS = 5, 3.0


class Stuck(Exception):
    """The call with this index cannot be got rid of."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


@dataclass
class Calls:
    """One function over a list of arguments. `results` holds None where `errors` has an entry."""

    function: Callable[[Any], Any]
    arguments: list[Any]
    timeout: float
    halts: tuple[type[BaseException], ...]
    """An error of these kinds ends the list early."""
    results: Any = field(default_factory=list)
    errors: Failures = field(default_factory=dict)
    later: int = 0
    """How many arguments a function that goes through them itself is going to fetch."""
    stopped: bool = False

    def stop(self) -> None:
        """End the loop after the call that it is in."""
        self.stopped = True
        self.arguments.clear()

    def timed_out(self) -> TimeoutError:
        return TimeoutError(f"no answer within {self.timeout:g}s")


class Runner:
    """One service's way to call functions. Plain ones stay on one thread, until a call has to be abandoned."""

    def __init__(self, loop: LoopThread) -> None:
        """`loop` runs the async functions. It is not the main loop, which a blocking call must not stop."""
        self.loop = loop
        self._thread: JobThread | None = None
        self._last: Future[None] | None = None
        self._abandoned: list[JobThread] = []

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Run something once on the functions' thread, where a resource bound to its thread must be made."""
        self._thread = self._thread or JobThread("tamis-functions")
        return self._thread.submit(function)

    def run_plain(
        self, calls: Calls, batch_context: BatchContext, *, whole: bool = False
    ) -> tuple[list[Any], Failures]:
        """The results of the first arguments: of all, unless an error halts the list or a call times out.

        With `whole` the function is given the `Calls`, and goes through the arguments itself.
        """
        if (
            self._last and not self._last.done()
        ):  # of a cancelled batch; its time must not count against these
            waiting = Calls(calls.function, [], calls.timeout, ())
            if _watch(self._last, waiting, batch_context, lambda: 0, calls.timeout) is not None:
                self._abandon()
        self._last = future = self.submit(lambda: (calls.function if whole else _call_each)(calls))
        stuck = _watch(future, calls, batch_context, lambda: len(calls.results), calls.timeout)
        if stuck is None:
            future.result()
            return calls.results, calls.errors
        errors = {index: error for index, error in calls.errors.copy().items() if index < stuck}
        self._abandon()
        if len(self._abandoned) > MAX_ABANDONED:
            raise Stuck(stuck, f"{len(self._abandoned)} calls that timed out have still not returned")
        return [*calls.results[:stuck], None], {**errors, stuck: calls.timed_out()}

    def run_async(
        self, calls: Calls, batch_context: BatchContext, concurrency: int
    ) -> tuple[list[Any], Failures]:
        """As `run_plain`, but a timeout halts the list only if `halts` says so."""
        running: dict[int, None] = {}
        future = self.loop.submit(_await_each(calls, concurrency, running))
        try:
            patience = calls.timeout + BLOCKED_LOOP_SECONDS
            if (
                _watch(future, calls, batch_context, lambda: len(calls.results) - len(running), patience)
                is not None
            ):
                raise Stuck(min(running.copy(), default=0), f"an async function blocked for {patience:g}s")
            future.result()
        finally:
            future.cancel()
        return calls.results, calls.errors

    def _abandon(self) -> None:
        if self._thread:
            self._thread.abandon()
            self._abandoned = [each for each in (*self._abandoned, self._thread) if each.is_alive()]
            self._thread = self._last = None

    def close(self) -> None:
        if self._thread:
            self._thread.close()
            self._thread = None


def _call_each(calls: Calls) -> None:
    function, results = calls.function, calls.results
    for argument in calls.arguments:
        try:
            results.append(function(argument))
        except BaseException as error:
            calls.errors[len(results)] = error
            results.append(None)
            if isinstance(error, calls.halts):
                return


async def _await_each(calls: Calls, concurrency: int, running: dict[int, None]) -> None:
    function: Callable[[Any], Awaitable[Any]] = calls.function

    async def lane() -> None:
        while (index := len(calls.results)) < len(arguments := calls.arguments):
            running[index] = None
            calls.results.append(None)
            limit = asyncio.timeout(calls.timeout)
            try:
                async with limit:
                    calls.results[index] = await function(arguments[index])
            except BaseException as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                calls.errors[index] = calls.timed_out() if limit.expired() else error
                if isinstance(calls.errors[index], calls.halts):
                    calls.arguments = []
            del running[index]

    await asyncio.gather(*(lane() for _ in range(min(concurrency, len(calls.arguments)))))


def _watch(
    future: Future[None], calls: Calls, batch_context: BatchContext, done: Callable[[], int], limit: float
) -> int | None:
    """Wait for the calls. If they stand still for `limit` seconds, returns how many were done."""
    total, tick = calls.later or len(calls.arguments), min(0.1, limit / 4)
    started = looked = time.monotonic()
    seen, still, moving, too_slow = 0, 0.0, 0, False
    while True:
        if wait([future], tick).done:
            break
        now, count = time.monotonic(), done()
        # A frozen process is not a slow function, so one tick counts for a second at most.
        still = 0.0 if count > seen else still + min(now - looked, 1.0)
        moving, seen, looked = moving + (count > seen), count, now
        left = (now - started) / max(count, 1) * (total - count)
        too_slow = too_slow or (batch_context.divisible and moving >= _SLOW_TICKS and left > _SLOW_SECONDS)
        if too_slow or still > limit or batch_context.cancelled.is_set():
            calls.stop()
        if batch_context.cancelled.is_set():
            raise Cancelled
        if still > limit and done() == seen:
            return seen
    if too_slow:
        raise SplitBatch
    return None
