"""Feeds a known list of records through a service, in paced batches, for the jobs that end."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from tamis.batch.batch import RecordBatch
from tamis.batch.signals import BatchContext, PausePartition, SplitBatch
from tamis.errors import RunError
from tamis.runtime.batch_sizer import BatchSizer
from tamis.runtime.processor import PATIENCE_SECONDS

T = TypeVar("T")
MAX_RECORDS = 25_000
"""Nobody waits for a single record here, and a database spends less on each key of a longer list."""


class Stepper:
    """It blocks. There is no other partition to turn to, so a wait is sat out, for a minute at most."""

    def __init__(self) -> None:
        self._pacer = BatchSizer(MAX_RECORDS)

    def batches(
        self, fork: RecordBatch, process: Callable[[RecordBatch, BatchContext], T], size: Callable[[T], int]
    ) -> Iterator[tuple[T, int]]:
        """Gives what `process` makes of each batch, and how many of the fork's records are done with it."""
        done, probe = 0, 0
        waiting_since: float | None = None
        while done < len(fork.messages):
            span = slice(done, done + (probe or self._pacer.records))
            part = replace(
                fork,
                messages=fork.messages[span],
                payloads=fork.payloads[span],
                partitions=fork.partitions[span],
            )
            batch_context, started = (
                BatchContext(divisible=len(part.messages) > 1 and not probe),
                time.monotonic(),
            )
            try:
                result = process(part, batch_context)
            except SplitBatch:
                self._pacer.start_over()
                continue
            except PausePartition as wait:
                self._pacer.start_over()
                if (part.partitions[0], part.messages[0].offset) == (wait.tp, wait.offset):
                    waiting_since, probe = waiting_since or started, wait.probe
                    if time.monotonic() - waiting_since > PATIENCE_SECONDS:
                        raise RunError(
                            f"gave up after a minute at {wait.tp}:{wait.offset}: {wait.reason}"
                        ) from None
                    time.sleep(min(wait.seconds, PATIENCE_SECONDS))
                else:
                    probe = 0
                continue
            self._pacer.observe(
                len(part.messages), time.monotonic() - started, batch_context.excused, size(result)
            )
            done, probe, waiting_since = done + len(part.messages), 0, None
            yield result, done
