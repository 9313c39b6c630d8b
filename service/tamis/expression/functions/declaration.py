"""What a function declares. The checker, the compiler and the table in the docs all read it."""

import enum
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Loop(enum.Enum):
    """A loop's second argument names the item. Those after it reach `run` as functions of the item."""

    VALUES = enum.auto()
    CONDITION = enum.auto()


@dataclass(frozen=True)
class Function:
    signature: str
    """As the docs show it. [Brackets] mark what is optional, and ... what may repeat."""
    run: Callable[..., Any]
    examples: Mapping[str, Any]
    """Expressions and their values."""
    prepare: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)
    """By position: turns an argument into what `run` takes. For a literal that happens once, at load."""
    loop: Loop | None = None
    lazy: bool = False
    """Its arguments reach `run` as functions that evaluate them."""
    boolean: bool = False
    """It gives true or false, and never null."""
    grows: bool = False
    """Its result can be far larger than its arguments, so it counts as work outside loops too."""
    effort: int = 1
    """Steps of work for each item of its arguments; 0 if their size does not matter."""
    step: int = 1
    """How many arguments repeat together."""

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]

    @property
    def description(self) -> str:
        return " ".join((self.run.__doc__ or "").split())

    def takes(self, count: int) -> bool:
        parameters = self.signature.partition("(")[2].removesuffix(")")
        required = re.findall(r"\w+", re.sub(r"\[.*?\]", "", parameters))
        if "..." in parameters:
            return count >= len(required) and (count - len(required)) % self.step == 0
        return len(required) <= count <= len(required) + parameters.count("[")


FUNCTIONS: dict[str, Function] = {}


def function(signature: str, examples: Mapping[str, Any], **traits: Any) -> Callable[[F], F]:
    """Declares a function of the language. Its docstring is its description in the docs."""

    def declare(run: F) -> F:
        declared = Function(signature, run, examples, **traits)
        FUNCTIONS[declared.name] = declared
        return run

    return declare
