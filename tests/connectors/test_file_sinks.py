import csv
import os
import subprocess
import sys

import pytest

from tamis.connectors.files.connector import FileSinkSettings
from tamis.errors import ConfigError, RunError
from tamis.formats import json
from tests.support.topics import output


def sink(home, name, *, append=False, **settings):
    return FileSinkSettings(type="file", path=name, **settings).open(home, append=append)


def send(writer, *values):
    payloads = [
        value if value is None or isinstance(value, bytes) else json.encode(value) for value in values
    ]
    return writer.write(output("", payloads))


def written(home, name, *batches, **settings):
    writer = sink(home, name, **settings)
    for batch in batches:
        assert send(writer, *batch) == {}
    writer.finish()
    return (home / name).read_bytes().decode(settings.get("encoding", "utf-8"))


@pytest.mark.parametrize(
    ("name", "settings", "text"),
    [
        ("a.jsonl", {}, '{"a": 1.10, "b":"é"}\n{"b":[1],"a":null}\n'),
        ("a.jsonl", {"columns": ["b", "c"]}, '{"b":"é","c":null}\n{"b":[1],"c":null}\n'),
        ("a.json", {"encoding": "utf-16"}, '[\n{"a": 1.10, "b":"é"},\n{"b":[1],"a":null}\n]\n'),
        ("new/a.csv", {}, "a,b\n1.1,é\n,[1]\n"),
        ("a.tsv", {"columns": ["b", "a"], "encoding": "latin-1"}, "b\ta\né\t1.1\n[1]\t\n"),
    ],
)
def test_formats(tmp_path, name, settings, text):
    batches = ['{"a": 1.10, "b":"é"}'.encode()], [None, b'{"b":[1],\r\n"a":null}']
    assert written(tmp_path, name, *batches, **settings) == text


