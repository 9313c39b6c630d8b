"""Text without what cannot be seen."""

import unicodedata
from typing import Any

from tamis.errors import RecordError
from tamis.formats import json

# Joiners (U+200C, U+200D) stay: they change how emoji and Persian are written.
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def clean_text(text: str) -> str | None:
    """Trimmed, in NFC, with one space for each run of white space. None if nothing is left."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split()) or None


def clean(value: Any) -> Any:
    """A copy in which all text, at any depth, is cleaned. Field names and other values stay."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):
        return {name: clean(each) for name, each in value.items()}
    if isinstance(value, list):
        return [clean(each) for each in value]
    return value


def to_text(value: Any) -> str:
    """Text as it is; a number or a boolean as JSON writes it."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise RecordError("expected one value, not an array or an object")
    return json.encode(value).decode()
