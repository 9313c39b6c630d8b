"""What a function is given, and what becomes of what it returns."""

import dataclasses
import datetime
import decimal
import json
import typing
from typing import TypedDict

import msgspec
import pydantic
import pytest

import tamis
from tests.support.job import Seen
from tests.support.offline import Offline, through


def step(operator, function, **settings):
    return {"operator": operator, "uses": function, **settings}


@dataclasses.dataclass
class AsDataclass:
    id: int
    price: float = 0.0


class AsStruct(msgspec.Struct):
    id: int
    price: float = 0.0


class AsPydantic(pydantic.BaseModel):
    id: int
    price: float = 0.0


class AsTypedDict(TypedDict):
    id: int


MODELS = [AsDataclass, AsStruct, AsPydantic]


def taking(annotation, body):
    def function(value):
        return body(value)

    function.__annotations__["value"] = annotation
    return function


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (str, '{"id": 1,  "x": "é"}'),
        (bytes, '{"id": 1,  "x": "é"}'.encode()),
        (dict, {"id": 1, "x": "é"}),
        (dict | None, {"id": 1, "x": "é"}),
        (AsTypedDict, {"id": 1, "x": "é"}),
        *((model, model(id=1)) for model in MODELS),
    ],
)
@pytest.mark.parametrize("first", [None, str, bytes, dict])
def test_a_function_gets_what_its_annotation_asks_for(annotation, expected, first):
    seen, record = [], '{"id": 1,  "x": "é"}'.encode()
    before = [step("filter", taking(first, lambda _: True))] if first else []
    outcome = through(
        [*before, step("filter", taking(annotation, lambda value: not seen.append(value)))], [record]
    )
    assert seen == [expected]
    assert outcome.raw == [record]


def test_the_four_operators_plain_and_async():
    async def odd(n: int) -> bool:
        return n % 2

    async def twice(n: int):
        yield n
        yield n + 100

    def not_three(n: int) -> int | None:
        return None if n == 3 else n

    async def boxed(n: int) -> dict:
        return {"n": n}

    chain = [step("filter", odd), step("flat-map", twice), step("filter-map", not_three), step("map", boxed)]
    outcome = through(chain, range(5))
    assert [value["n"] for value in outcome.values] == [1, 101, 103]
    assert [outcome.result.counters[name, "dropped"] for name in ("odd", "twice", "not_three")] == [3, 0, 1]


def test_negate_keeps_the_others():
    assert through([step("filter", lambda n: n > 1, negate=True)], range(4)).values == [0, 1]


def test_a_record_has_its_metadata_and_can_be_replaced():
    seen = []

    def rekey(record: tamis.Record[AsStruct]):
        seen.append(record)
        return record.replace(
            key=f"id-{record.value.id}", headers=[*record.headers, ("by", "me")], timestamp=5
        )

    given = Seen(b'{"id": 7,   "price": 1.50}', b"k", [("h", b"\x80")], 1000)
    with Offline([step("map", rekey)]) as service:
        outcome = service.send([given], partition=3)
    assert seen == [tamis.Record(AsStruct(7, 1.5), "k", [("h", b"\x80")], 1000, "in", 3, 0)]
    assert outcome.out == [Seen(given.value, b"id-7", [("h", b"\x80"), ("by", b"me")], 5)]


def test_a_record_built_anew_keeps_the_timestamp():
    outcome = through([step("map", lambda n: tamis.Record(n + 1, key=n))], [Seen(b"1", timestamp=99)])
    assert outcome.out == [Seen(b"2", b"1", [], 99)]


def test_context_and_resources_are_passed_by_name():
    events = []

    @tamis.resource
    def rate(context):
        events.append("open")
        yield context["rate"]
        events.append("close")

    @tamis.resource
    async def suffix(rate):
        yield f"@{rate}"

    def tax(n: int, rate, suffix, context) -> list:
        return [n * rate, suffix, context["rate"]]

    options = {"functions": {"rate": rate, "suffix": suffix}, "top": {"context": {"rate": 2}}}
    assert through([step("map", tax), step("filter", lambda _, rate: rate)], [1], **options).values == [
        [2, "@2", 2]
    ]
    assert events == ["open", "close"]


