"""How long a restarted service takes to get its state back from Kafka."""

import statistics
import time

from benchmarks.checks import check_rows
from benchmarks.contenders import Run, Tamis
from benchmarks.inputs import Input
from benchmarks.report import Table

DEDUPE = Tamis("tamis", [{"operator": "dedupe", "name": "once", "key": "key", "within": "24h"}])
PROBES = 500


def restore(lab):
    """From starting the process, with no local files, to its first commit on every partition"""
    small, large = (10_000, 100_000) if lab.quick else (100_000, 1_000_000)
    table = Table("restore", ["Keys", "Seconds", "MiB"], "The first row is the cost of starting at all.")
    for keys in (PROBES * lab.rounds, small, large):
        with lab.scope():
            rounds = table.raw[keys] = _restarts(lab, keys)
        table.row(keys, *(statistics.median(each[what] for each in rounds) for what in ("seconds", "mib")))
    _, few, many = table.rows
    table.at_most(f"Seconds for {large:,} keys", many[1], 10)
    table.at_most("Time for ten times the keys, ratio", many[1] / few[1], 10)
    table.at_most("Memory for ten times the keys, ratio", many[2] / few[2], 10)
    return table


def _restarts(lab, keys):
    """Each restart meets known keys, which only restored state can drop, and new ones."""
    names = [b"user-%08d" % number for number in range(keys + PROBES * lab.rounds)]
    order = names[:keys]
    for turn in range(lab.rounds):
        order += names[turn : keys : keys // PROBES][:PROBES] + names[keys + turn * PROBES :][:PROBES]
    source = Input(lab, [(key, b'{"seen":true}') for key in order]).fill(keys)
    run = Run(lab, DEDUPE, "dedupe", source).start()
    run.wait_until_caught_up()
    run.stop()
    rounds = []
    for _ in range(lab.rounds):
        source.fill(source.count + 2 * PROBES)
        run.start().wait_until_caught_up()
        rounds.append({"seconds": time.monotonic() - run.process.started, "mib": run.process.peak_mib()})
        run.stop()
    check_rows(run.name, sorted(message.key() for message in lab.read(run.sink)), names)
    return rounds
