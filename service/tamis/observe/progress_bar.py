"""The progress bar of a long file run on a terminal."""

import os
import sys
import time
from typing import TYPE_CHECKING

from tamis.connectors.reader_source import Split
from tamis.dataflow.model import Service
from tamis.observe.counters import Counters

if TYPE_CHECKING:
    from rich.progress import Progress

_DELAY_SECONDS = 0.5


class ProgressBar:
    """A transient bar on standard error. It keeps away from a terminal that records are typed on or printed to."""

    def __init__(self, service: Service, counters: Counters) -> None:
        self._counters = counters
        typed = any(source.is_standard_stream for source in service.sources)
        printed = any(sink.is_standard_stream for sink in service.sinks)
        busy = (typed and os.isatty(0)) or (printed and sys.stdout.isatty())
        self._wanted = sys.stderr.isatty() and not busy
        self._started = time.monotonic()
        self._progress: Progress | None = None

    def update(self, split: Split, done: int) -> None:
        """`done` is how many of the split's bytes are processed."""
        name, size, rows = split.reader.name, split.reader.size, self._counters[split.source.name, "in"]
        if not self._wanted or time.monotonic() - self._started < _DELAY_SECONDS:
            return
        if self._progress is None:
            self._progress = _new_progress()
            self._progress.add_task(name, total=size, rows=rows)
            self._progress.start()
        task = self._progress.task_ids[0]
        if self._progress.tasks[0].description != name:
            self._progress.remove_task(task)
            task = self._progress.add_task(name, total=size, rows=rows)
        self._progress.update(task, completed=done, rows=rows)

    def close(self) -> None:
        if self._progress:
            self._progress.stop()


def _new_progress() -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[rows]:,} rows"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
