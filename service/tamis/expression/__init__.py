"""The expression language of docs/expressions.md.

Text goes through `parser` (a syntax tree), `checker` (names and calls) and `compiler` (a Python function).
`operators`, `access` and `functions/` say what the language does; `inline` only makes common cases quick.
"""

from tamis.expression.expression import Expression, parse, parse_call
from tamis.expression.paths import parse_path
from tamis.expression.sources import frozen
from tamis.expression.syntax import ExpressionError
from tamis.expression.values import truthy, type_name

__all__ = [
    "Expression",
    "ExpressionError",
    "frozen",
    "parse",
    "parse_call",
    "parse_path",
    "truthy",
    "type_name",
]
