"""The registry of built-in functions, which the checker, the compiler and the generated docs all read."""

import enum
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Loop(enum.Enum):
    """The kind of a looping function: whether its body is evaluated as a value or as a condition.

    The second argument names the loop variable. Later arguments are passed to `run` as functions of the item.
    """

    VALUES = enum.auto()
    CONDITION = enum.auto()


@dataclass(frozen=True)
class FunctionSpec:
    """The declaration of a built-in function: its signature, implementation and cost."""

    signature: str
    """The signature as the docs show it. [Brackets] mark optional arguments, and ... repeated ones."""
    run: Callable[..., Any]
    examples: Mapping[str, Any]
    """Example expressions and their results."""
    prepare: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)
    """Functions, by position, that convert an argument for `run`. A literal is converted at load time."""
    loop: Loop | None = None
    lazy: bool = False
    """Whether arguments are passed to `run` unevaluated, as functions without parameters."""
    boolean: bool = False
    """Whether the result is always true or false, never null."""
    may_expand: bool = False
    """Whether the result can be far larger than the arguments. If so, it is metered outside loops too."""
    effort: int = 1
    """The budget steps charged per item of the arguments; 0 if their size does not affect the cost."""
    repeat_size: int = 1
    """The number of arguments that repeat as a group, such as 2 for key and value."""

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]

    @property
    def description(self) -> str:
        return " ".join((self.run.__doc__ or "").split())

    def accepts_count(self, count: int) -> bool:
        parameters = self.signature.partition("(")[2].removesuffix(")")
        required = re.findall(r"\w+", re.sub(r"\[.*?\]", "", parameters))
        if "..." in parameters:
            return count >= len(required) and (count - len(required)) % self.repeat_size == 0
        return len(required) <= count <= len(required) + parameters.count("[")


FUNCTIONS: dict[str, FunctionSpec] = {}


def function(signature: str, examples: Mapping[str, Any], **options: Any) -> Callable[[F], F]:
    """Register a built-in function. Its docstring becomes its description in the docs."""

    def declare(run: F) -> F:
        spec = FunctionSpec(signature, run, examples, **options)
        FUNCTIONS[spec.name] = spec
        return run

    return declare
