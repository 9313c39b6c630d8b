"""Errors, sorted by what the catcher does next."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from tamis.durations import seconds


class TamisError(Exception):
    """Its message is written for the user and is shown without a traceback."""


@dataclass(frozen=True)
class Problem:
    """One fault in what the user wrote. Lines and columns count from 1."""

    message: str
    file: str | None = None
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class ConfigError(TamisError):
    """A wrong call, setting or dataflow: report every problem and exit 2."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(each) if isinstance(each, str) else each for each in problems]
        super().__init__("\n".join(map(str, self.problems)))


class RecordError(TamisError):
    """This record cannot go on; its neighbours can. The message may quote it, so it is never logged."""


class Unavailable(TamisError):
    """A broker, database or registry is down: wait and try again. The message holds no record contents."""


class RunError(TamisError):
    """Waiting will not help: stop and exit 1."""


class Unreadable(RunError):
    """A topic holds a record batch that cannot be read. The records before it can."""


class Restart(RunError):
    """This process is past repair, but a new one could go on."""


class Retry(Exception):
    """Raise this in a function to make the record's partition wait and try again, without a dead letter."""

    def __init__(self, *, after: float | str | timedelta = 1.0) -> None:
        self.after = seconds(after)
        super().__init__(f"retry after {self.after:g}s")


def check_format(what: str, found: object, known: int) -> None:
    """Refuse what another release has stored in a format that this one does not know."""
    if str(found) != str(known):
        raise RunError(
            f"{what} has format version {found}, and this tamis reads {known}; use the tamis that wrote it"
        )


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: "; did you mean 'x'?", or nothing."""
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]!r}?" if close else ""
