import sqlite3
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tamis.connectors.sql import sqlite as sqlite_module
from tamis.connectors.sql.connector import SqlLookupSettings, SqlSinkSettings, SqlSourceSettings
from tamis.errors import ConfigError, RunError, Unavailable
from tamis.formats import json
from tests.support.postgres import PASSWORD
from tests.support.topics import output


@pytest.fixture
def sink(tmp_path):
    writers = []

    def make(db, table="t", append=False, **settings):
        writers.append(
            SqlSinkSettings(type="sql", url=db.url, table=table, **settings).open(tmp_path, append=append)
        )
        return writers[-1]

    yield make
    for writer in writers:
        writer.abort()


@pytest.fixture
def read(tmp_path):
    def rows(db, **settings):
        with closing(
            SqlSourceSettings(type="sql", url=db.url, **settings or {"table": "t"}).open(tmp_path)
        ) as reader:
            return [json.decode(payload) for rows in reader.batches() for payload in rows.payloads]

    return rows


def send(writer, *rows):
    """Bytes stand for the key of a tombstone."""
    keys = [row if isinstance(row, bytes) else None for row in rows]
    return writer.write(
        output("", [None if isinstance(row, bytes) else json.encode(row) for row in rows], keys=keys)
    )


def test_a_missing_table_is_created_and_gives_the_values_back(db, sink, read):
    name = 'it\'s "100%s" :x ?; DROP TABLE t'
    rows = [
        {"id": 2**62 + 1, name: "'); --", "n": 5, "ok": True, "tags": ["a", {"b": 1}], "code": "007"},
        {"id": 2**62 + 2, name: "é%s", "n": 5.5, "ok": False, "tags": "7", "code": ""},
    ]
    writer = sink(db, name, key=["id"])
    assert [send(writer, row) for row in rows] == [{}, {}]
    assert json.encode(read(db, table=name)) == json.encode(rows)


def test_a_table_of_ours_grows_with_late_fields_also_in_a_later_run(db, sink, read):
    send(sink(db, key=["id"]), {"id": 1, "felt": None})
    writer = sink(db, key=["id"])
    assert send(writer, {"id": 2, "felt": 3, "new": "x", "never": None}) == {}
    writer.finish()
    assert read(db) == [
        {"id": 1, "felt": None, "new": None, "never": None},
        {"id": 2, "felt": 3, "new": "x", "never": None},
    ]


def test_the_users_own_table_is_never_altered(db, sink, read):
    db.execute("CREATE TABLE t (id integer, name text)")
    refused = send(sink(db), {"ID": "1"}, {"id": 2, "nmae": "x"})
    assert "did you mean 'name'" in refused[1]
    assert send(sink(db, columns=["id"]), {"id": 3, "nmae": "x"}) == {}
    assert read(db) == [{"id": 1, "name": None}, {"id": 3, "name": None}]
    with pytest.raises(ConfigError, match="no column 'age'"):
        send(sink(db, columns=["id", "age"]), {"id": 1, "age": 2})
    with pytest.raises(ConfigError, match="unique index"):
        send(sink(db, key=["id"]), {"id": 1})


def test_an_empty_branch_creates_its_table_if_it_can(db, sink, read):
    sink(db, columns=["a"]).finish()
    assert read(db) == []
    (writer := sink(db, "other")).finish()
    assert "not created" in writer.notes()[0]


def test_upserts_touch_only_their_columns_and_keep_their_order(db, sink):
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text NOT NULL, stock integer)")
    refused = send(
        sink(db, key=["id"]),
        {"id": 1, "name": "a", "stock": 1},
        {"id": 2, "name": "b", "stock": 2},
        {"id": 1, "name": "c"},
        b"2",
        {"id": 2, "name": "d"},
        {"id": 2, "stock": 9},
        {"id": 3, "name": "e"},
        b'{"id": 3}',
        {"id": 4, "stock": 1},
        {"name": "no key"},
    )
    assert list(refused) == [8, 9]
    assert db.execute("SELECT * FROM t ORDER BY id") == [(1, "c", 1), (2, "d", 9)]


def test_tombstones_for_a_key_of_several_columns(db, sink, read):
    writer = sink(db, key=["a", "b"])
    assert send(writer, b'["x", 0]') == {}
    rows = [{"a": "x", "b": b} for b in range(3)]
    assert list(send(writer, *rows, b'["x", 0]', b'{"b": 1, "a": "x"}', b"x")) == [5]
    assert read(db) == rows[2:]


def test_rows_that_break_a_constraint_are_refused_alone(db, sink):
    db.execute("CREATE TABLE parent (id integer PRIMARY KEY)")
    db.execute("CREATE TABLE t (n integer UNIQUE CHECK (n <> 70), parent integer REFERENCES parent)")
    rows = [{"n": n} for n in range(100)] + [{"n": 5}, {"n": 100, "parent": 1}, {"n": 101}]
    assert list(send(sink(db), *rows)) == [70, 100, 101]
    assert db.execute("SELECT count(*) FROM t") == [(100,)]


