"""Decides whether a scalar's JSON in the input is another spelling of the value that a model holds."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

import msgspec
import pydantic

from tamis.formats import json

PARSED = frozenset({datetime, date, time, timedelta, UUID, Decimal})
"""The types whose values have many spellings, or fewer digits than their text."""


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def digits(number: Any) -> str:
    return json.encode_unchecked(number).decode()


def is_same(one: Any, other: Any) -> bool:
    """Whether two JSON scalars are equal, in type and to the last digit."""
    return bool(type(one) is type(other) and one == other) and (
        type(one) is not json.ExactFloat or one.text == other.text
    )


def is_spelling(original: Any, value: Any, written: Any) -> bool:
    """Whether `original` may stand for `written`, the model's own JSON for the value.

    It may not where a validator, a serializer or a coercion has changed the value or its JSON type.
    """
    if type(value) in PARSED:
        return (type(value) is Decimal or type(original) is type(written)) and all(
            comparable(value) in readings(text, type(value)) for text in (original, written)
        )
    if is_number(original) and is_number(written):
        with suppress(OverflowError):
            return bool(original == written or (isinstance(written, float) and float(original) == written))
    return False


def comparable(value: Any) -> Any:
    """Times are equal across time zones, but their texts do not say the same."""
    return (value, value.utcoffset()) if isinstance(value, datetime | time) else value


def readings(text: Any, kind: type) -> list[Any]:
    """What the decoders make of a scalar, as `comparable`s. msgspec rounds nanoseconds; pydantic cuts them off."""
    if kind not in PARSED:
        return [text] if is_number(text) else []
    if kind is Decimal and is_number(text):
        return [Decimal(digits(text)), Decimal(repr(float(text)))] if isinstance(text, float) else [text]
    found = []
    with suppress(ValueError):
        found.append(comparable(msgspec.convert(text, kind)))
    with suppress(ValueError):
        found.append(comparable(_adapter(kind).validate_python(text)))
    return found


@cache
def _adapter(kind: type) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)