@pytest.mark.parametrize(
    ("name", "settings", "text"),
    [("a.json", {}, "[]\n"), ("a.txt", {}, ""), ("a.csv", {}, ""), ("a.csv", {"columns": ["a"]}, "a\n")],
)
def test_an_empty_branch_has_its_file(tmp_path, name, settings, text):
    assert written(tmp_path, name, **settings) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_late_field_widens_a_whole_csv(tmp_path, encoding):
    batches = [{"a": '=x\r\n"y'}, {"a": None}], [{"b": 2}], [{"c": True, "a": 1}]
    assert (
        written(tmp_path, "a.csv", *batches, encoding=encoding)
        == 'a,b,c\n"\'=x\r\n""y",,\n,,\n,2,\n1,,true\n'
    )


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    harmless = [-7, -0.5, "-7", "-1,5", "-1e-5", "-", "a=b"]
    writer = sink(tmp_path, "a.csv")
    send(writer, *({"=h": value} for value in formulas + harmless))
    writer.finish()
    with (tmp_path / "a.csv").open(newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == [f"'{text}" for text in ["=h", *formulas]] + [str(value) for value in harmless]
    assert writer.notes()[0].endswith(": 8")
    assert written(tmp_path, "a.csv", [{"a": "=1"}], escape_formulas=False) == "a\n=1\n"


@pytest.mark.parametrize(
    ("name", "settings", "good", "bad", "reason"),
    [
        ("a.csv", {}, {"a": 1}, [1], "not a JSON object"),
        ("a.csv", {"encoding": "latin-1"}, {"a": "é"}, {"a": "€"}, "`encoding`"),
        ("a.csv", {"columns": ["a"]}, {"a": 1}, {"b": 1}, "none of"),
        ("a.txt", {}, b"one", b"two\nlines", "line break"),
        ("a.txt", {}, b"one", b"\xe9", "`encoding`"),
    ],
)
def test_an_unfit_record_is_refused_alone(tmp_path, name, settings, good, bad, reason):
    writer = sink(tmp_path, name, **settings)
    refused = send(writer, good, bad, good)
    writer.finish()
    assert list(refused) == [1]
    assert reason in refused[1]
    assert (tmp_path / name).read_bytes() == written(tmp_path, "b" + name, [good, good], **settings).encode(
        settings.get("encoding", "utf-8")
    )


def test_notes_tell_of_tombstones_and_of_columns_that_never_came(tmp_path):
    writer = sink(tmp_path, "a.csv", columns=["a", "nmae"])
    send(writer, {"a": 1}, None)
    writer.abort()
    assert writer.notes() == ["a.csv: tombstones left out: 1", "a.csv: no record had the column 'nmae'"]


@pytest.mark.parametrize("linux", [True, False])
def test_a_whole_file_replaces_the_old_one_only_at_the_end(tmp_path, monkeypatch, linux):
    if not linux:
        monkeypatch.setattr(os, "O_TMPFILE", 0, raising=False)
    file = tmp_path / "a.txt"
    file.write_text("old\n")
    file.chmod(0o600)
    for end, text in (("abort", "old\n"), ("finish", "new\n")):
        writer = sink(tmp_path, "a.txt")
        send(writer, b"new")
        writer.flush()
        assert file.read_text() == "old\n"
        getattr(writer, end)()
        assert (list(tmp_path.iterdir()), file.read_text()) == ([file], text)
    assert file.stat().st_mode & 0o777 == 0o600


def run_and_kill(home, append, then):
    code = f"""
import os, pathlib, resource, signal
from tamis.connectors.files.connector import FileSinkSettings
writer = FileSinkSettings(type="file", path="a.csv").open(pathlib.Path(), append={append})
writer.write_payloads([b'{{"a":1}}'])
writer.flush()
try:
    {then}
finally:
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=home).returncode == -9


def test_a_killed_run_leaves_no_file(tmp_path):
    run_and_kill(tmp_path, False, "pass")
    assert list(tmp_path.iterdir()) == []


def test_a_write_that_was_torn_inside_a_cell_is_undone(tmp_path):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))"
    run_and_kill(tmp_path, True, limit + r"""; writer.write_payloads([b'{"a":"long\\ntext"}'])""")
    assert (tmp_path / "a.csv").read_text() == 'a\n1\n"long\n'
    assert written(tmp_path, "a.csv", [{"a": 2}], append=True) == "a\n1\n2\n"
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.jsonl", '{"a":0}\n{"a":', '{"a":0}\n{"a":1}\n'),
        ("a.jsonl", '{"a":0}', '{"a":0}\n{"a":1}\n'),
        ("a.csv", "b;a\nx;0", "b;a\nx;0\n;1\n"),
    ],
)
def test_appending_to_a_file_without_a_last_line_end(tmp_path, name, before, after):
    (tmp_path / name).write_text(before)
    assert written(tmp_path, name, [{"a": 1}], append=True) == after


def test_workers_share_one_header_which_a_late_field_cannot_change(tmp_path):
    one, other = (sink(tmp_path, "a.csv", append=True, encoding="utf-16") for _ in range(2))
    send(one, {"a": 1, "b": 2})
    refused = send(other, {"b": 4, "a": 3}, {"c": 5})
    assert (tmp_path / "a.csv").read_bytes() == "a,b\n1,2\n3,4\n".encode("utf-16")
    assert "no 'c'" in refused[1]
    (tmp_path / "a.csv").rename(tmp_path / "rotated.csv")
    send(one, {"a": 6})
    assert (tmp_path / "a.csv").read_text("utf-16") == "a,b\n6,\n"
    one.finish()
    other.finish()


def test_what_cannot_be_appended_to(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n")
    with pytest.raises(ConfigError, match="header"):
        sink(tmp_path, "a.csv", append=True, columns=["c"])
    with pytest.raises(ConfigError, match="jsonl"):
        sink(tmp_path, "a.json", append=True)
    (tmp_path / ".a.csv.appending").write_text("2 0 9")
    with pytest.raises(RunError, match="another version"):
        sink(tmp_path, "a.csv", append=True)
