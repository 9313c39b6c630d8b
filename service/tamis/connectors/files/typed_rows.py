"""A source's `schema`, applied to rows of JSON."""

from collections.abc import Mapping

from tamis.coercion import Converter, convert_fields
from tamis.errors import RecordError
from tamis.formats import json


def typed_row(payload: bytes, converters: Mapping[str, Converter]) -> bytes:
    """Convert a JSON row's fields to the types of the source's `schema`. Raises RecordError."""
    if not isinstance(row := json.decode(payload), dict):
        raise RecordError("`schema` types fields, and this value is not an object")
    convert_fields(row, converters)
    return json.encode(row)
