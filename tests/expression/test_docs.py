"""docs/expressions.md follows the declarations, and its examples run. UPDATE_DOCS=1 rewrites it."""

import json
import os
import re
import sys
import textwrap

import pytest

from tamis.expression import limits
from tamis.expression.functions import CATEGORIES, FUNCTIONS
from tamis.expression.grok import PATTERNS
from tests.expression.support import Fails, check
from tests.support.machine import ROOT

PAGE = ROOT / "docs/expressions.md"
LIMITS = {
    "Characters in an expression": limits.MAX_LENGTH,
    "Levels of brackets, calls and operators; a run of `and`, `or` or `??` is one": limits.MAX_NESTING,
    "Numbers in a range, parts of a split text": limits.MAX_ITEMS,
    "Characters in a text that is built": limits.MAX_TEXT,
    "A whole result, powers and shifts included": limits.MAX_INTEGER,
    "Characters in a regular expression": limits.MAX_PATTERN,
    "Instructions in a compiled regular expression": limits.MAX_PATTERN_SIZE,
    "Captures in a grok pattern": limits.MAX_CAPTURES,
    "Characters in a date format": limits.MAX_DATE_FORMAT,
    "Steps for one record": limits.MAX_WORK,
}


def table(*rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def function_row(function):
    examples = (
        f"`{text}` → `{json.dumps(it, ensure_ascii=False)}`" for text, it in function.examples.items()
    )
    return f"`{function.signature}`", function.description, "<br>".join(examples)


def function_tables():
    for category in CATEGORIES:
        declared = [
            function for function in FUNCTIONS.values() if sys.modules[function.run.__module__] is category
        ]
        yield f"### {category.__doc__}\n\n" + table(
            ("Function", "Gives", "Example"), *map(function_row, declared)
        )


def test_the_page_is_current():
    parts = {
        "functions": "\n\n".join(function_tables()),
        "grok": textwrap.fill(", ".join(f"`{name}`" for name in sorted(PATTERNS)) + ".", 120),
        "limits": table(("What", "At most"), *((what, f"{most:,}") for what, most in LIMITS.items())),
    }
    fresh = PAGE.read_text(encoding="utf-8")
    for name, made in parts.items():
        before, _, after = re.split(f"<!-- /?{name} -->", fresh)
        fresh = f"{before}<!-- {name} -->\n\n{made}\n\n<!-- /{name} -->{after}"
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(fresh, encoding="utf-8")
    assert PAGE.read_text(encoding="utf-8") == fresh, "run this test with UPDATE_DOCS=1"


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_function_examples(function):
    assert function.description
    assert function.examples
    for text, expected in function.examples.items():
        assert f"{function.name}(" in text
        check(text, expected)


def test_the_examples_in_the_tables():
    page = PAGE.read_text(encoding="utf-8")
    record = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    tables = re.findall(r"\| Example \| Gives \|\n.*\n((?:\|.*\n)+)", page)
    assert len(tables) == 4
    for row in "".join(tables).splitlines():
        text, result = (cell.strip("`").replace(r"\|", "|") for cell in row[:-2].split(" | ")[-2:])
        check(text, Fails() if result == "fails" else json.loads(result), record)
