"""Random expressions and records, and the rules that must hold for every pair of them."""

import copy
import re
from typing import Any

import msgspec

from tamis.expression import ExpressionError, parse
from tamis.expression.compiler import compile_tree
from tamis.expression.functions import FUNCTIONS
from tamis.expression.operators import BINARY
from tamis.formats import json
from tamis.records import Record
from tests.expression.support import outcome

SCALARS = [
    *(None, True, False, 0, 1, -1, 2, 7, 1.0, -0.0, 2.5, 2**53 + 1, 2**63 - 1, -(2**63), 10**400, 1e308),
    *(json.ExactFloat("0.10000000000000000001"), json.ExactFloat("1e999")),
    *("", "0", "1", "a", "ab", "é😀", "10.0.0.1", "2024-02-29T12:00:00Z", "http://a.b/c", "1:02:03"),
]
VALUES = [*SCALARS, [], [1, 2.5], ["a", "b"], [True], [None, 1, "a"], [[1], {"a": 1}], {}, {"a": 1, "b": {}}]
CONTEXT = {"n": 2, "s": "a", "ns": [1, 2], "ss": ["a", "ab"], "o": {"a": [1]}, "pattern": "/a/", "no": None}
FIELDS = ["$.a", "$.b", 'data["c"]', "$.a", "$.b", "$.a.a", "$.b[0]"]
LITERALS = [
    *("null", "true", "false", "0", "1", "-1", "2", "1.0", "2.5", "64", "9223372036854775807", "1e308"),
    *('""', '"a"', '"ab"', '"1"', '["a", "b"]', "[1, 2.5]", "[true]", "[]", "{a: 1}", "(1..3)"),
    *('"/a+/iu"', '"yyyy-MM-dd"', '"lt"', '"hour"', '"10.0.0.0/8"', '"%{INT:n:int}"'),
    *(f"context.{name}" for name in CONTEXT),
]
OTHERS = ["$", "context", "key", "headers", "headers.h", "headers.bad", "topic", "offset"]
OPERATORS = [*BINARY, "not in", "and", "or", "xor", "??", "?:", "==", "!=", "<", "in", "and", "or"]
STEADY_FUNCTIONS = sorted(FUNCTIONS.keys() - {"now", "random_long"})
_GENERATED_NAME = re.compile(r"global_\d+|__class__|get|startswith|endswith|field_\d+")
_RECORD_NAMES = {"key", "headers", "topic", "partition", "offset", "timestamp"}


def expression(pick, depth, items=()):
    """`pick` chooses one of a sequence."""

    def inner(more=()):
        return expression(pick, pick(range(depth)), (*items, *more))

    if depth == 0:
        return pick(pick([FIELDS, FIELDS, FIELDS, LITERALS, LITERALS, items or FIELDS, items or OTHERS]))
    shape = pick(["binary"] * 5 + ["call"] * 3 + ["prefix", "other"])
    if shape == "binary":
        return f"({inner()} {pick(OPERATORS)} {inner()})"
    if shape == "prefix":
        return f"({pick(['not ', '-', '+', '~'])}{inner()})"
    if shape == "other":
        form = pick(["(@ ? @ : @)", "case(@ => @, @ => @, _ => @)", "[@, @]", "{a: @, (@): @}", "(@)[@]"])
        return re.sub("@", lambda _: inner(), form)
    function = FUNCTIONS[pick(STEADY_FUNCTIONS)]
    count = pick([count for count in range(6) if function.accepts_count(count)])
    if function.loop:
        name = pick("xy")
        return f"{function.name}({', '.join([inner(), name, *(inner([name]) for _ in range(count - 2))])})"
    return f"{function.name}({', '.join(inner() for _ in range(count))})"


def value(pick):
    """Most records hold one type, or else nearly every expression would fail at its first operator."""
    pool = pick([VALUES, [None], [None, 0, 1, 7, -2, 2.5], [None, "", "a", "ab"], [None, True, False]])
    return {name: pick(pool) for name in "abc" if pick(range(8))}


def hold_to_the_rules(text, values):
    """Returns the outcomes: none if the text does not load."""
    try:
        parsed = parse(text)
    except ExpressionError as error:
        assert 1 <= error.line <= text.count("\n") + 1
        assert error.column >= 1
        return []
    context = copy.deepcopy(CONTEXT)
    quick, plain = parsed.bind(context), compile_tree(parsed.tree, text, context, inline=False)
    by_fields = _on_fields(parsed, context)
    _check_names(quick)
    outcomes = []
    for sample in values:
        before = repr(sample)
        record = Record(sample, key="k", headers=[("h", b"1"), ("bad", b"\xff")], topic="t", offset=3)
        outcomes.append(expected := outcome(plain, sample, record))
        for other in filter(None, [quick, by_fields]):
            got = outcome(other, sample, record)
            # A shortcut takes fewer steps than the plain way, so it may finish where that does not.
            assert got == expected or _is_unsteady(text) or " steps; " in str(expected[1]), (text, sample)
        if expected[0] == "failed":
            assert "cannot work with" not in expected[1], (text, sample)
        else:
            _check_json(quick(sample, record))
        assert repr(sample) == before, text
    assert parsed.explain(values[0], record, context)
    assert context == CONTEXT
    return outcomes


def _is_unsteady(text):
    return "now" in text or "random_long" in text


def _on_fields(parsed, context):
    if parsed.fields is None:
        return None
    attributes = {name: f"field_{index}" for index, name in enumerate(parsed.fields)}
    struct = msgspec.defstruct("Fields", [(name, Any, None) for name in attributes.values()])
    bound = parsed.bind_fields(context, attributes)
    _check_names(bound)
    return lambda whole, record: bound(struct(*map(whole.get, attributes)), record)


def _check_names(function):
    """The code names nothing that the author chose, and has no builtins to reach."""
    assert function.__globals__["__builtins__"] == {}
    pending = [function.__code__]
    while pending:
        code = pending.pop()
        assert all(name in _RECORD_NAMES or _GENERATED_NAME.fullmatch(name) for name in code.co_names)
        pending += [constant for constant in code.co_consts if isinstance(constant, type(code))]


def _check_json(result):
    pending = [result]
    while pending:
        part = pending.pop()
        assert type(part) in (type(None), bool, int, float, json.ExactFloat, str, list, dict)
        if isinstance(part, dict):
            assert all(type(key) is str for key in part)
        pending += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    json.encode(result)
