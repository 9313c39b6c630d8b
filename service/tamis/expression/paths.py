"""Parses the target paths of `set` and `remove`, which consist of constant names and indexes."""

import re

from tamis.expression.expression import parse
from tamis.expression.limits import MAX_NESTING
from tamis.expression.syntax import ExpressionError

_ROOT = re.compile(r"\$(?=[.\[]|\Z)|data(?=\[[\"'])|")
_SEGMENT = re.compile(
    r"""(?:\A|(?<!\A)\.)(?P<name>[^.\[\]]+)
      | \[\s*(?:(?P<index>-?[0-9]{1,18})|(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'))\s*\]""",
    re.VERBOSE | re.DOTALL,
)


def parse_path(text: str) -> tuple[str | int, ...]:
    """Split a path into its keys. Raises ExpressionError.

    Examples: `a.b`, `$.a.b`, `$["a.b"]`, `items[0].x` and `unit price`.
    """
    keys: list[str | int] = []
    position = root.end() if (root := _ROOT.match(text)) else 0
    while position < len(text) or not keys:
        if not (segment := _SEGMENT.match(text, position)):
            message = 'wanted the path to a field, such as a.b, items[0].name or $["a.b"]'
            raise ExpressionError(message, text, position, len(text))
        if len(keys) == MAX_NESTING:
            raise ExpressionError(f"a path has at most {MAX_NESTING} steps", text, *segment.span())
        if segment[0].startswith(". "):  # "No. of items" is probably one field name
            message = f"a dot starts a nested field; for one name, write $[{text!r}]"
            raise ExpressionError(message, text, position, position + 1)
        keys.append(_key(segment, text))
        position = segment.end()
    return tuple(keys)


def _key(segment: re.Match[str], text: str) -> str | int:
    if segment["index"]:
        return int(segment["index"])
    if segment["name"]:
        return segment["name"]
    try:
        return str(parse(segment["text"]).tree.value)
    except ExpressionError as error:
        raise ExpressionError(error.message, text, *segment.span("text")) from None
