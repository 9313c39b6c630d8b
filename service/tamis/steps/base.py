"""What every operator shares: how it is declared, what it is given, and what it does to a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import (
    Field,
)

from tamis.batch.batch import Batch
from tamis.declarations import Model, Name, OnError
from tamis.functions.context import CallContext
from tamis.records import Record


@dataclass(frozen=True)
class OperatorContext(CallContext):
    """What a step gets when it is built."""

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

    def process(self, batch: Batch) -> None:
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

    def build(self, ctx: OperatorContext) -> Step:
        raise NotImplementedError
