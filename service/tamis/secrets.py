"""Keeps secrets out of logs, errors, dead letters and pages.

Text from a library or a user's exception may quote anything, so each way out passes it through `scrub`.
"""

import json
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

_SECRET_NAME = re.compile(r"passw|secret|token|credential|salt|(?:^|[_-]|api|access|private)key$", re.I)
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*):([^\s/]+)@")
_SHORTEST = 4  # masking a shorter text would garble messages and hide nothing
_known: list[str] = []  # the longest first, as one may hold another


def remember(secret: str) -> None:
    """Mask this text from now on, also where it is quoted for a URL, JSON or `repr`."""
    if len(secret) >= _SHORTEST:
        escaped = repr(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]
        forms = {*_known, secret, quote(secret, safe=""), quote_plus(secret), *escaped}
        _known[:] = sorted(forms, key=len, reverse=True)


def remember_named(values: Mapping[str, object]) -> None:
    """Remember the values whose names say that they are secret, and the passwords in URLs."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            remember_named(value)
        elif isinstance(value, str):
            if _SECRET_NAME.search(name) and not (value.isdigit() and len(value) < 8):
                remember(value)
            for _, password in _URL_PASSWORD.findall(value):
                remember(password)


def scrub(text: str) -> str:
    text = _URL_PASSWORD.sub(r"\1:***@", text) if "://" in text else text
    for secret in _known:
        text = text.replace(secret, "***")
    return text
