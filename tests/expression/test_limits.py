"""Up to each limit an expression works; past it, it is refused."""

import pytest

from tamis.expression import ExpressionError, parse
from tamis.expression.limits import MAX_ITEMS, MAX_LENGTH, MAX_NESTING, MAX_TEXT
from tests.expression.support import Fails, check, evaluate

OUT_OF_STEPS = Fails("steps")


def test_length():
    assert evaluate("1".ljust(MAX_LENGTH)) == 1
    with pytest.raises(ExpressionError, match="at most 20,000 characters") as caught:
        parse("1" * (MAX_LENGTH + 1))
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    "layer",
    [
        "(@)",
        "[@]",
        "{a: @}",
        "-@",
        "not @",
        "@.a",
        "@ + $",
        "lower(@)",
        "$ ? 1 : @",
        "arr_find($, x, @)",
        "coalesce(@)",
        "case(@ => 1, $ => 1, _ => $)",
    ],
)
def test_nesting(layer):
    text = "$"
    for _ in range(MAX_NESTING - 1):
        text = layer.replace("@", text)
    assert "nested too deeply" not in parse(text).explain(None, None, {})
    with pytest.raises(ExpressionError, match="at most 100 levels"):
        parse(layer.replace("@", text))


def test_long_flat_expressions_are_not_nesting():
    check(" or ".join(f"$ == {n}" for n in range(1000)), True, 999)
    check(" ?? ".join(["$"] * 1000 + ["1"]), 1)
    check(f"case({''.join(f'$ == {n} => {n}, ' for n in range(1000))} _ => 0)", 999, 999)


def test_ranges():
    check(f"size_of(range({MAX_ITEMS}))", MAX_ITEMS)
    check(f"range({MAX_ITEMS + 1})", Fails("1,000,000"))
    check("0..$", Fails("1,000,000"), 10**30)
    check("$..$", Fails("64 bits"), 10**30)
    with pytest.raises(ExpressionError, match="1,000,000"):
        parse(f"0..{MAX_ITEMS}")


@pytest.mark.parametrize(
    "text", ["$ + $", "$ ~ $", "concat($, $)", "to_str([$, $])", 'str_replace($, "a", $)']
)
def test_built_text(text):
    check(text, Fails("16,000,000 characters"), "a" * (MAX_TEXT // 2 + 1))


def test_split():
    check('str_split($, ",")', Fails("1,000,000 parts"), "," * MAX_ITEMS)


def test_patterns():
    check('regex_match("a", $)', Fails("10,000 characters"), "a" * 10_001)
    check('regex_match("a", $)', Fails("regular expression"), r"\pL{1000}")
    check('regex_match("a", $)', Fails("50,000 instructions"), "[a-z]{1000}" * 51)


def tenfold(levels, innermost):
    """Each loop runs once, but holds the item of the loop around it ten times."""
    return "arr_foreach([[x, x, x, x, x, x, x, x, x, x]], x, " * levels + innermost + ")" * levels


@pytest.mark.parametrize(
    "text",
    [
        "arr_foreach(range(100000), a, arr_foreach(1..1000000, b, arr_foreach(range(1000000), c, 1)))",
        "arr_filter($.numbers, a, a in $.numbers)",
        "arr_filter($.numbers, a, $.text == $.text)",
        'arr_filter($.numbers, a, $.text contains "b")',
        'arr_filter($.numbers, a, $.text matches "/(a|b)*c{50}/")',
        "arr_filter($.numbers, a, {($.text): 1}[$.text] == 1)",
        "arr_foreach($.numbers, a, $.text)",
        f"arr_foreach([$.text], x, {tenfold(20, 'x')})",
        f"arr_foreach([$.text], x, {tenfold(20, 'x == x')})",
        f"arr_foreach([$.text], x, {tenfold(20, 'to_str(x)')})",
        "size_of([" + "range(1000000), " * 100 + "])",
    ],
    ids=lambda text: text[-60:],
)
def test_work(text, monkeypatch):
    monkeypatch.setattr("tamis.expression.budget.MAX_WORK", 1_500_000)  # the same verdicts, sooner
    check(text, OUT_OF_STEPS, {"numbers": list(range(20_000)), "text": "a" * 1_000_000})


def test_each_record_has_the_whole_budget():
    count = parse("size_of(arr_filter($, n, n >= 0 and n < 10))").bind({})
    numbers = list(range(400_000))
    assert [count(numbers) for _ in range(4)] == [10] * 4
