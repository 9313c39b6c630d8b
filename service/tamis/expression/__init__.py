"""The expression language of docs/expressions.md.

Source text goes through `parser` (builds a syntax tree), `checker` (resolves names and checks calls) and
`compiler` (generates a Python function). `operators`, `access` and `functions/` define the semantics;
`inline` only adds fast paths for common types.
"""

from tamis.expression.expression import Expression, parse, parse_call
from tamis.expression.nondeterminism import frozen
from tamis.expression.paths import parse_path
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
