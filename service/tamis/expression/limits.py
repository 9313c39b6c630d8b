"""The limits of the expression language, as listed in docs/expressions.md."""

MAX_LENGTH = 20_000
"""Characters in an expression."""

MAX_NESTING = 100
"""Levels of brackets, calls and operators. A chain of `and`, `or` or `??` is one level."""

MAX_ITEMS = 1_000_000
"""Items of a range, and parts of a split text."""

MAX_TEXT = 16_000_000
"""Characters in a text that an expression builds."""

MAX_WORK = 10_000_000
"""Steps for one record, as `budget.py` counts them."""

MAX_PATTERN = 10_000
"""Characters in a regular expression."""

MAX_PATTERN_SIZE = 50_000
"""Instructions in a compiled regular expression."""

MAX_CAPTURES = 200
"""Groups in a grok pattern."""

MAX_DATE_FORMAT = 200
"""Characters in a date format."""

MIN_INTEGER = -(2**63)
MAX_INTEGER = 2**63 - 1
