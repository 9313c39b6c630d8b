"""The `assert` operator."""

from functools import cached_property
from typing import ClassVar, Literal

from pydantic import Field

from tamis.batch.batch import Batch
from tamis.batch.metadata import as_record
from tamis.errors import RecordError
from tamis.steps.base import Example, Operator, OperatorContext, Step
from tamis.steps.expressions import Columns, Expr
from tamis.steps.traits import Traits


class Assert(Operator):
    """Like a filter, but a record that does not pass is an error, not a drop."""

    operator: Literal["assert"] = "assert"
    expression: Expr = Field(description="What must be true")
    message: str | None = Field(None, description="The start of the error's text")

    positional: ClassVar = ("expression", "message")
    example: ClassVar = Example(
        "expression: $.amount > 0\nmessage: not positive",
        given=[{"amount": 5}, {"amount": -5}],
        expected=[{"amount": 5}],
        dead_letters=1,
    )

    @cached_property
    def traits(self) -> Traits:
        return Traits(changes_value=False)

    def build(self, ctx: OperatorContext) -> Step:
        return _Assert(self, ctx)


class _Assert(Step):
    def __init__(self, operator: Assert, ctx: OperatorContext) -> None:
        self.operator, self.context = operator, ctx.context
        self.columns = Columns([operator.expression], ctx.context)

    def process(self, batch: Batch) -> None:
        (verdicts,) = self.columns.of(batch)
        batch.fail(
            {
                index: self._error(batch, index)
                for index, verdict in enumerate(verdicts)
                if verdict is not True
            }
        )

    def _error(self, batch: Batch, index: int) -> RecordError:
        try:
            record = as_record(
                batch.values()[index], batch.messages[index], batch.tp(index), batch.input.keys
            )
            reason = self.operator.expression.explain(record.value, record, self.context)
        except RecordError as error:
            reason = str(error)
        return RecordError(f"{self.operator.message or 'assertion failed'}: {reason}")
