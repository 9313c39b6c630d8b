"""The targets of `set` and `remove`: paths of fixed names and indexes."""

import re

from tamis.expression.expression import parse
from tamis.expression.limits import MAX_NESTING
from tamis.expression.syntax import ExpressionError

_ROOT = re.compile(r"\$(?=[.\[]|\Z)|data(?=\[[\"'])|")
_STEP = re.compile(
    r"""(?:\A|(?<!\A)\.)(?P<name>[^.\[\]]+)
      | \[\s*(?:(?P<index>-?[0-9]{1,18})|(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'))\s*\]""",
    re.VERBOSE | re.DOTALL,
)


def parse_path(text: str) -> tuple[str | int, ...]:
    """`a.b`, `$.a.b`, `$["a.b"]`, `items[0].x` or `unit price` as its keys. Raises ExpressionError."""
    keys: list[str | int] = []
    place = root.end() if (root := _ROOT.match(text)) else 0
    while place < len(text) or not keys:
        if not (step := _STEP.match(text, place)):
            message = 'wanted the path to a field, such as a.b, items[0].name or $["a.b"]'
            raise ExpressionError(message, text, place, len(text))
        if len(keys) == MAX_NESTING:
            raise ExpressionError(f"a path has at most {MAX_NESTING} steps", text, *step.span())
        if step[0].startswith(". "):  # "No. of items" is hardly meant as a path
            message = f"a dot starts a nested field; for one name, write $[{text!r}]"
            raise ExpressionError(message, text, place, place + 1)
        keys.append(_key(step, text))
        place = step.end()
    return tuple(keys)


def _key(step: re.Match[str], text: str) -> str | int:
    if step["index"]:
        return int(step["index"])
    if step["name"]:
        return step["name"]
    try:
        return str(parse(step["text"]).tree.value)
    except ExpressionError as error:
        raise ExpressionError(error.message, text, *step.span("text")) from None
