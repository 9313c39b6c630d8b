"""An aggregate's input and output: records to keys and totals, and those to results."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import itemgetter
from typing import Any

from tamis.batch.batch import Batch
from tamis.batch.metadata import new_key
from tamis.expression import Expression
from tamis.formats import json
from tamis.formats.converters import KEY
from tamis.steps.base import OperatorContext
from tamis.steps.expressions import Columns
from tamis.steps.stateful.keyed import Check, key_check, prepared
from tamis.steps.stateful.totals import Total

Totals = Sequence[Any]
"""One total for each of the aggregate's values."""


@dataclass(frozen=True)
class Measure:
    """One of an aggregate's values: a function and its argument."""

    text: str
    total: Total
    argument: Expression | None

    def __str__(self) -> str:
        return self.text


class Groups:
    """Evaluates an aggregate's groups and measures.

    The state's key is the group's value as JSON, or an array of them if there is not exactly one.
    """

    def __init__(
        self,
        group_by: Mapping[str, Expression],
        values: Mapping[str, Measure],
        time: Expression | None,
        ctx: OperatorContext,
    ) -> None:
        self.names, self.measures, self.step = list(group_by), dict(values), ctx.name
        expressions = [*group_by.values(), *(measure.argument for measure in values.values()), time]
        self.columns = Columns([expression for expression in expressions if expression], ctx.context)
        self.empty: Totals = [measure.total.empty for measure in values.values()]
        combiners = [measure.total.combine for measure in values.values()]
        first = combiners[0]
        self.combine: Callable[[Totals, Totals], Totals] = (
            (lambda left, right: (first(left[0], right[0]),))
            if len(combiners) == 1
            else lambda left, right: [combine(a, b) for combine, a, b in zip(combiners, left, right)]
        )

    def read(
        self, batch: Batch, time_check: Callable[[Batch, Sequence[Any] | None], Check] | None = None
    ) -> tuple[Sequence[bytes], Sequence[Totals], Sequence[int]]:
        """Return each record's key, its own totals, and its time if asked for.

        Records that cannot give them fail.
        """
        columns = iter(self.columns.of(batch))
        if not (count := len(batch)):
            return [], [], []
        groups = [next(columns) for _ in self.names]
        checks = [key_check(groups[0] if len(groups) == 1 else list(map(list, zip(*groups))) or [[]] * count)]
        for measure in self.measures.values():
            lift = functools.partial(_lift, measure)
            checks.append((next(columns), lift) if measure.argument else ([1] * count, None))
        checks.append(time_check(batch, next(columns, None)) if time_check else ([0] * count, None))
        keys, *totals, times = prepared(batch, checks)
        return keys, list(zip(*totals)), times

    def results(
        self, keys: Sequence[bytes], totals: Sequence[Totals], **window: int
    ) -> list[tuple[Any, bytes]]:
        """The record's key and the value of each result."""
        groups, names = json.decode_all(keys), self.names
        if len(names) == 1:
            columns, record_keys = [groups], groups
        else:
            columns = list(map(list, zip(*groups)))
            record_keys = [dict(zip(names, group)) or self.step for group in groups]
        for number, measure in enumerate(self.measures.values()):
            columns.append(list(map(measure.total.result, map(itemgetter(number), totals))))
        fields, rows = [*names, *self.measures, *window], zip(*columns, *map(repeat, window.values()))
        values = json.encode_all(list(map(dict, map(zip, repeat(fields), rows))))
        return list(zip(map(new_key, record_keys, repeat(KEY)), values))


def _lift(measure: Measure, value: Any) -> Any:
    return measure.total.lift(value, f"`{measure.text}`")
