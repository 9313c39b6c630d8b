"""Text"""

import hmac
from typing import Any

from tamis.expression import operators
from tamis.expression.functions.declaration import function
from tamis.expression.limits import MAX_ITEMS
from tamis.expression.values import (
    EvaluationError,
    as_text,
    check_text_length,
    leaves,
    require_integer,
    require_text,
    type_name,
)


@function("upper(text)", {'upper("eu-west")': "EU-WEST"})
def upper(text: Any) -> str | None:
    """In upper case."""
    return None if text is None else require_text(text).upper()


@function("lower(text)", {'lower("ÉCOLE")': "école"})
def lower(text: Any) -> str | None:
    """In lower case."""
    return None if text is None else require_text(text).lower()


@function("str_contains(text, part)", {'str_contains("Kafka", "kaf")': False}, boolean=True)
def str_contains(text: Any, part: Any) -> Any:
    """The same as `text contains part`. Letter case counts."""
    return operators.BINARY["contains"](text, part)


@function(
    "deep_contains(value, part)",
    {'deep_contains({log: ["Refused"]}, "refuse")': True},
    boolean=True,
    effort=8,
)
def deep_contains(value: Any, part: Any) -> bool:
    """Whether a scalar at any depth holds `part`, in any letter case. Names of fields are not searched."""
    part = require_text(part).casefold()
    return any(part in as_text(leaf).casefold() for leaf in leaves(value, into_objects=True))


@function("str_replace(text, old, new)", {'str_replace("1.2.3", ".", "-")': "1-2-3"}, may_expand=True)
def str_replace(text: Any, old: Any, new: Any) -> str | None:
    """With every `old` replaced. `old` is not a pattern."""
    if text is None:
        return None
    source, old, new = require_text(text), require_text(old), require_text(new)
    check_text_length(len(source) + source.count(old) * (len(new) - len(old)))
    return source.replace(old, new)


@function("str_split(text, separator)", {'str_split("a,,b", ",")': ["a", "", "b"]}, may_expand=True)
def str_split(text: Any, separator: Any) -> list[str] | None:
    """The parts, empty ones too. An empty text gives `[]`, and a null separator `[text]`."""
    if text is None:
        return None
    source = require_text(text)
    if separator is None:
        return [source] if source else []
    if not (separator := require_text(separator)):
        raise EvaluationError("a separator that is not empty", fix="take single characters with substr(...)")
    if source.count(separator) >= MAX_ITEMS:
        raise EvaluationError(
            f"to split into at most {MAX_ITEMS:,} parts", fix="cut the text with substr(...)"
        )
    return source.split(separator) if source else []


@function("substr(text, start[, length])", {'substr("streams", 2, 3)': "rea", 'substr("streams", -3)': "ams"})
def substr(text: Any, start: Any, *length: Any) -> str | None:
    """A part, counted from 0. A negative start counts from the end."""
    if text is None:
        return None
    rest = require_text(text)[require_integer(start) :]
    if not length:
        return rest
    if (count := require_integer(length[0])) < 0:
        raise EvaluationError("a length of 0 or more", count, fix="work it out from size_of(...)")
    return rest[:count]


@function("concat(value, ...)", {'concat("id-", 42, null)': "id-42"}, may_expand=True)
def concat(*values: Any) -> str | None:
    """The values joined, each as `to_str` writes it. Nulls are skipped; only nulls give null."""
    texts = [as_text(value) for value in values if value is not None]
    check_text_length(sum(map(len, texts)))
    return "".join(texts) if texts else None


@function(
    "hmac_sha256(text, key)",
    {'substr(hmac_sha256("what do ya want for nothing?", "Jefe"), 0, 8)': "5bdcc146"},
    effort=4,
)
def hmac_sha256(text: Any, key: Any) -> str | None:
    """A keyed hash in hexadecimal, to mask a value and still join on it. The key cannot be empty."""
    if not isinstance(key, str) or not key:
        got = "empty text" if key == "" else type_name(key)  # never the key itself
        raise EvaluationError(
            f"text as the key, got {got}", fix='set it in the context, in quotes: "${MASK_KEY}"'
        )
    return None if text is None else hmac.digest(key.encode(), require_text(text).encode(), "sha256").hex()
