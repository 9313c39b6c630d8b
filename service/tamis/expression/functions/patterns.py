"""Patterns"""

from typing import Any

from tamis.expression import grok, regex
from tamis.expression.functions.declaration import function
from tamis.expression.regex import Regex
from tamis.expression.values import as_text, leaves, require_text

_PREDICATE_OPTIONS: dict[str, Any] = {"prepare": {1: regex.compile_bare}, "boolean": True, "effort": 16}


@function(
    "regex_match(text, pattern)", {r'regex_match("AB-120", "[A-Z]{2}-\d+")': True}, **_PREDICATE_OPTIONS
)
def regex_match(text: Any, pattern: Regex) -> bool:
    """Whether the whole text matches. The pattern has no delimiters."""
    return text is not None and pattern.fullmatch(require_text(text))


@function(
    "regex_match_any(value, pattern)", {'regex_match_any(["x", "v2"], "v[0-9]")': True}, **_PREDICATE_OPTIONS
)
def regex_match_any(value: Any, pattern: Regex) -> bool:
    """Whether a scalar, or any scalar in nested arrays, matches as a whole. Numbers count as their text."""
    return any(pattern.fullmatch(as_text(leaf)) for leaf in leaves(value))


@function(
    "regex_search_any(value, pattern)",
    {'regex_search_any("a timeout", "time ?out")': True},
    **_PREDICATE_OPTIONS,
)
def regex_search_any(value: Any, pattern: Regex) -> bool:
    """As `regex_match_any`, but the match may be anywhere in the text."""
    return any(pattern.search(as_text(leaf)) for leaf in leaves(value))


@function(
    "grok(text, pattern)",
    {'grok("GET 200", "%{WORD:verb} %{INT:status:int}")': {"verb": "GET", "status": 200}},
    prepare={1: grok.compile_grok},
    effort=16,
)
def grok_captures(text: Any, pattern: grok.Grok) -> dict[str, Any] | None:
    """The named parts of the first match, or null if there is none. A null text gives `{}`."""
    return {} if text is None else pattern.captures(require_text(text))
