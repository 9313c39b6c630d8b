"""The `filter-map` operator."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from tamis.expression import Expression
from tamis.records import Record
from tamis.steps.base import Step, Tools
from tamis.steps.batch import Batch
from tamis.steps.expressions import Columns, Expr
from tamis.steps.functions.settings import FunctionOperator
from tamis.steps.functions.steps import FunctionMap
from tamis.steps.functions.with_state import WithState


class FilterMap(FunctionOperator):
    """Replaces each record's value, and drops the record where the result is None or null."""

    operator: Literal["filter-map"] = "filter-map"
    expression: Expr | None = Field(None, description="The new value, or null")

    alternatives: ClassVar = ("expression",)

    def build(self, tools: Tools) -> Step:
        if self.expression:
            return _ByExpression(self.expression, tools)
        return (WithState if self.state else FunctionMap)(self, tools)


class _ByExpression(Step):
    def __init__(self, expression: Expression, tools: Tools) -> None:
        self.expression, self.columns = expression, Columns([expression], tools.context)

    def apply(self, batch: Batch) -> None:
        (results,) = self.columns.of(batch)
        batch.keep([each is not None for each in results])
        batch.replace([each for each in results if each is not None], plain=True)
        batch.freeze()  # an object may stand twice in a result, and a later map must change only one

    def why(self, record: Record[Any]) -> str:
        return f"`{self.expression.text.strip()}` was null"
