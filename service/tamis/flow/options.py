"""The keyword arguments of `Flow`'s methods. Each means what the YAML key of that name does."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from tamis.flow.failures import Failure

if TYPE_CHECKING:
    from tamis.flow.steps import Steps

Duration = str | float | timedelta
Function = Callable[..., Any]
OnError = Literal["dead-letter", "skip", "stop"]
Constant = bool | int | float | None
"""Where an expression is wanted, text is always read as one."""
FieldType = Literal["int", "float", "bool", "price", "date", "datetime", "text"]


class Step(TypedDict, total=False):
    name: str
    on_error: OnError


class Retries(TypedDict, total=False):
    attempts: int
    backoff: Duration
    on: Sequence[type[BaseException] | str]


class KeyedState(TypedDict, total=False):
    key: str
    ttl: Duration


class Called(TypedDict, total=False):
    uses: Function | str
    concurrency: int
    timeout: Duration
    retry: Retries


class FunctionStep(Step, Called, total=False):
    run: str
    expression: str
    batch: bool
    rekeys: bool
    state: KeyedState


class Filter(FunctionStep, total=False):
    field: str
    negate: bool


class Map(FunctionStep, total=False):
    set: Mapping[str, str | Constant]
    remove: Sequence[str]
    key: str
    headers: Mapping[str, str | Constant]
    timestamp: str
    on_null: Literal["error", "delete"]


class Coercion(TypedDict, total=False):
    type: FieldType
    format: str
    decimal: Literal[".", ","]
    timezone: str


class Join(Step, total=False):
    how: Literal["left", "inner", "left_anti", "left_semi"]
    prefix: str
    cache: Duration


class Dedupe(Step, total=False):
    keep: Literal["first", "latest"]
    order_by: str
    within: Duration
    time: str


class Sliding(TypedDict):
    duration: Duration
    slide: Duration


class Window(TypedDict, total=False):
    tumbling: Duration
    sliding: Sliding
    session: Duration
    time: str
    grace: Duration
    idle: Duration


class Aggregate(Step, total=False):
    group_by: Mapping[str, str]
    window: Window


class Topic(TypedDict, total=False):
    name: str
    pattern: str
    partitions: int
    config: Mapping[str, str | int | bool]
    schema: Mapping[str, Any]
    consumer: Mapping[str, Any]


class Connection(TypedDict, total=False):
    id: str
    path: str | PathLike[str]
    format: Literal["csv", "json", "jsonl", "lines"]
    delimiter: str
    encoding: str
    url: str
    table: str


class Input(Connection, total=False):
    query: str
    schema: Mapping[str, FieldType | Coercion]


class Source(Input, total=False):
    type: Literal["topic", "file", "sql"]
    transforms: "Steps"


class Sink(Connection, total=False):
    type: Literal["topic", "file", "sql"]
    transforms: "Steps"
    route: str
    columns: Sequence[str]
    escape_formulas: bool
    key: Sequence[str]


class Lookup(Input, Called, total=False):
    type: Literal["topic", "file", "sql", "function"]
    columns: Sequence[str]


class Service(TypedDict, total=False):
    group: str
    dead_letters: str
    tombstones: Literal["forward", "drop", "process"]
    on_error: OnError


class Applying(TypedDict, total=False):
    service: str
    source: str
    sink: str
    on_failure: Callable[[Failure], object]
