"""Fuzzes the expression language: parses, and evaluates what parses.

    pip install atheris
    python -m tests.expression.fuzz -max_total_time=600

A finding is any exception but the language's own two, a difference between the quick and the plain way, a
changed input, a result that is not JSON, a foreign name in the generated code, or a hang.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tamis"], exclude=["tamis.expression.budget"]):
    import tamis.expression.parser  # noqa: F401

from tamis.expression import ExpressionError, parse_call, parse_path
from tamis.expression.functions import FUNCTIONS
from tests.expression import generate

RECORDS = [{}, {"a": "ab", "b": 2, "c": [1, "a", None]}, {"a": {"a": 2.5}, "b": [True], "c": "2024-02-29"}]
OPTIONS = ["-max_len=400", "-len_control=0", "-timeout=60"]
GENERATED = b"\0"


def one_input(data):
    """An input is an expression's text or, after a zero byte, the choices that build a well-formed one."""
    if data.startswith(GENERATED):
        choices = iter(data[1:])

        def pick(options):
            return options[next(choices, 0) % len(options)]

        text = generate.expression(pick, 5)
        generate.hold_to_the_rules(text, [generate.value(pick) for _ in range(3)])
        return
    text = data.decode(errors="surrogateescape")
    generate.hold_to_the_rules(text, RECORDS)
    for read in (parse_call, parse_path):
        try:
            read(text)
        except ExpressionError as error:
            assert "^" in str(error)


def main():
    warnings.simplefilter("error")
    texts = [example for function in FUNCTIONS.values() for example in function.examples]
    texts += [f"$.a {operator} $.b" for operator in generate.OPERATORS]
    texts += ["case($.b > 1 => dict(a.b=1), _ => {a: [1]}) # c", '$.a matches "/[a]\\w #c/xu" /* c */']
    seeds = [text.encode() for text in texts] + [GENERATED + bytes(range(n, 256, 7)) for n in range(20)]
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(seeds):
            Path(corpus, str(index)).write_bytes(seed)
        atheris.Setup([sys.argv[0], *OPTIONS, *sys.argv[1:], corpus], one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
