"""The `filter` operator."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, Literal

from pydantic import Field

from tamis.batch.batch import Batch
from tamis.expression import Expression, ExpressionError, parse, parse_path
from tamis.formats.json import encode
from tamis.records import Record
from tamis.steps.base import Example, OperatorContext, Step
from tamis.steps.calling.operator import FunctionOperator
from tamis.steps.calling.stateless import FunctionFilter
from tamis.steps.calling.with_state import WithState
from tamis.steps.expressions import Columns, Expr


class Filter(FunctionOperator):
    """Keeps or drops each record. What it keeps goes on unchanged.

    An expression keeps a record only when it is `true`, and null counts as false. Any other result drops the
    record, also under `negate`, and is counted apart.
    """

    operator: Literal["filter"] = "filter"
    expression: Expr | None = Field(None, description="Keep the record if this is true")
    field: str | None = Field(
        None,
        min_length=1,
        max_length=1000,
        description="Keep the record if the field with this name or path is true. Null, false, 0, empty, and "
        "the texts `0`, `false` and `no` in any case are false",
    )
    negate: bool = Field(False, description="Keep what would be dropped, and drop what would be kept")

    alternatives: ClassVar = ("expression", "field")
    edits: ClassVar = False
    example: ClassVar = Example(
        'expression: $.status == "paid" and $.amount > 10',
        given=[{"status": "paid", "amount": 25}, {"status": "open", "amount": 40}],
        expected=[{"status": "paid", "amount": 25}],
    )

    def build(self, ctx: OperatorContext) -> Step:
        if self.expression:
            return _ByExpression(self.expression, self.negate, ctx)
        if self.field is not None:
            return _ByField(self.field, self.negate)
        return (WithState if self.state else FunctionFilter)(self, ctx, negate=self.negate)


class _ByExpression(Step):
    def __init__(self, expression: Expression, negate: bool, ctx: OperatorContext) -> None:
        self.expression, self.negate, self.context = expression, negate, ctx.context
        self.columns = Columns([expression], ctx.context)

    def process(self, batch: Batch) -> None:
        (verdicts,) = self.columns.of(batch)
        if not set(map(type, verdicts)) <= {bool}:
            batch.notes["not_boolean"] = sum(
                verdict is not None and type(verdict) is not bool for verdict in verdicts
            )
        if self.negate:
            batch.keep([verdict is False or verdict is None for verdict in verdicts])
        else:
            batch.keep(
                [verdict is True for verdict in verdicts] if batch.notes.get("not_boolean") else verdicts
            )

    def why(self, record: Record[Any]) -> str:
        reason = self.expression.explain(record.value, record, self.context)
        return f"{reason} (`negate` is set)" if self.negate else reason

    why_passed = why

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        count = counts.get("not_boolean")
        return [f"dropped as the expression gave neither true nor false: {count:,}"] if count else []


class _ByField(Step):
    def __init__(self, field: str, negate: bool) -> None:
        self.field, self.negate = field, negate
        self.reader = _reader(field)
        self.columns = Columns([self.reader], {})

    def process(self, batch: Batch) -> None:
        (found,) = self.columns.of(batch)
        batch.keep([_is_true(verdict) != self.negate for verdict in found])

    def why(self, record: Record[Any]) -> str:
        if (found := self.reader.bind({})(record.value)) is None:
            return f"the field `{self.field}` is missing or null"
        verdict = "true (`negate` is set)" if self.negate else "false"
        return f"`{self.field}` counts as {verdict}: {encode(found).decode()}"


def _reader(field: str) -> Expression:
    """A field with that very name comes before the path that the name spells."""
    paths: list[tuple[str | int, ...]] = [(field,)]
    with suppress(ExpressionError):
        paths.append(parse_path(field))
    reads = ("$" + "".join(f"[{encode(step).decode()}]" for step in path) for path in dict.fromkeys(paths))
    return parse(" ?? ".join(reads))


def _is_true(found: Any) -> bool:
    return found.strip().lower() not in ("", "0", "false", "no") if isinstance(found, str) else bool(found)
