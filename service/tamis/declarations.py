"""The base of every block of settings in a dataflow, and the types that they share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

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


@dataclass(frozen=True)
class PythonType:
    """The type in which `Flow` takes a setting, where that is not the type in which it is held."""

    text: str


OnError = Literal["dead-letter", "skip", "stop"]
Duration = Annotated[
    float,
    PlainValidator(seconds),
    WithJsonSchema({"type": ["string", "number"]}),
    PythonType("str | float | timedelta"),
]
"""A duration, held in seconds."""
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]*$", max_length=100)]
"""A name that is valid as part of a topic's name."""


@dataclass
class Scope:
    """What a setting may refer to. Validators find it in pydantic's context, through `scope_of`."""

    home: Path = Path()
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """What `operators/` holds, resources included."""
    complete: bool = True
    """Whether every module loaded. If not, an unknown function is not reported against its step."""
    context: Mapping[str, Any] = field(default_factory=dict)
    topics: Mapping[str, Any] = field(default_factory=dict)
    lookups: Mapping[str, Any] = field(default_factory=dict)
    types: Mapping[str, Any] = field(default_factory=dict)
    described: dict[str, Any] = field(default_factory=dict)
    """The function that each `uses` and `run` stands for, by the setting's text. Validation fills it."""
    is_declared_only: bool = False
    """Whether `described` comes from the function host, and no module of the user's may be imported."""
    known_keys: dict[int, list[str]] = field(default_factory=dict)
    """The valid keys of each mapping, by its `id()`, for suggestions."""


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


def parsed_by(parse: Callable[..., Any], *types: str, python: str = "str") -> tuple[Any, ...]:
    """The annotations of a setting that is written as text and held as an object."""
    schema = WithJsonSchema({"type": list(types) if types else "string"})
    return PlainValidator(parse), schema, PlainSerializer(str), PythonType(python)


class Model(BaseModel):
    """A block of settings. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _record_known_keys(cls, data: Any, info: ValidationInfo) -> Any:
        scope_of(info).known_keys[id(data)] = [
            model_field.alias or name for name, model_field in cls.model_fields.items()
        ]
        return data

    def one_of(self, *names: str) -> str:
        """Which of these settings is given. Raises ValueError unless it is exactly one."""
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) != 1:
            found = f"has {' and '.join(given)}" if given else "has none"
            raise ValueError(f"needs exactly one of {', '.join(names)}; it {found}")
        return given[0]


class Excused(ValueError):
    """A consequence of a problem that is reported elsewhere."""
