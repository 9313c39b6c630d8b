"""Files in, files out: speed beside jq, and memory on large files."""

import csv
import io
import itertools
import statistics

from msgspec import json

from benchmarks.checks import check_rows
from benchmarks.contenders import start_tamis
from benchmarks.environments import output
from benchmarks.inputs import events
from benchmarks.peers.work import is_quick_success
from benchmarks.processes import finish
from benchmarks.report import Table
from tests.support.machine import require

QUICK_SUCCESS = '$.status == "success" and $.response_time < 500'


def files(lab):
    """A JSON Lines filter beside jq, start-up included; then peak memory on large files of 1 KB rows"""
    jq = require("jq", "apt-get install jq")
    table = Table("files", ["Contender", "Records per CPU-second", "MiB"], f"{output(jq, '--version')}.")
    with lab.scope():
        _beside_jq(lab, jq, table)
    _large_files(lab, table, 0.2 if lab.quick else 2)
    return table


def start_file_run(lab, source, steps, sink, core=None, **sections):
    service = {
        "sources": [{"type": "file", "path": str(source)}],
        "transforms": steps,
        "sinks": [{"type": "file", "path": str(sink)}],
    }
    return start_tamis(lab, "tamis", service, core=core, **sections)


def read_rows(path):
    with path.open(newline="") as file:
        yield from csv.reader(file) if path.suffix == ".csv" else map(json.decode, file)


def _write(path, block, laps, header=b""):
    with path.open("wb") as file:
        file.writelines([header, *[block] * laps])
    return path


def _lines(pairs):
    return b"".join(value + b"\n" for _, value in pairs)


def _repeated(rows, laps):
    return itertools.chain.from_iterable([rows] * laps)


def _beside_jq(lab, jq, table):
    folder, laps = lab.folder("files"), 5 if lab.quick else 10
    source = _write(folder / "events.jsonl", _lines(events()), laps)
    kept = [event for _, value in events() if is_quick_success(event := json.decode(value))]
    rates = table.raw = {"tamis": [], "jq": []}
    for _ in range(lab.rounds):
        step = {"operator": "filter", "expression": QUICK_SUCCESS}
        processes = {"tamis": start_file_run(lab, source, [step], folder / "tamis.jsonl")}
        with (folder / "jq.jsonl").open("wb") as sink:
            select = f"select({QUICK_SUCCESS.replace('$', '')})"
            processes["jq"] = lab.start("jq", [jq, "-c", select, source], stdout=sink)
        finish(*processes.values())
        for name, process in processes.items():
            rates[name].append(laps * len(events()) / process.cpu_seconds())
            check_rows(name, read_rows(folder / f"{name}.jsonl"), _repeated(kept, laps))
            (folder / f"{name}.jsonl").unlink()
    for name, process in processes.items():
        table.row(name, statistics.median(rates[name]), process.peak_mib())
    table.at_least("tamis ÷ jq", statistics.median(a / b for a, b in zip(rates["tamis"], rates["jq"])), 3)


def _large_files(lab, table, gigabytes):
    """Only memory counts here, so the two formats run side by side on a core each."""
    folder, pairs = lab.folder("large"), events(1000)[:10_000]
    records = [json.decode(value) for _, value in pairs]
    kept = [event for event in records if event["status"] == "timeout"]
    step = {"operator": "filter", "expression": '$.status == "timeout"'}

    text = io.StringIO()
    csv.writer(text).writerows(event.values() for event in records)
    header, cells = list(records[0]), [[str(cell) for cell in event.values()] for event in kept]
    formats = [
        ("jsonl", lab.other_core, b"", _lines(pairs), [], kept),
        ("csv", lab.core, f"{','.join(header)}\r\n".encode(), text.getvalue().encode(), [header], cells),
    ]
    jobs = []
    for suffix, core, title, block, first_rows, rows in formats:
        laps = round(gigabytes * 1e9 / len(block))
        source, sink = _write(folder / f"in.{suffix}", block, laps, title), folder / f"out.{suffix}"
        jobs.append((source, sink, core, itertools.chain(first_rows, _repeated(rows, laps))))
    # Started while the other input was being written, a run would end with nobody reading its memory.
    runs = {start_file_run(lab, source, [step], sink, core): (sink, due) for source, sink, core, due in jobs}
    finish(*runs)
    for process, (sink, due) in runs.items():
        check_rows("tamis", read_rows(sink), due)
        table.at_most(f"Peak MiB on {gigabytes} GB of {sink.suffix}", process.peak_mib(), 150)