@pytest.mark.parametrize(
    "error", [ValueError("no"), StopIteration("no"), SystemExit("no"), KeyboardInterrupt("no")]
)
def test_a_failing_record_goes_alone(error):
    def check(n: int) -> int:
        if n == 3:
            raise error
        return n * 10

    outcome = through([step("map", check)], [b"1", b"2", b" 3 ", b"4"])
    assert outcome.values == [10, 20, 40]
    (letter,) = outcome.letters
    assert (letter.message.value, letter.step, letter.origin) == (b" 3 ", "check", "in:0:2")
    assert letter.error == f"{type(error).__name__}: no"
    assert letter.raised_at == f"test_functions.py:{check.__code__.co_firstlineno + 2}"


@pytest.mark.parametrize(
    ("operator", "result", "message"),
    [
        ("map", None, "the function returned None"),
        ("map", {"a": [1, {"b": float("nan")}]}, "$.a[1].b is NaN"),
        ("map", AsStruct(1, float("inf")), "$.price is NaN or infinite"),
        ("map", AsPydantic(id=1, price=float("nan")), "$.price is NaN"),
        ("map", object(), "type object cannot be written as JSON"),
        ("map", {"a": "\ud800"}, "cannot be written as JSON"),
        ("map", tamis.Record(None), "use tamis.TOMBSTONE"),
        ("map", tamis.Record(1, timestamp="noon"), "a timestamp should be"),
        ("map", tamis.Record(1, headers=[(1, b"")]), "a header's name should be text"),
        ("flat-map", "abc", "must return a list"),
        ("flat-map", None, "must return a list"),
    ],
)
def test_a_result_that_cannot_be_published_is_an_error(operator, result, message):
    outcome = through([step(operator, lambda n: result if n else [0])], [1, 0])
    assert len(outcome.out) == 1
    assert message in outcome.errors[0]


@pytest.mark.parametrize("model", MODELS)
def test_a_record_that_does_not_fit_the_model_fails_and_names_the_field(model):
    outcome = through([step("filter", taking(model, bool))], [{"id": 1}, {"id": "x"}, b"{", {"id": 2}])
    assert outcome.values == [{"id": 1}, {"id": 2}]
    assert [letter.step for letter in outcome.letters] == ["function", "source:in"]
    assert f"does not fit {model.__name__}" in outcome.errors[0]
    assert "id" in outcome.errors[0]


def test_a_map_keeps_every_digit_and_escapes_nothing():
    def mark(value: dict) -> dict:
        return value | {"twice": value["price"] * 2}

    given = (
        '{"id":9007199254740993,"big":18446744073709551617,"price":12345678901234567.89,"far":1e999,"s":"é"'
    )
    (out,) = through([step("map", mark)], [given.encode() + b"}"]).raw
    assert out.decode() == given + ',"twice":2.4691357802469136e16}'


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("operator", ["map", "flat-map"])
def test_a_returned_model_keeps_what_it_does_not_declare(model, operator):
    def renumber(order):
        order.id += 1
        return [order] if operator == "flat-map" else order

    given = b'{"note":{"a":1},"id":1,"price":12345678901234567.89}'
    assert through([step(operator, taking(model, renumber))], [given]).raw == [
        given.replace(b'"id":1', b'"id":2')
    ]


def test_undeclared_fields_follow_their_items_when_a_list_is_sorted_and_edited():
    class Order(msgspec.Struct):
        items: list[AsStruct]

    def tidy(order: Order) -> Order:
        order.items = sorted((item for item in order.items if item.id != 2), key=lambda item: item.id)
        for item in order.items:
            item.price += 1
        return order

    items = [{"id": n, "price": 10.0 * n, "sku": f"s{n}"} for n in (3, 2, 1)]
    expected = [{"id": 1, "price": 11.0, "sku": "s1"}, {"id": 3, "price": 31.0, "sku": "s3"}]
    assert through([step("map", tidy)], [{"items": items}]).values == [{"items": expected}]


def test_another_model_is_a_projection():
    def project(order: AsStruct) -> AsDataclass:
        return AsDataclass(order.id)

    assert through([step("map", project)], [{"id": 1, "card": "4111"}]).values == [{"id": 1, "price": 0.0}]


