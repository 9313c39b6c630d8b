"""Runs from files and queries to files and tables."""

import os
import pty
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from tamis.errors import RunError
from tamis.testing.clock import ManualClock
from tests.runtime.file_runs.support import (
    HANG,
    flow,
    letters,
    read_lines,
    start_hanging,
    with_hang,
    write_lines,
)
from tests.support.machine import eventually, free_port

INT = {"operator": "coerce", "name": "types", "fields": {"n": "int"}}


def test_a_pipe_needs_no_server_and_no_topics_and_its_output_is_only_records(local):
    flow(local, "-", [{"operator": "filter", "expression": "$.n > 1"}], "-")
    local.command = [sys.executable, "-X", "importtime", "-m", "tamis"]
    done = local.tamis("run", input='{"n": 1}\n{"n":  2}\n', TAMIS_BROKERS=f"127.0.0.1:{free_port()}")
    assert done.stdout == '{"n":  2}\n'
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tamis.launch" in imported
    assert not imported & {"fastapi", "uvicorn", "aiokafka", "sqlalchemy", "rich", "tamis.topics.embedded"}
    assert [each.name for each in local.folder.iterdir()] == ["dataflow.yaml"]


def test_the_closing_table_and_the_exit_code(local):
    local.write("in.csv", "Stock list\n\nn,name\n1,a\nhush1,b\n3\nhush2,d\n5,hush3\n6,f\n")
    steps = [
        INT,
        {"operator": "clean", "name": "tidy", "fields": ["nmae"]},
        {"operator": "assert", "name": "short", "expression": "size_of($.name) == 1"},
        {"operator": "filter", "name": "big", "expression": "$.n > 1"},
    ]
    flow(local, "in.csv", steps, "out.jsonl")
    report = local.tamis("run", "--max-dead-letters", "3", code=3).stderr
    assert [line.split() for line in report.splitlines()[:7]] == [
        ["service", "main", "in", "out", "dropped", "rejected"],
        ["source:in.csv", "6", "5", "0", "1"],
        ["types", "5", "3", "0", "2"],
        ["tidy", "3", "3", "0", "0"],
        ["short", "3", "2", "0", "1"],
        ["big", "2", "1", "1", "0"],
        ["sink:out.jsonl", "1", "1", "0", "0"],
    ]
    assert "2 in types: n: " in report and "(first at line 5)" in report and "hush" not in report
    assert "skipped lines above the header" in report and "no record had the field 'nmae'" in report
    assert [each["offset"] for each in letters(local)] == [5, 6, 7, 8]
    assert read_lines(local, "out.jsonl") == [{"n": 6, "name": "f"}]
    local.tamis("run", "--max-dead-letters", "4")


def test_the_table_shows_no_contents_from_functions_expressions_or_sinks(local, here, capsys):
    local.operators("def check(row: dict):\n    return row['n'] != 1 or int(row['s'])\n")
    write_lines(local, "in.jsonl", [{"n": n, "s": "hush", "x": 987654} for n in (1, 2, 3)])
    steps = [
        {"operator": "filter", "uses": "check"},
        {"operator": "map", "set": {"y": "$.n == 2 ? $.s * $.x : 0"}},
        {"operator": "aggregate", "values": {"total": "sum($.s)"}},
    ]
    flow(local, "in.jsonl", steps, "out.jsonl")
    assert here() == 3
    report = capsys.readouterr().err
    assert "ValueError at mine.py:3" in report and "hush" not in report and "987654" not in report


def test_dead_letters_are_those_of_the_last_run_and_other_lines_stay(local, here):
    file = local.folder / "main.dead-letters.jsonl"
    flow(local, "in.jsonl", [INT], "out.jsonl")
    for rows, offsets in (["a", "b"], [1, 2]), ([1, 2, "c"], [3]):
        write_lines(local, "in.jsonl", [{"n": each} for each in rows])
        here()
        assert [each["offset"] for each in letters(local)] == offsets
    other = file.read_text().replace('.main"', '.other"')
    write_lines(local, "in.jsonl", [{"n": 1}])
    assert here() == 0 and not file.exists()
    file.write_text(other)
    assert here() == 0 and file.read_text() == other


def test_on_error_applies_to_faulty_rows_too(local, here):
    local.write("in.csv", "n,m\n1,1\n2\n3,3\n")
    flow(local, "in.csv", [], "out.jsonl", on_error="stop")
    with pytest.raises(RunError, match=r"stopped at in.csv:0:3"):
        here()
    assert not (local.folder / "out.jsonl").exists()
    flow(local, "in.csv", [], "out.jsonl", on_error="skip")
    assert here() == 0 and len(read_lines(local, "out.jsonl")) == 2


def test_several_sources_and_an_empty_branch(local, here):
    local.write("a.csv", "n\n1\n")
    local.write("b.json", '[{"n": 2}, {"n": "x"}]')
    none = {
        "type": "file",
        "path": "none.json",
        "transforms": [{"operator": "filter", "expression": "false"}],
    }
    sources = [{"type": "file", "path": each} for each in ("a.csv", "b.json")]
    local.service([INT], sources=sources, sinks=[{"type": "file", "path": "out.jsonl"}, none])
    assert here() == 1
    assert read_lines(local, "out.jsonl") == [{"n": 1}, {"n": 2}] and read_lines(local, "none.json") == [[]]
    assert [(each["topic"], each["offset"]) for each in letters(local)] == [("b.json", 2)]