@pytest.mark.parametrize(
    ("kind", "declared", "fits", "altered"),
    [
        ("sqlite", "INTEGER", 2**63 - 1, [2**63 + 1, "007", json.number("0.10000000000000000001")]),
        ("sqlite", "REAL", 0.1, [2**53 + 1]),
        ("pg", "integer", 4.0, [4.5, "007", 2**40, True]),
        ("pg", "numeric(5,2)", 1.5, [1.505, 12345]),
        ("pg", "numeric", json.number("12345678901234567.89"), ["NaN"]),
        ("pg", "real", 0.1, [0.123456789, 16777217, 1e300]),
        ("pg", "double precision", 0.1, [2**53 + 1]),
        ("pg", "varchar(2)", "ab", ["abc", "ab ", "\0"]),
        ("pg", "date", "2024-03-05", ["2024-03-05T10:00:00Z", "01/02/2024", "today", "2024-02-30"]),
        ("pg", "timestamp(0)", "2024-03-05T10:00:00", ["2024-03-05T10:00+02:00", "2024-03-05T10:00:00.5"]),
        ("pg", "timestamptz", "2024-03-05T10:00:00+00:00", ["2024-03-05T10:00:00.1234567Z"]),
        ("pg", "numeric(3,1)[]", [1.5, None], [[1.55], 1]),
        ("pg", "text[]", ['a"\\,', "NULL"], ["a"]),
    ],
)
def test_no_value_is_rounded_or_cut(request, sink, read, kind, declared, fits, altered):
    db = request.getfixturevalue(kind)
    db.execute(f"CREATE TABLE t (v {declared})")
    refused = send(sink(db), *({"v": value} for value in [*altered, fits]))
    assert list(refused) == list(range(len(altered)))
    assert read(db) == [{"v": fits}]


def test_a_query_streams_in_order_while_a_sink_writes_beside_it(db, sink, tmp_path):
    send(sink(db), *({"n": n, "s": "a:b"} for n in range(300)))
    query = "SELECT n FROM t WHERE s LIKE 'a:%' ORDER BY n DESC -- newest first\n;"
    copy = sink(db, "copy")
    with closing(SqlSourceSettings(type="sql", url=db.url, query=query).open(tmp_path)) as reader:
        numbers = []
        for rows in reader.batches(after=10, rows=100):
            assert len(rows.payloads) <= 100
            assert copy.write(output("", rows.payloads)) == {}
            numbers += [json.decode(payload)["n"] for payload in rows.payloads]
    assert numbers == list(range(289, -1, -1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"table": "order"}, "did you mean 'orders'"),
        ({"query": "SELECT nope FROM orders"}, "nope"),
        ({"query": "SELECT id, id FROM orders"}, "two columns named 'id'"),
        ({"query": "DELETE FROM orders"}, "syntax"),
    ],
)
def test_a_wrong_source(db, read, settings, message):
    db.execute("CREATE TABLE orders (id integer)")
    with pytest.raises(ConfigError, match=message):
        read(db, **settings)


def test_an_outage_is_unavailable_and_then_passes(pg, sink, read, tmp_path):
    writer = sink(pg, key=["id"])
    send(writer, {"id": 1})
    with closing(SqlLookupSettings(type="sql", url=pg.url, table="t").open(tmp_path)) as lookup:
        calls = [lambda: send(writer, {"id": 2}), lambda: lookup.fetch(["id"], [(2,)]), lambda: read(pg)]
        assert lookup.fetch(["id"], [(1,)]) == [{"id": 1}]
        pg.stop()
        try:
            for call in calls:
                with pytest.raises(Unavailable) as caught:
                    call()
                assert PASSWORD not in "".join(traceback.format_exception(caught.value))
        finally:
            pg.start()
        assert [call() for call in calls] == [{}, [{"id": 2}], [{"id": 1}, {"id": 2}]]


@pytest.mark.parametrize("holder", ["BEGIN EXCLUSIVE", "BEGIN; SELECT * FROM t"])
def test_a_locked_sqlite_file_is_unavailable_and_then_passes(sqlite, sink, read, monkeypatch, holder):
    monkeypatch.setattr(sqlite_module, "_LOCK_WAIT", 0.01)
    writer = sink(sqlite)
    send(writer, {"id": 1})
    with closing(sqlite3.connect(sqlite.path, isolation_level=None)) as other:
        other.executescript(holder)
        with pytest.raises(Unavailable, match="locked"):
            send(writer, {"id": 2})
    send(writer, {"id": 2})
    assert read(sqlite) == [{"id": 1}, {"id": 2}]


def test_what_waiting_cannot_cure_shows_no_password_and_no_row(pg, read, tmp_path):
    wrong = SqlSourceSettings(type="sql", url=pg.url.replace(PASSWORD, "not-this-one"), table="t")
    with pytest.raises(RunError, match="authentication failed") as caught:
        next(wrong.open(tmp_path).batches())
    assert "not-this-one" not in f"{caught.value} {wrong!r}"
    pg.execute("CREATE TABLE t AS SELECT 'private' AS v")
    with pytest.raises(RunError, match="22P02") as caught:
        read(pg, query="SELECT v::integer FROM t")
    assert "private" not in str(caught.value)


def test_workers_create_one_table_at_once(db, sink, read):
    writers = [sink(db, key=["id"], append=True) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(send, writers, [{"id": n, f"c{n}": n} for n in range(3)])) == [{}] * 3
    assert [row[f"c{row['id']}"] for row in read(db)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("shop.db", "must be like"),
        ("oracle://a", "sqlite and postgresql"),
        ("sqlite:///none.db", "does not exist"),
        ("sqlite://", "path"),
    ],
)
def test_a_wrong_url(tmp_path, url, message):
    with pytest.raises(ConfigError, match=message):
        SqlSourceSettings(type="sql", url=url, table="t").open(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("module", "extra"), [("sqlalchemy", "sql"), ("psycopg", "postgres")])
def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf"tamis\[{extra}\]"):
        SqlSourceSettings(type="sql", url="postgresql://127.0.0.1:1/shop", table="t").open(tmp_path)


def test_a_sink_fed_from_a_topic_needs_a_key(sqlite, sink):
    with pytest.raises(ConfigError, match="`key`"):
        sink(sqlite, append=True)