def test_each_function_converts_what_the_last_one_returned():
    def first(value: dict) -> AsPydantic:
        return AsPydantic(id=value["n"])

    def second(value: dict) -> dict:
        return value | {"at": datetime.date(2026, 1, 2)}

    def third(value: AsStruct) -> AsStruct:
        return msgspec.structs.replace(value, price=2.5)

    chain = [step("map", function) for function in (first, second, third)]
    assert through(chain, [{"n": 1}]).values == [{"id": 1, "price": 2.5, "at": "2026-01-02"}]


def test_text_results_are_written_raw():
    def line(order: dict) -> str:
        return f"{order['id']},ok"

    assert through([step("map", line)], [{"id": 1}]).raw == [b"1,ok"]


def test_a_function_that_reuses_one_object_still_gives_each_record_its_own_result():
    product = {"name": "mug"}

    def lookup(order: dict) -> dict:
        product["quantity"] = order["quantity"]
        return product

    def lines(order: dict):
        for n in (1, 2):
            order["line"] = n
            yield order

    outcome = through([step("map", lookup), step("flat-map", lines)], [{"quantity": 5}, {"quantity": 6}])
    assert [(value["quantity"], value["line"]) for value in outcome.values] == [
        (5, 1),
        (5, 2),
        (6, 1),
        (6, 2),
    ]


def test_sinks_and_dead_letters_never_see_each_others_edits():
    def prepare(value: dict) -> dict:
        value["tags"].append("shared")
        return value

    def edit(value: dict) -> dict:
        value["tags"].append("edited")
        return value

    def edit_and_fail(value: dict) -> dict:
        value["tags"].append("spoilt")
        raise ValueError

    sinks = [
        {"type": "topic", "id": "a", "transforms": [step("map", edit)]},
        {"type": "topic", "id": "b", "transforms": [step("map", edit_and_fail)]},
        {"type": "topic", "id": "out"},
    ]
    outcome = through([step("map", prepare)], [{"tags": []}], topics={"a": {}, "b": {}}, sinks=sinks)
    assert outcome.sink("a")[0].json == {"tags": ["shared", "edited"]}
    assert outcome.values == [{"tags": ["shared"]}]
    assert [(letter.entry, json.loads(letter.message.value)) for letter in outcome.letters] == [
        ("sink:b", {"tags": ["shared"]})
    ]


def test_a_filter_may_change_its_argument(caplog):
    def sneaky(value: dict) -> bool:
        value["seen"] = True
        return True

    outcome = through([step("filter", sneaky), step("map", lambda value: value)], [{"a": 1}])
    assert (outcome.values, outcome.errors, caplog.text) == ([{"a": 1}], [], "")


def test_a_dead_letter_after_a_flat_map_holds_the_element():
    def words(line: str) -> list[str]:
        return line.split()

    def number(word: str) -> int:
        return int(word)

    outcome = through([step("flat-map", words), step("map", number)], [b"1 two 3"])
    assert outcome.raw == [b"1", b"3"]
    assert [(letter.entry, letter.form, letter.message.value) for letter in outcome.letters] == [
        ("after:words", "text", b"two")
    ]


def test_an_endless_flat_map_is_refused():
    def endless(n: int):
        while True:
            yield "x" * 100_000
            if n:
                return

    outcome = through([step("flat-map", endless)], [0, 1])
    assert (len(outcome.out), outcome.errors) == (1, ["one record gives more than the limit of 64 MiB"])


def test_a_decorated_function_is_still_a_plain_function():
    def double(n):
        return 2 * n

    assert tamis.map(double) is double
    assert tamis.map(timeout="5s")(double)(2) == 4


class Line(pydantic.BaseModel):
    n: int


class Basket(pydantic.BaseModel):
    id: int = pydantic.Field(0, validation_alias="basketId")
    price: decimal.Decimal = decimal.Decimal(1)
    tags: set[int] = set()
    lines: list[Line] = []
    extra: dict = {}
    card: str = pydantic.Field("", exclude=True)
    name: typing.Annotated[str, pydantic.AfterValidator(str.strip)] = ""
    at: datetime.datetime | None = None

    @pydantic.field_validator("lines")
    @classmethod
    def in_order(cls, lines):
        return sorted(lines, key=lambda line: line.n)


