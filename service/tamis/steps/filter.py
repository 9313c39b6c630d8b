"""The `filter` operator."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from tamis.errors import RecordError
from tamis.expression import Expression
from tamis.formats.json import encode, kind_of
from tamis.records import Record
from tamis.steps.base import Step, Tools
from tamis.steps.batch import Batch
from tamis.steps.expressions import Columns, Expr
from tamis.steps.functions.settings import FunctionOperator
from tamis.steps.functions.steps import FunctionFilter
from tamis.steps.functions.with_state import WithState


class Filter(FunctionOperator):
    """Keeps or drops each record. What it keeps goes on unchanged.

    An expression keeps a record only when it is `true`, and null counts as false. Any other result drops the
    record, also under `negate`, and is counted apart.
    """

    operator: Literal["filter"] = "filter"
    expression: Expr | None = Field(None, description="Keep the record if this is true")
    field: str | None = Field(
        None,
        description="Keep the record if this field is true. Null, false, 0, empty, and the texts `0`, "
        "`false` and `no` in any case are false",
    )
    negate: bool = Field(False, description="Keep what would be dropped, and drop what would be kept")

    alternatives: ClassVar = ("expression", "field")
    changes_value: ClassVar = False

    def build(self, tools: Tools) -> Step:
        if self.expression:
            return _ByExpression(self.expression, self.negate, tools)
        if self.field is not None:
            return _ByField(self.field, self.negate)
        return (WithState if self.state else FunctionFilter)(self, tools, negate=self.negate)


class _ByExpression(Step):
    def __init__(self, expression: Expression, negate: bool, tools: Tools) -> None:
        self.expression, self.negate, self.context = expression, negate, tools.context
        self.columns = Columns([expression], tools.context)

    def apply(self, batch: Batch) -> None:
        (verdicts,) = self.columns.of(batch)
        if set(map(type, verdicts)) - {bool}:
            batch.notes["not_boolean"] = sum(each is not None and type(each) is not bool for each in verdicts)
        if self.negate:
            batch.keep([each is False or each is None for each in verdicts])
        else:
            batch.keep([each is True for each in verdicts] if batch.notes.get("not_boolean") else verdicts)

    def why(self, record: Record[Any]) -> str:
        reason = self.expression.explain(record.value, record, self.context)
        return f"{reason} (`negate` is set)" if self.negate else reason


class _ByField(Step):
    def __init__(self, field: str, negate: bool) -> None:
        self.field, self.negate = field, negate

    def apply(self, batch: Batch) -> None:
        batch.keep(batch.each(self._keeps, batch.plain_values()))

    def _keeps(self, value: Any) -> bool:
        if value is not None and type(value) is not dict:
            raise RecordError(f"`field` needs an object, but the value is {kind_of(value)}")
        found = (value or {}).get(self.field)
        if isinstance(found, str):
            found = found.strip().lower() not in ("", "0", "false", "no")
        return bool(found) != self.negate

    def why(self, record: Record[Any]) -> str:
        if self.field not in (record.value or {}):
            return f"the field `{self.field}` is missing"
        found = encode(record.value[self.field]).decode()
        return f"`{self.field}` counts as {'true (`negate` is set)' if self.negate else 'false'}: {found}"
