"""Public data with known answers, and the mistakes that hand-written cleaning scripts make."""

import csv
import json
from collections import Counter
from decimal import Decimal

import pytest

from tests.runtime.file_runs.support import flow, letters, read_lines, write_lines
from tests.support.machine import shared


def test_csv_spectrum(local, here):
    cases = sorted(shared("data/csv-spectrum").glob("*.csv"))
    assert len(cases) == 11
    for case in cases:
        flow(local, str(case), [], "out.json")
        assert here() == 0
        assert json.loads((local.folder / "out.json").read_bytes()) == json.loads(
            case.with_suffix(".json").read_bytes()
        )


@pytest.mark.parametrize(
    ("lookup", "how", "count"),
    [
        ("all", "inner", 21_207),
        ("all", "left_anti", 0),
        ("current", "inner", 20_526),
        ("current", "left_anti", 31),
    ],
)
def test_big_mac_joins(local, here, lookup, how, count):
    codes, database = str(shared("data/currency-codes.csv")), {"type": "sql", "url": "sqlite:///codes.db"}
    flow(local, codes, [], database | {"table": "codes"})
    here()
    lookups = {
        "all": {"type": "file", "path": codes},
        "current": database | {"query": "SELECT * FROM codes WHERE WithdrawalDate = ''"},
    }
    step = {"operator": "join", "lookup": lookup, "on": {"currency_code": "AlphabeticCode"}, "how": how}
    flow(local, str(shared("data/big-mac-prices.csv")), [step], "out.jsonl", top={"lookups": lookups})
    assert here() == 0
    assert len(rows := read_lines(local, "out.jsonl")) == count
    if count == 31:
        assert Counter(row["currency_code"] for row in rows) == {"VEF": 22, "HRK": 9}


def test_earthquakes_by_type(local, here):
    source = shared("data/earthquakes.jsonl")
    step = {"operator": "aggregate", "group_by": {"type": "$.type"}, "values": {"n": "count()"}}
    flow(local, str(source), [step], "out.jsonl")
    assert here() == 0
    counts = {row["type"]: row["n"] for row in read_lines(local, "out.jsonl")}
    assert counts == {"earthquake": 1679, "explosion": 15, "quarry blast": 13}


def test_web_prices_are_mostly_read_and_never_wrong(local, here):
    source = shared("data/web-prices.jsonl")
    flow(local, str(source), [{"operator": "coerce", "fields": {"price_raw": "price"}}], "out.jsonl")
    refused, given = here(), [json.loads(line) for line in source.read_text().splitlines()]
    rows = read_lines(local, "out.jsonl")
    read = [row for row in rows if row["price_raw"] is not None]
    assert all(Decimal(str(row["price_raw"])) == Decimal(row["expected_amount"]) for row in read)
    assert len(read) >= 0.9 * sum(row["expected_amount"] is not None for row in given)
    assert len(rows) + refused == len(given)


@pytest.mark.parametrize(
    ("step", "rows", "right"),
    [
        ({"key": "$.k"}, [{"k": None}, {}, {"k": None}], [0, 1, 2]),
        ({"key": "$.k"}, [{"k": each} for each in (1, "1", True, 2.1, 2.9, 1)], [0, 1, 2, 3, 4]),
        (
            {"key": "$.k", "keep": "latest", "order_by": "$.at"},
            [
                {"k": 1, "at": f"2024-03-05T{time}"}
                for time in ("10:00:00+02:00", "09:00:00Z", "10:30:00+02:00")
            ],
            [1],
        ),
    ],
)
def test_dedupe_passes_null_keys_keeps_types_apart_and_compares_instants(local, here, step, rows, right):
    write_lines(local, "in.jsonl", rows)
    flow(local, "in.jsonl", [{"operator": "dedupe"} | step], "out.jsonl")
    assert here() == 0
    assert (local.folder / "out.jsonl").read_text().splitlines() == [json.dumps(rows[each]) for each in right]


def test_sums_are_decimal_and_means_leave_nulls_out(local, here):
    write_lines(local, "in.jsonl", [{"p": 0.1}, {"p": 0.2}, {"p": None}])
    flow(
        local,
        "in.jsonl",
        [{"operator": "aggregate", "values": {"s": "sum($.p)", "m": "avg($.p)"}}],
        "out.csv",
    )
    assert here() == 0
    assert (local.folder / "out.csv").read_text() == "s,m\n0.3,0.15\n"


def test_latin_1_is_refused_with_a_reason_until_it_is_declared(local, here):
    (local.folder / "in.csv").write_bytes("id,name\n1,café\n2,tea\n".encode("latin-1"))
    flow(local, "in.csv", [], "out.jsonl")
    assert here() == 1 and "`encoding`" in letters(local)[0]["error"]
    flow(local, {"type": "file", "path": "in.csv", "encoding": "latin-1"}, [], "out.jsonl")
    assert here() == 0 and read_lines(local, "out.jsonl")[0]["name"] == "café"


def test_blank_lines_are_skipped_ragged_ones_refused_and_a_backslash_is_text(local, here):
    local.write("in.csv", 'a,b\n1,"C:\\"\n\n2\n3,x\n')
    flow(local, "in.csv", [], "out.jsonl")
    assert here() == 1
    assert read_lines(local, "out.jsonl") == [{"a": "1", "b": "C:\\"}, {"a": "3", "b": "x"}]
    (letter,) = letters(local)
    assert (letter["offset"], letter["value"]) == (4, "2") and letter["error"].startswith(
        "line 4: the header has 2"
    )


def test_a_repeated_header_name_is_refused(local):
    local.write("in.csv", "a,a\n1,2\n")
    flow(local, "in.csv", [], "out.jsonl")
    assert "the header has 'a' twice" in local.tamis("run", code=1).stderr


def test_exports_after_the_first_row_is_dropped(local, here):
    local.write("in.jsonl", '{"id": 0}\n\n{"id": 12345678901234567890, "a": -1}\n{"a": "=1+1", "id": 2}\n')
    steps = [{"operator": "filter", "expression": "$.id != 0"}, {"operator": "clean"}]
    flow(local, "in.jsonl", steps, "out.json", {"type": "file", "path": "out.csv", "columns": ["a", "id"]})
    assert here() == 0
    assert json.loads((local.folder / "out.json").read_text()) == [
        {"id": 12345678901234567890, "a": -1},
        {"id": 2, "a": "=1+1"},
    ]
    with (local.folder / "out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["a", "id"], ["-1", "12345678901234567890"], ["'=1+1", "2"]]
