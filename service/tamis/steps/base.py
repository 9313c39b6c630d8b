"""What every operator shares: how it is declared, what it is given, and what it does to a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from tamis.durations import seconds
from tamis.records import Record
from tamis.steps.batch import Batch

if TYPE_CHECKING:
    from tamis.steps.functions.runner import Runner

OnError = Literal["dead-letter", "skip", "stop"]
Duration = Annotated[float, PlainValidator(seconds), WithJsonSchema({"type": ["string", "number"]})]
"""In seconds."""
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]*$", max_length=100)]
"""Fit to be part of a topic's name."""


@dataclass
class Scope:
    """What a setting may refer to. Validators find it in pydantic's context, through `scope_of`."""

    home: Path = Path()
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """What `operators/` holds, resources included."""
    complete: bool = True
    """False after a module failed to load: its functions are unknown, but that is no fault of a step."""
    context: Mapping[str, Any] = field(default_factory=dict)
    topics: Mapping[str, Any] = field(default_factory=dict)
    lookups: Mapping[str, Any] = field(default_factory=dict)
    types: Mapping[str, Any] = field(default_factory=dict)
    known_keys: dict[int, list[str]] = field(default_factory=dict)
    """By the id of a mapping: the keys that it could have had, for suggestions."""


def scope_of(info: ValidationInfo) -> Scope:
    return info.context if isinstance(info.context, Scope) else Scope()


class Scalar(str):
    """Text in which `${VAR}` was replaced. Code and expressions take it `as_written`."""

    written: str
    is_code = False


def as_written(text: Any) -> Any:
    if isinstance(text, Scalar):
        text.is_code = True
        return text.written
    return text


class InnerError(ValueError):
    """A fault at a line and column inside a setting's text, both counted from 1."""

    def __init__(self, message: str, line: int, column: int) -> None:
        super().__init__(message)
        self.line, self.column = line, column


def parsed_by(parse: Callable[..., Any], *types: str) -> tuple[Any, ...]:
    """The annotations of a setting that is written as text and held as an object."""
    schema = WithJsonSchema({"type": list(types) if types else "string"})
    return PlainValidator(parse), schema, PlainSerializer(str)


class Model(BaseModel):
    """A block of settings. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _note_keys(cls, data: Any, info: ValidationInfo) -> Any:
        scope_of(info).known_keys[id(data)] = [each.alias or name for name, each in cls.model_fields.items()]
        return data

    def one_of(self, *names: str) -> str:
        """Which of these settings is given. Raises ValueError unless it is exactly one."""
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) != 1:
            found = f"has {' and '.join(given)}" if given else "has none"
            raise ValueError(f"needs exactly one of {', '.join(names)}; it {found}")
        return given[0]


@dataclass(frozen=True)
class Tools:
    """What a step gets when it is built. It does no I/O of its own."""

    name: str
    context: Mapping[str, Any]
    runner: "Runner"
    resource: Callable[[str], Any]
    """Opens the `@tamis.resource` of this name, once."""
    lookup: Callable[[str], Any]
    """The lookup of this name, as a `RightSide` or `LookupFunction` of `tamis.steps.joining.sides`."""
    memory: Any
    """The step's state, as `tamis.steps.stateful.memory.Memory`."""
    follows: str | None = None
    """For an aggregate: the earlier step out of whose state its records come, if any."""
    finite: bool = False
    """The input ends, as a file does. Nothing is late, and what is held comes out at the end."""
    strict: bool = False
    """Look for mistakes in every record, not in a sample, and fail the record: for `test` and `explain`."""


class Step:
    """A built operator."""

    rekeys = False
    """It may change keys, so that a tombstone passing it would delete the wrong record."""
    stops_tombstones = False
    """Tombstones must not pass it for some other reason."""
    sifts = False
    """It only keeps or drops, and can tell which from a record's bytes. Asking twice does no harm."""

    def apply(self, batch: Batch) -> None:
        """Change the batch in place. Raises a `Signal` or `Unavailable` to end the whole batch."""
        raise NotImplementedError

    def verdicts(self, payloads: Sequence[bytes]) -> Sequence[Any]:
        """For a step that `sifts`: whether it keeps each of these JSON records. Raises some Exception unless
        that is all that `apply` would make of them."""
        raise NotImplementedError

    def why(self, record: Record[Any]) -> str | None:
        """Why this record, as it came in, was dropped. It changes nothing and calls no user's function."""
        return None


class Operator(Model):
    """An operator's declaration: its docstring and fields feed validation, the schema, the docs and `Flow`."""

    operator: str
    name: Name | None = Field(
        None, description="Labels metrics, dead letters and `explain`. Default: the function's name"
    )
    on_error: OnError | None = Field(None, description="What a failing record does. Default: the service's")

    multiplies: ClassVar[bool] = False
    """It can give several records for one."""
    changes_value: ClassVar[bool] = True

    @property
    def keeps_state(self) -> bool:
        return False

    @property
    def holds(self) -> bool:
        """Whether on a topic it keeps records, or their totals, until some time has come."""
        return False

    @property
    def follows_key(self) -> bool:
        """Whether its state is keyed by the record's own key, and so can be kept per partition."""
        return False

    @property
    def state_settings(self) -> object:
        """The settings that give its stored state a meaning, as JSON."""
        return None

    def check_on_topic(self) -> None:
        """Raises ValueError if it cannot work on an input that never ends."""

    @property
    def forks(self) -> bool:
        """What leaves it is kept, for dead letters and their replay."""
        return self.multiplies or self.keeps_state

    @property
    def changes_keys(self) -> bool:
        return False

    @property
    def may_rekey(self) -> bool:
        """Whether a change of key cannot be ruled out."""
        return self.changes_keys

    @property
    def stops_tombstones(self) -> bool:
        return self.changes_keys

    @property
    def default_name(self) -> str | None:
        return None

    @property
    def error_policy(self) -> OnError | None:
        return self.on_error

    @property
    def takes(self) -> type | None:
        """`str` or `bytes` if that is what it asks for; this decides an unset converter."""
        return None

    @property
    def gives(self) -> type | None:
        """The same for what it returns."""
        return None

    def build(self, tools: Tools) -> Step:
        raise NotImplementedError
