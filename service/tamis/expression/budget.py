"""Counts one record's work, so that loops cannot multiply an expression's time or memory without end.

A step is one part of a loop's body for one item, or one item (or 16 characters) that an operation takes or
makes. The count is of steps, never of time, so a record fails or passes alike on every machine.
"""

from collections.abc import Callable
from typing import Any

from tamis.expression.limits import MAX_WORK
from tamis.expression.regex import Regex
from tamis.expression.values import Fault

_CHARACTERS_PER_STEP = 16
_STEPS_PER_CALL = 8


def weight(value: Any) -> int:
    """The steps to go through a value. A part held twice counts twice; the count stops past MAX_WORK."""
    total, pending = 1, [value]
    while pending and total <= MAX_WORK:
        value = pending.pop()
        if isinstance(value, (str, bytes)):
            total += len(value) // _CHARACTERS_PER_STEP
        elif isinstance(value, (list, tuple)):
            total += len(value)
            pending += [item for item in value if item.__class__ is not int]
        elif isinstance(value, dict):
            total += 2 * len(value)
            pending += value
            pending += value.values()
    return total


class Budget:
    __slots__ = ("_left",)

    def __init__(self) -> None:
        self._left = MAX_WORK

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise Fault(
                f"to finish within {MAX_WORK:,} steps", fix="loop over less, or use a Python function"
            )

    def weighed(self, value: Any) -> Any:
        self.spend(weight(value))
        return value

    def looped(self, items: Any, steps_each: int) -> Any:
        self.spend(steps_each * (len(items) if isinstance(items, list | tuple) else 1))
        return items

    def call(self, effort: int, operation: Callable[..., Any], *arguments: Any) -> Any:
        """Pays for the arguments before the operation runs, and for what it made afterwards."""
        taken = weight(arguments)
        self.spend(_STEPS_PER_CALL + effort * taken)
        if arguments and isinstance(pattern := arguments[-1], Regex):
            self.spend((taken - len(arguments)) * pattern.size // 8)  # at worst, all of it for each character
        result = operation(*arguments)
        if isinstance(result, str):
            self.spend(len(result) // _CHARACTERS_PER_STEP)
        elif isinstance(result, (list, dict)):
            self.spend(len(result))
        elif isinstance(result, Regex):
            self.spend(4 * result.size)
        return result
