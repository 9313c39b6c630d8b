"""Runs the services that read files and queries, one after another."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tamis.dataflow.project import Project
from tamis.errors import RunError
from tamis.runtime.files.job import FileJob
from tamis.secrets import scrub

log = logging.getLogger(__name__)


class TooManyDeadLetters(RunError):
    """The run is complete and its output is written. Exit 3."""

    def __init__(self, count: int, allowed: int) -> None:
        super().__init__(
            f"{count:,} dead letter{'s' * (count > 1)}, and --max-dead-letters allows {allowed:,}; "
            "the other records were processed"
        )


def run_files(project: Project, services: Sequence[str], *, again: bool) -> int:
    """Gives the number of dead letters."""
    return sum(_run_service(project, name, again) for name in services)


def _run_service(project: Project, name: str, again: bool) -> int:
    try:
        with _on_signals(_interrupt), ExitStack() as closers:
            job = FileJob(project, name, closers)
            job.find_place(again=again)
            if job.mark.done:
                files = ", ".join(reader.name for reader in job.readers.values())
                log.info("service %s is done with %s already; --again repeats it", name, files)
                return 0
            job.process()
            _show(project, _uninterrupted(job.publish))
            return job.mark.rejected
    except KeyboardInterrupt:
        raise RunError(f"service {name} was stopped, and left no file half written") from None


def _interrupt() -> None:
    """An error that no `except Exception` on the way can take for a record's fault."""
    raise KeyboardInterrupt


def _uninterrupted(publish: Callable[[], list[str]]) -> list[str]:
    """A first signal waits, so that the service's files are published together."""
    signals: list[bool] = []
    with _on_signals(lambda: _interrupt() if signals else signals.append(True)):
        lines = publish()
    if signals:
        _interrupt()
    return lines


@contextmanager
def _on_signals(react: Callable[[], None]) -> Iterator[None]:
    signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    earlier = {each: signal.signal(each, lambda *_: react()) for each in signals}
    try:
        yield
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)


def _show(project: Project, lines: Sequence[str]) -> None:
    text = scrub("\n".join(lines))
    if project.settings.log_format == "json":
        log.info("%s", text)
    else:
        print(text, file=sys.stderr)