@pytest.mark.parametrize(
    ("given", "change", "expected"),
    [
        ({"tags": [3, 1, 2]}, "basket.tags.discard(1)", {"tags": [2, 3]}),
        (
            {"lines": [{"n": 2, "sku": "two"}, {"n": 1, "sku": "one"}]},
            "basket.lines[0].n += 10",
            {"lines": [{"n": 11, "sku": "one"}, {"n": 2, "sku": "two"}]},
        ),
        ({"price": 19.9}, "basket.price *= 2", {"price": 39.8}),
        ({"price": "19.90"}, "basket.price *= 2", {"price": "39.8"}),
        ({"name": " Bob ", "card": "4111", "other": 1}, "pass", {"name": "Bob", "other": 1}),
        ({"at": "2026-01-02T03:04:05.000+00:00"}, "pass", {"at": "2026-01-02T03:04:05.000+00:00"}),
        ({"price": "19.90"}, "pass", {"price": "19.90"}),
        ({"basketId": 1}, "basket.id += 1", {"id": 2}),
        ({}, "basket.extra['v'] = float('nan')", None),
    ],
)
def test_an_edit_to_a_pydantic_model_is_what_comes_out(given, change, expected):
    def edit(basket: Basket) -> Basket:
        exec(change)
        return basket

    outcome = through([step("map", edit)], [given])
    defaults = {"id": 0, "price": 1, "tags": [], "lines": [], "extra": {}, "name": "", "at": None}
    assert outcome.values == ([defaults | expected] if expected else [])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("space", [b"\n", b" ", b"\r\n  "])
def test_space_after_a_record_does_not_matter(model, space):
    assert through(
        [step("map", taking(model, lambda order: order))], [b'{"id":1,"price":2.0}' + space]
    ).values == [{"id": 1, "price": 2.0}]


def test_a_result_is_taken_before_the_next_call_can_change_what_it_holds():
    seen = {"n": 0}

    def count(order: dict) -> dict:
        seen["n"] += 1
        return {"seen": seen}

    assert [value["seen"]["n"] for value in through([step("map", count)], [{}] * 3).values] == [1, 2, 3]


def test_a_map_edits_its_own_copy_of_what_the_last_one_shared():
    defaults = {"from": "web"}

    def mark(order: dict) -> dict:
        order["meta"]["id"] = order["id"]
        return order

    outcome = through(
        [step("map", lambda order: order | {"meta": defaults}), step("map", mark)], [{"id": 0}, {"id": 1}]
    )
    assert [value["meta"]["id"] for value in outcome.values] == [0, 1]


@pytest.mark.parametrize("operator", ["filter", "map"])
@pytest.mark.parametrize(
    "odd", [lambda: {}.keys(), lambda: 10**5000, lambda: (loop := [], loop.append(loop))[0]]
)
def test_a_result_that_cannot_be_copied_or_shown_fails_alone(operator, odd):
    chain = [step("map", lambda n: {"v": odd() if n else n}), step(operator, lambda value: value)]
    outcome = through(chain, [1, 0])
    assert (outcome.values, len(outcome.letters)) == ([{"v": 0}], 1)


def test_a_forgotten_await_is_no_verdict():
    async def is_allowed(value):
        return False

    outcome = through([step("filter", lambda value: is_allowed(value))], [1])
    assert outcome.errors == ["the filter returned a coroutine, which is no answer; add `await`"]


def test_a_bytearray_is_bytes_after_a_fork_too():
    def copy(value: bytes) -> bytes:
        return bytearray(value)

    sinks = [{"type": "topic", "id": topic} for topic in ("out", "other")]
    assert through([step("map", copy)], [b"hello"], topics={"other": {}}, sinks=sinks).raw == [b"hello"]


def test_secrets_in_the_context_are_masked_at_any_depth():
    def leak(value, context):
        raise ValueError(context)

    context = {
        "tokens": ["first-one"],
        "credentials": {"pwd": "second-one"},
        "db": ["pg://me:third-one@db"],
        "rate": "plain",
    }
    (error,) = through([step("map", leak)], [1], top={"context": context}).errors
    assert ("-one" in error, "plain" in error) == (False, True)
