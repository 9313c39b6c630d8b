"""What a bound expression reads, what it leaves alone, and how it says why."""

from datetime import date
from decimal import Decimal

import pytest

from tamis.errors import RecordError
from tamis.expression import parse
from tamis.formats import json
from tests.expression.support import Fails, check, evaluate

HEADERS = [("a", b"1"), ("binary", b"\xff"), ("a", b"2"), ("none", None)]


def test_variables():
    metadata = {"key": {"id": 1}, "topic": "t", "partition": 2, "offset": 3, "timestamp": 4}
    check("[key.id, topic, partition, offset, timestamp]", [1, "t", 2, 3, 4], **metadata)
    check("key", Fails("the key", "UTF-8"), key=b"\xff")


def test_a_header_is_decoded_only_when_it_is_read():
    check(
        '[headers.a, headers["" ~ "a"], headers.none, headers.absent]',
        ["2", "2", None, None],
        headers=HEADERS,
    )
    check(
        "[exists(headers.binary), exists(headers.none), exists(headers.x)]",
        [True, True, False],
        headers=HEADERS,
    )
    check("headers.binary", Fails("'binary'", "UTF-8"), headers=HEADERS)
    check("headers", Fails("'binary'", "UTF-8"), headers=HEADERS)
    check("headers", {"a": "2", "binary": "ok", "none": None}, headers=[*HEADERS, ("binary", b"ok")])


def test_a_message_has_the_part_the_want_the_value_and_the_fix():
    with pytest.raises(RecordError) as caught:
        evaluate('$.ok and\n  data["age"] >= 18', {"ok": True, "age": "18"})
    assert str(caught.value) == (
        '`data["age"] >= 18`: wanted two numbers or two texts, got text ("18") and a number (18); '
        "use parse_int(...) or parse_float(...) to read a number from text"
    )


def test_a_message_shows_only_the_start_of_a_value():
    with pytest.raises(RecordError) as caught:
        evaluate("$ > 1", [{"a": "x" * 10_000}] * 10_000)
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize(
    "text",
    [
        "$.n == context.word",
        "$.s == context.word",
        "context.word",
        "lower(context.word) > 1",
        "arr_foreach([context.word], x, x * 2)",
        "hmac_sha256($.n, context.word)",
        "hmac_sha256($.s, [context.word])",
    ],
)
def test_the_context_is_never_quoted(text):
    assert "hunter2" not in parse(text).explain({"n": 1, "s": "a"}, None, {"word": "hunter2"})


@pytest.mark.parametrize(
    "text", ["[[1]]", "context.lists", "$.none ?? context.lists", "[context[$.name][0]]"]
)
def test_changing_a_result_does_not_change_the_next(text):
    function = parse(text).bind({"lists": [[1]]})
    function({"name": "lists"})[0].append(2)
    assert function({"name": "lists"}) == [[1]]


def test_long_numbers_compute_and_keep_their_digits():
    value = json.decode(b'{"n": 12345678901234567.89, "near": 0.49999999999999999999}')
    assert json.encode(evaluate("[$.n, to_str($.n), $.n > 1, round($.near)]", value)) == (
        b'[12345678901234567.89,"12345678901234567.89",true,0]'
    )


def test_python_values_count_as_their_json():
    value = {"tags": ("a", "b"), "price": Decimal("2.5"), "day": date(2024, 2, 29), "raw": b"abc"}
    check('["a" in $.tags, $.price * 2, $.day > "2024", upper($.raw)]', [True, 5.0, True, "ABC"], value)


def test_nothing_of_python_is_reachable():
    check("[$.__class__, context.__class__, headers.__class__, {}.get]", [None] * 4, {})
    check('"".__class__', Fails("an object"))
    check("$.real", Fails("cannot be written as JSON"), object())
    check("arr_foreach([1], budget, arr_foreach([2], record, [budget, record, offset]))", [[[1, 2, 0]]])


def test_only_record_errors_escape():
    loop = []
    loop.append(loop)
    check("$ == $", Fails("holds itself"), loop)
    check('deep_contains($, "a")', Fails("holds itself"), loop)
    with pytest.raises(RecordError):
        evaluate('$ matches "/a/"', "\ud800")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('$.status == "ok" and $.ms < 500', "`$.ms < 500` was false: 812"),
        ('$.status == "ok" and $.ms > 500', '`$.status == "ok"` was true: "ok"; `$.ms > 500` was true: 812'),
        ("$.ms < 1 or $.none > 1", "`$.ms < 1` was false: 812; `$.none > 1` was null: null"),
        ("$.ms < 1 or $.ms > $.limit or 1 / 0 > 1", "`$.ms > $.limit` was true: 812 and 5"),
        ("not $.flag", "`$.flag` was true"),
        (
            "case($.ms < 1 => true, $.flag => $.ms < 9, _ => true)",
            "`$.flag` was true; `$.ms < 9` was false: 812",
        ),
        ("$.ms < 1 ? true : false", "`$.ms < 1` was false: 812"),
        ('str_contains(upper($.status), "x")', '`str_contains(upper($.status), "x")` was false: "OK"'),
        ("exists($.ms.a)", "`exists($.ms.a)` was false"),
        ("dict(a=$.ms)", '`dict(a=$.ms)` was an object, not true or false: {"a": 812}'),
        ("false", "`false` was false"),
        (
            "$.ms / 0 > 1",
            "`$.ms / 0`: wanted a divisor other than 0; test it first, as in b != 0 ? a / b : null",
        ),
    ],
)
def test_explain(text, reason):
    assert parse(text).explain({"status": "ok", "ms": 812, "limit": 5, "flag": True}, None, {}) == reason
