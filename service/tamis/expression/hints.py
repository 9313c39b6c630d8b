"""Messages for text that does not parse, with the fix for habits from other languages."""

import re

from tamis.expression.syntax import ExpressionError

# What the text before the place ends with, what stands at the place, and the advice. The first fit wins.
_HABITS = [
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
_AFTER_VALUE = [
    (r"=", "compare with ==; name a field in dict(name=...) or {name: ...}"),
    (r"(?:AND|OR|XOR|NOT|IN|And|Or|MATCHES|CONTAINS)\b", "operators are in lower case"),
    (r"(?i:is)\b", "compare with == or !=, as in $.name != null"),
    (r"(?i:like)\b", "test text with contains, starts with, ends with or matches"),
    (r"(?i:starts_?with|ends_?with)\b", "write starts with or ends with, in two words"),
    (r"if\b", "choose with condition ? a : b, or with case(...)"),
    (r"not\b", "only `not in` follows a value; else write not (a contains b)"),
]
_CLOSERS = {"RPAR": ")", "RSQB": "]", "RBRACE": "}"}


def syntax_error(text: str, place: int | None, acceptable: set[str]) -> ExpressionError:
    """`place` is None where the text ends too early. `acceptable` names tokens of the grammar."""
    if place is None:
        end = len(text.rstrip())
        return ExpressionError(f"the expression ends too early: wanted {_wanted(acceptable)}", text, end, end)
    before, rest = text[max(0, place - 50) : place], text[place:]
    habits = _HABITS + [("", *habit) for habit in _AFTER_VALUE if "OPERATOR" in acceptable]
    for ending, here, advice in habits:
        if re.search(ending, before) and (found := re.match(here, rest, re.DOTALL)):
            return ExpressionError(advice, text, place, place + found.end())
    got = word[0] if (word := re.match(r"\w{1,40}", rest)) else rest[:1]
    return ExpressionError(f"wanted {_wanted(acceptable)}, got {got!r}", text, place, place + len(got))


def _wanted(acceptable: set[str]) -> str:
    if "PREFIX" in acceptable:
        return 'a value, such as $.name, 12 or "text"'
    if "NAME" in acceptable:
        return "a field's name"
    if "EQUAL" in acceptable:
        return "= and the field's value"
    if acceptable == {"COLON"}:
        return ": and a value"
    if closers := [closer for name, closer in _CLOSERS.items() if name in acceptable]:
        return f"an operator, a comma or {closers[0]}"
    if acceptable == {"ARROW"}:
        return "=> and a result, as in case(a > 1 => x, _ => y)"
    return "an operator or the end"
