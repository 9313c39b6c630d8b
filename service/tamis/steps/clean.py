"""The `clean` operator."""

from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import Field

from tamis.batch.batch import Batch
from tamis.formats.values.text import clean
from tamis.steps.base import Example, Operator, OperatorContext, Step
from tamis.steps.fields import FieldStep
from tamis.steps.traits import Traits


class Clean(Operator):
    """Tidies text: trims it, turns each run of white space into one space, and normalises Unicode (NFC).

    No-break spaces count as white space; zero-width spaces and byte-order marks are removed. A field whose
    text is then empty becomes null. Field names, numbers and booleans stay as they are.
    """

    operator: Literal["clean"] = "clean"
    fields: list[str] | None = Field(
        None,
        min_length=1,
        description="Names or paths, such as `offer.title`. Default: all text, at any depth",
    )

    positional: ClassVar = ("fields",)
    example: ClassVar = Example(
        "", given=[{"name": "  Ana   Lind ", "note": " "}], expected=[{"name": "Ana Lind", "note": None}]
    )

    @cached_property
    def traits(self) -> Traits:
        return Traits(has_maskable_errors=True)

    def build(self, ctx: OperatorContext) -> Step:
        return _Clean(self.fields or ())


class _Clean(FieldStep):
    def process(self, batch: Batch) -> None:
        batch.replace(batch.try_map(self._some if self.fields else _whole, batch.plain_values()), plain=True)

    def _some(self, value: Any) -> Any:
        for field in self.fields:
            if found := field.find(value):
                holder, name = found
                holder[name] = clean(holder[name])
        return value


def _whole(value: Any) -> Any:
    """A record that is only blank text stays text, as a null record would be a delete."""
    return clean(value) or "" if isinstance(value, str) else clean(value)
