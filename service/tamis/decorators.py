"""The decorators for users' functions. They attach facts and give the same function back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, overload

F = TypeVar("F", bound=Callable[..., Any])
_FACTS = "__tamis__"


class Options(TypedDict, total=False):
    """The step's settings of the same names override these."""

    concurrency: int
    timeout: str | float | timedelta
    retry: Mapping[str, Any]
    batch: bool
    on_error: str
    rekeys: bool


@dataclass(frozen=True)
class Facts:
    kind: str
    options: Mapping[str, Any] = field(default_factory=dict)


def facts_of(function: object) -> Facts | None:
    facts = getattr(function, _FACTS, None)
    return facts if isinstance(facts, Facts) else None


class Decorator(Protocol):
    @overload
    def __call__(self, function: F, /) -> F: ...
    @overload
    def __call__(self, **options: Unpack[Options]) -> Callable[[F], F]: ...


def _decorator(kind: str, doc: str) -> Decorator:
    def decorate(function: Any = None, /, **options: Any) -> Any:
        if function is None:
            return lambda function: decorate(function, **options)
        if not callable(function):
            raise TypeError(f"@tamis.{decorate.__name__} takes its options by name, such as timeout='5s'")
        setattr(function, _FACTS, Facts(kind, options))
        return function

    decorate.__name__ = decorate.__qualname__ = kind.replace("-", "_")
    decorate.__doc__ = doc
    return decorate


filter = _decorator("filter", "Keep the records for which the function returns something true.")
map = _decorator("map", "Replace each record's value with what the function returns.")
filter_map = _decorator("filter-map", "Like `map`, but None drops the record.")
flat_map = _decorator("flat-map", "Send on each element that the function returns or yields, in order.")


def resource(function: F) -> F:
    """Something that functions share, passed to each parameter of this name.

    The function (plain or async) returns it, or yields it and cleans up afterwards. It runs once per worker.
    """
    setattr(function, _FACTS, Facts("resource"))
    return function


class State(Protocol):
    """What a function remembers for the record's key. Values are JSON; `get` gives a fresh copy."""

    def get(self, default: Any = None) -> Any: ...
    def set(self, value: Any) -> None: ...
    def delete(self) -> None: ...
