"""From a producer's call to a `read_committed` reader, under light and steady traffic."""

import statistics
import time
from dataclasses import replace

from benchmarks.checks import check
from benchmarks.contenders import TAMIS, Run, Streams
from benchmarks.inputs import Input, events
from benchmarks.report import Table

RATE = 1000
SETTLE_SECONDS = 90  # the broker is a JVM too, and for a minute or so both contenders' delays keep falling


def latency(lab):
    """enrich at 1,000 records a second, exactly once, both at their default settings"""
    lab.jvm.warm_up("enrich", lab.events.fill(1_000_000))
    source = Input(lab, events(), producer={"linger.ms": 0}).fill(RATE)
    earlier = [replace(TAMIS, name=f"{lab.against} tamis", revision=lab.against)] if lab.against else []
    contenders = [TAMIS, Streams(tuning="defaults"), *earlier]
    runs = [Run(lab, contender, "enrich", source).start() for contender in contenders]
    for run in runs:
        run.wait_until_caught_up()
    reader = lab.reader(*(run.sink for run in runs))
    _delays(source, reader, runs, 5 if lab.quick else SETTLE_SECONDS)
    rounds = [_delays(source, reader, runs, 5) for _ in range(lab.rounds)]
    table = Table("latency", ["Contender", "p50, ms", "p99, ms", "MiB"])
    for run in runs:
        cuts = [statistics.quantiles(delays[run.sink], n=100) for delays in rounds]
        table.raw[run.name] = {"p50": [cut[49] for cut in cuts], "p99": [cut[98] for cut in cuts]}
        table.row(run.name, *map(statistics.median, table.raw[run.name].values()), run.process.peak_mib())
        run.wait_until_caught_up()
        run.stop()
        check(lab, run, source.ends())
    ours, theirs = table.rows[:2]
    table.at_most("p50, tamis ÷ Kafka Streams", ours[1] / theirs[1], 0.25)
    table.at_most("p99, tamis ÷ Kafka Streams", ours[2] / theirs[2], 1)
    return table


def _delays(source, reader, runs, seconds):
    """Milliseconds for each output of a round. Within one, keys tell the records apart."""
    delays, sent = {run.sink: [] for run in runs}, {}

    def receive(patience):
        message = reader.poll(patience)
        if message is not None and message.key() in sent:
            delays[message.topic()].append((time.monotonic() - sent[message.key()]) * 1000)
        return message is not None

    start = time.monotonic()
    while len(sent) < RATE * seconds:
        if time.monotonic() >= start + len(sent) / RATE:
            sent[source.cycle[source.count % len(source.cycle)][0]] = time.monotonic()
            source.send(1)
        else:
            receive(0.001)
    while receive(0.5) or not all(run.caught_up() for run in runs):  # the stragglers count too
        for run in runs:
            run.process.check_alive()
    return delays
