"""Commits finished work: one transaction in flight, while the next batches gather."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from tamis.engine.work import Transaction
from tamis.steps.stateful.clock import now_ms
from tamis.topics.contract import Lease

_GROUP_SECONDS = 0.2
_GROUP_BYTES = 4 << 20


class Outbox:
    def __init__(self, lease: Lease, committed: Callable[[Transaction, float], None]) -> None:
        self._lease, self._committed = lease, committed
        self._pending = Transaction()
        self._has_work, self._is_due, self._has_room, self._is_empty = (asyncio.Event() for _ in range(4))
        self._has_room.set()
        self._is_empty.set()

    @property
    def is_empty(self) -> bool:
        return self._is_empty.is_set()

    async def add(self, done: Transaction, *, more_coming: bool) -> None:
        """With `more_coming` the commit may wait a little, to serve many batches. Waits while the outbox is full."""
        if done:
            self._pending.absorb(done)
            self._has_work.set()
            self._is_empty.clear()
        if self._pending.size >= _GROUP_BYTES:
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
        transaction, self._pending = self._pending, Transaction()
        self._has_work.clear()
        self._is_due.clear()
        self._has_room.set()
        started = time.monotonic()
        await self._lease.commit(transaction.records(now_ms()), transaction.positions)
        self._committed(transaction, time.monotonic() - started)
