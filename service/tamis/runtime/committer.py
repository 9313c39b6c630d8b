"""Commits finished work: one transaction in flight, while the next batches gather."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from tamis.durations import now_ms
from tamis.runtime.checkpoint import Checkpoint
from tamis.topics.contract import GroupSession

_GROUP_SECONDS = 0.2
_FEWEST_BYTES, _MOST_BYTES = 256 << 10, 4 << 20
_COMMIT_SECONDS = 2.0


class Committer:
    """Transactions start small, and grow while they stay well inside their timeout. On a slow link, or under a
    quota, one of full size would time out again and again."""

    def __init__(self, session: GroupSession, committed: Callable[[Checkpoint, float], None]) -> None:
        self._session, self._committed = session, committed
        self._pending, self._room = Checkpoint(), _FEWEST_BYTES
        self._has_work, self._is_due, self._has_room, self._is_empty = (asyncio.Event() for _ in range(4))
        self._has_room.set()
        self._is_empty.set()

    @property
    def is_empty(self) -> bool:
        return self._is_empty.is_set()

    def weigh(self, size: int) -> int:
        """What so many bytes amount to, counted against a transaction of full size."""
        return size * _MOST_BYTES // self._room

    async def add(self, done: Checkpoint, *, more_coming: bool) -> None:
        """With `more_coming` the commit may wait a little, to serve many batches. Waits while the outbox is full."""
        if done:
            done.outputs = [await self._session.pack(each) for each in done.outputs]
            self._pending.absorb(done)
            self._has_work.set()
            self._is_empty.clear()
        if self._pending.size >= self._room:
            self._has_room.clear()
        if self._pending and not (more_coming and self._has_room.is_set()):
            self._is_due.set()
        await self._has_room.wait()

    async def flush(self) -> None:
        """Ends only if `serve` keeps going."""
        self._is_due.set()
        await self._is_empty.wait()

    async def serve(self) -> None:
        """Runs until it is cancelled, or a commit fails."""
        while True:
            await self._has_work.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(_GROUP_SECONDS):
                    await self._is_due.wait()
            await self._commit()
            if not self._pending:
                self._is_empty.set()

    async def _commit(self) -> None:
        transaction, self._pending = self._pending, Checkpoint()
        self._has_work.clear()
        self._is_due.clear()
        self._has_room.set()
        started = time.monotonic()
        await self._session.commit(transaction.records(now_ms()), transaction.positions)
        seconds = time.monotonic() - started
        self._committed(transaction, seconds)
        if seconds > _COMMIT_SECONDS or 2 * transaction.size > self._room:
            fitting = int(transaction.size * _COMMIT_SECONDS / max(seconds, _COMMIT_SECONDS / 8))
            self._room = max(_FEWEST_BYTES, min(fitting, _MOST_BYTES))
