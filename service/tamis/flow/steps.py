"""One method for each operator."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Self, Unpack

from tamis.errors import ConfigError
from tamis.flow import options
from tamis.flow.options import Function


class Steps:
    """A first argument that is text is the step's `expression`; a function is its `uses`."""

    def _step(self, settings: Mapping[str, Any]) -> Self:
        raise NotImplementedError

    def _calling(self, operator: str, first: Function | str | None, settings: Mapping[str, Any]) -> Self:
        name = "expression" if isinstance(first, str) else "uses"
        if first is not None and name in settings:
            raise ConfigError(f"this {operator} has a first argument and `{name}`; give one of them")
        return self._step({"operator": operator, name: first, **settings})

    def filter(self, test: Function | str | None = None, /, **settings: Unpack[options.Filter]) -> Self:
        """Keep or drop each record."""
        return self._calling("filter", test, settings)

    def map(self, change: Function | str | None = None, /, **settings: Unpack[options.Map]) -> Self:
        """Give one record for each record."""
        return self._calling("map", change, settings)

    def filter_map(
        self, change: Function | str | None = None, /, **settings: Unpack[options.FunctionStep]
    ) -> Self:
        """Replace each value, and drop the record where the result is None."""
        return self._calling("filter-map", change, settings)

    def flat_map(
        self, split: Function | str | None = None, /, **settings: Unpack[options.FunctionStep]
    ) -> Self:
        """Send on each element of the result as a record of its own."""
        return self._calling("flat-map", split, settings)

    def assert_(self, expression: str, message: str | None = None, **settings: Unpack[options.Step]) -> Self:
        """Fail each record for which the expression is not true."""
        return self._step({"operator": "assert", "expression": expression, "message": message, **settings})

    def clean(self, fields: Sequence[str] | None = None, **settings: Unpack[options.Step]) -> Self:
        """Trim text, collapse its spaces and normalise its Unicode."""
        return self._step({"operator": "clean", "fields": fields, **settings})

    def coerce(
        self, fields: Mapping[str, options.FieldType | options.Coercion], **settings: Unpack[options.Step]
    ) -> Self:
        """Give fields a type."""
        return self._step({"operator": "coerce", "fields": fields, **settings})

    def validate(
        self, schema: Mapping[str, Any] | str | PathLike[str], **settings: Unpack[options.Step]
    ) -> Self:
        """Fail each record that does not fit a JSON Schema."""
        return self._step({"operator": "validate", "schema": schema, **settings})

    def join(self, lookup: str, on: Mapping[str, str], **settings: Unpack[options.Join]) -> Self:
        """Match each record with the rows of a lookup."""
        return self._step({"operator": "join", "lookup": lookup, "on": on, **settings})

    def dedupe(self, key: str, **settings: Unpack[options.Dedupe]) -> Self:
        """Let one record through for each key and period."""
        return self._step({"operator": "dedupe", "key": key, **settings})

    def aggregate(self, values: Mapping[str, str], **settings: Unpack[options.Aggregate]) -> Self:
        """Count, sum and the like for each group and window."""
        return self._step({"operator": "aggregate", "values": values, **settings})