def test_state_lets_go_of_everything_at_the_end_and_in_order(local, here):
    write_lines(local, "in.jsonl", [{"at": 1000 * n} for n in reversed(range(20_500))])
    steps = [
        {"operator": "aggregate", "values": {"n": "count()"}, "window": {"tumbling": "1s", "time": "$.at"}},
        {"operator": "aggregate", "values": {"windows": "count()", "records": "sum($.n)"}},
    ]
    flow(local, "in.jsonl", steps, "out.jsonl")
    assert here() == 0
    assert read_lines(local, "out.jsonl") == [{"windows": 20_500, "records": 20_500}]


def test_a_row_that_breaks_a_constraint_is_a_dead_letter(local, here):
    with closing(sqlite3.connect(local.folder / "shop.db")) as db:
        db.execute("CREATE TABLE t (n INTEGER PRIMARY KEY CHECK (n != 2))")
        local.write("in.csv", "n\n1\n2\n3\n")
        flow(local, "in.csv", [INT], {"type": "sql", "url": "sqlite:///shop.db", "table": "t", "key": ["n"]})
        assert here() == 1 and letters(local)[0]["offset"] == 3
        assert db.execute("SELECT n FROM t").fetchall() == [(1,), (3,)]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_the_old_files_and_the_next_fills_the_table(local, here, how):
    with_hang(local)
    write_lines(local, "in.jsonl", [{"n": "x"}, *({"n": n} for n in range(2000))])
    local.write("old.csv", "as it was\n")
    table = {"type": "sql", "url": "sqlite:///shop.db", "table": "t", "key": ["n"]}
    flow(local, "in.jsonl", [INT, HANG], "old.csv", "new.json", table)
    running = start_hanging(local, 1900)
    assert running.stop(how) == (-how if how == signal.SIGKILL else 1)
    assert "Traceback" not in running.log
    left = {each.name for each in local.folder.iterdir() if not each.name.startswith(("run-", "shop.db"))}
    assert left == {"dataflow.yaml", "operators", "in.jsonl", "old.csv"}
    assert (local.folder / "old.csv").read_text() == "as it was\n"
    with closing(sqlite3.connect(local.folder / "shop.db")) as db:
        assert 0 < db.execute("SELECT count(*) FROM t").fetchone()[0] < 2000
        assert here() == 1
        assert db.execute("SELECT n FROM t ORDER BY n").fetchall() == [(n,) for n in range(2000)]
    assert len((local.folder / "old.csv").read_text().splitlines()) == 2001


def test_a_long_run_shows_a_bar_on_a_terminal(local):
    local.operators("import time\ndef slow(row: dict):\n    return not time.sleep(0.6 * (row['n'] == 0))\n")
    write_lines(local, "in.jsonl", [{"n": n} for n in range(3)])
    flow(local, "in.jsonl", [{"operator": "filter", "uses": "slow"}], "out.jsonl")
    screen, terminal = pty.openpty()
    env, shown = local.env | {"TERM": "xterm"}, b""
    with subprocess.Popen([*local.command, "run"], cwd=local.folder, env=env, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
            while more := file.read(4096):
                shown += more
    assert process.returncode == 0
    assert b"100%" in shown and b"3 rows" in shown and b"rejected" in shown


def test_a_database_that_is_down_is_waited_for_but_not_for_ever(local, here, postgres):
    postgres.execute("CREATE TABLE visits (at timestamptz PRIMARY KEY, who text)")
    postgres.execute("INSERT INTO visits VALUES ('2024-03-05 10:00:00.12Z', 'Noor')")
    local.write("in.csv", "at\n2024-03-05 10:00:00.120\n2024-03-05T12:00:00.12+02:00\n")
    steps = [
        {"operator": "coerce", "fields": {"at": "datetime"}},
        {"operator": "join", "lookup": "visits", "on": {"at": "at"}},
    ]
    visits = {"type": "sql", "url": postgres.url, "table": "visits"}
    postgres.stop()
    try:
        flow(local, visits, [], "out.jsonl")
        with pytest.raises(RunError, match=r"gave up .* PostgreSQL"):
            here(clock=ManualClock(0))
        flow(local, "in.csv", steps, "out.jsonl", top={"lookups": {"visits": visits}})
        running = local.start()
        eventually(lambda: "waiting" in running.log, "the outage")
    finally:
        postgres.start()
    assert running.process.wait(60) == 0, running.log
    assert read_lines(local, "out.jsonl") == [
        {"at": "2024-03-05T10:00:00.120Z", "who": "Noor"},
        {"at": "2024-03-05T12:00:00.12+02:00", "who": "Noor"},
    ]


@pytest.mark.parametrize("text", ['[\n  {"a": [\n    1\n  ]}\n]\n', '{\r\n  "a": 1\r\n}'])
def test_a_json_document_is_not_taken_for_json_lines(local, here, text):
    local.write("in.jsonl", text)
    flow(local, "in.jsonl", [], "out.jsonl")
    with pytest.raises(RunError, match="`format: json`"):
        here()
