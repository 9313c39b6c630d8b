"""Masks secrets in logs, errors, dead letters and web pages.

A message from a library or from a user's exception may quote anything, so every output path passes it through
`scrub`.
"""

import json
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

_SECRET_NAME = re.compile(r"passw|secret|token|credential|salt|(?:^|[_-]|api|access|private)key$", re.I)
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*):([^\s/]+)@")
_MIN_SECRET_LENGTH = 4  # masking a shorter text would garble messages and hide nothing
_known: list[str] = []  # longest first, because one secret may contain another


def remember(secret: str) -> None:
    """Register a secret for masking, together with its URL-encoded, JSON-escaped and `repr` forms."""
    if len(secret) >= _MIN_SECRET_LENGTH:
        escaped = repr(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]
        forms = {*_known, secret, quote(secret, safe=""), quote_plus(secret), *escaped}
        _known[:] = sorted(forms, key=len, reverse=True)


def remember_named(value: object, *, is_secret: bool = False) -> None:
    """Register the strings under secret-looking keys, at any depth, and the passwords in URLs."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            remember_named(item, is_secret=is_secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list):
        for item in value:
            remember_named(item, is_secret=is_secret)
    elif isinstance(value, str):
        if is_secret and not (value.isdigit() and len(value) < 8):
            remember(value)
        for _, password in _URL_PASSWORD.findall(value):
            remember(password)


def scrub(text: str) -> str:
    text = _URL_PASSWORD.sub(r"\1:***@", text) if "://" in text else text
    for secret in _known:
        text = text.replace(secret, "***")
    return text
