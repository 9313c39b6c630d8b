"""What `Flow.apply` says of records that fail."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from tamis.errors import TamisError


@dataclass(frozen=True)
class Failure:
    index: int | None
    """Of the record in the input. None for an aggregate's result."""
    record: Any
    """As it was given, or that result."""
    step: str
    error: str

    def __str__(self) -> str:
        which = "an aggregate's result" if self.index is None else f"the record at index {self.index}"
        return f"{self.step} failed on {which}: {self.error}"


class Applying(TypedDict, total=False):
    """The keyword arguments of `Flow.apply`."""

    service: str
    source: str
    sink: str
    on_failure: Callable[[Failure], object]


class FailedRecords(TamisError):
    """`results` holds what the other records gave."""

    def __init__(self, failures: Sequence[Failure], results: list[Any]) -> None:
        more = f" (and {len(failures) - 1:,} more)" if len(failures) > 1 else ""
        super().__init__(f"{failures[0]}{more}")
        self.failures, self.results = list(failures), results
