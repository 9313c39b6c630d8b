"""Syntax error messages, with hints for syntax that users bring from other languages."""

import re

from tamis.expression.syntax import ExpressionError

# (regex for the text before the error, regex for the text at the error, hint). The first match wins.
_HINTS = [
    ("", r"/\*", "this comment is not closed with */"),
    ("", r"\"(?:[^\"\\]|\\.)*\\?\Z|'(?:[^'\\]|\\.)*\\?\Z", "this text is not closed with its quote"),
    ("", r"[“”‘’`]", "write text in straight quotes: \"...\" or '...'"),
    ("", r"=~", 'test a pattern with matches "/.../"'),
    (r"[=!<>]=\Z", r"=", "compare with == or ==="),
    ("", r"=>", "=> belongs in case(...); compare with >=, and write a loop as arr_filter(xs, x, x > 1)"),
    (r"<\Z", r">", "write != for 'is not equal to'"),
    (r"\$\Z", r"\w+", 'read a field as $.name or $["name"]'),
    (r"[\w\])$]\Z", r"\.[0-9]+", 'read an item as [0], and a field that starts with a digit as ["1st"]'),
    (r"\.\Z", r"[\"'@$]", 'read a field with such a name as ["name"]'),
    (r"\.\w+\Z", r"\(", "there are no methods: call a function, as in lower($.name)"),
    (r"matches\s*\Z", r"/", 'put the pattern in quotes: "/.../"'),
]
_HINTS_AFTER_VALUE = [
    (r"=", "compare with ==; name a field in dict(name=...) or {name: ...}"),
    (r"(?:AND|OR|XOR|NOT|IN|And|Or|MATCHES|CONTAINS)\b", "operators are in lower case"),
    (r"(?i:is)\b", "compare with == or !=, as in $.name != null"),
    (r"(?i:like)\b", "test text with contains, starts with, ends with or matches"),
    (r"(?i:starts_?with|ends_?with)\b", "write starts with or ends with, in two words"),
    (r"if\b", "choose with condition ? a : b, or with case(...)"),
    (r"not\b", "only `not in` follows a value; else write not (a contains b)"),
]
_CLOSERS = {"RPAR": ")", "RSQB": "]", "RBRACE": "}"}


def syntax_error(text: str, position: int | None, expected: set[str]) -> ExpressionError:
    """Build the error for a parse failure at `position`, which is None at an unexpected end of input.

    `expected` holds the names of the grammar's terminals that could have come next.
    """
    if position is None:
        end = len(text.rstrip())
        return ExpressionError(
            f"the expression ends too early: wanted {_describe_expected(expected)}", text, end, end
        )
    before, rest = text[max(0, position - 50) : position], text[position:]
    hints = _HINTS + [("", *entry) for entry in _HINTS_AFTER_VALUE if "OPERATOR" in expected]
    for before_pattern, error_pattern, hint in hints:
        if re.search(before_pattern, before) and (found := re.match(error_pattern, rest, re.DOTALL)):
            return ExpressionError(hint, text, position, position + found.end())
    got = word[0] if (word := re.match(r"\w{1,40}", rest)) else rest[:1]
    return ExpressionError(
        f"wanted {_describe_expected(expected)}, got {got!r}", text, position, position + len(got)
    )


def _describe_expected(expected: set[str]) -> str:
    if "PREFIX" in expected:
        return 'a value, such as $.name, 12 or "text"'
    if "NAME" in expected:
        return "a field's name"
    if "EQUAL" in expected:
        return "= and the field's value"
    if expected == {"COLON"}:
        return ": and a value"
    if closers := [closer for name, closer in _CLOSERS.items() if name in expected]:
        return f"an operator, a comma or {closers[0]}"
    if expected == {"ARROW"}:
        return "=> and a result, as in case(a > 1 => x, _ => y)"
    return "an operator or the end"
