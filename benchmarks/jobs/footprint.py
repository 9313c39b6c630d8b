"""What tamis costs when it starts, when it is far behind and when it has nothing to do."""

import statistics
import subprocess
import time

from benchmarks.checks import check
from benchmarks.contenders import TAMIS, Run
from benchmarks.environments import programs
from benchmarks.inputs import Input, events
from benchmarks.processes import wait_for
from benchmarks.report import Table


def footprint(lab):
    """Start-up, memory under lag, and idle cost, on enrich"""
    note = "Lag is counted before compression: 10 KB records in zstd batches, which keeps the disk small."
    table = Table("footprint", [], note)
    small = Input(lab, events()).fill(10_000)
    helps = table.raw["help"] = [_help(lab) for _ in range(lab.rounds + 2)]
    firsts = table.raw["first output"] = [_first_output(lab, small) for _ in range(lab.rounds)]
    table.at_most("`tamis --help`, seconds", statistics.median(helps), 0.3)
    table.at_most("First output, seconds", statistics.median(firsts), 2)

    idle = Run(lab, TAMIS, "enrich", small).start()  # it is watched while the backlogs are loaded
    idle.wait_until_caught_up()
    time.sleep(2)
    since, cpu, mib = time.monotonic(), idle.process.cpu_seconds(), idle.process.mib()
    zstd = {"compression.type": "zstd", "compression.level": 1, "batch.size": 900_000}
    backlogs = {}
    for gigabytes in (0.1, 1) if lab.quick else (1, 10):
        source = Input(lab, events(10_000), producer=zstd)
        backlogs[gigabytes] = source.fill(int(gigabytes * 1e9 / source.record_bytes))
    time.sleep(max(0, since + (10 if lab.quick else 30) - time.monotonic()))
    idle.process.check_alive()
    seconds = time.monotonic() - since
    table.at_most(
        f"Idle for {seconds:.0f} s, % of a core", (idle.process.cpu_seconds() - cpu) / seconds * 100, 2
    )
    table.at_most("Growth meanwhile, MiB", idle.process.mib() - mib, 1)
    idle.stop()

    for gigabytes, source in backlogs.items():
        table.at_most(f"Peak MiB with {gigabytes} GB of lag", _peak_behind(lab, source), 200)
    return table


def _help(lab):
    start = time.monotonic()
    command = ["taskset", "-c", str(lab.core), programs("tamis") / "tamis", "--help"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def _first_output(lab, source):
    with lab.scope():
        run = Run(lab, TAMIS, "enrich", source)
        reader = lab.reader(run.sink)
        wait_for(lambda: reader.poll(0) is not None, "an output", run.start().process)
        seconds = time.monotonic() - run.process.started
        run.wait_until_caught_up()
        run.stop()
        check(lab, run, source.ends())
    return seconds


def _peak_behind(lab, source):
    """The peak over the backlog's first 2 GB, or all of a smaller one."""
    enough = min(source.count, 2e9 / source.record_bytes)
    with lab.scope():
        run = Run(lab, TAMIS, "enrich", source).start()
        wait_for(lambda: sum(run.committed().values()) >= enough, "the backlog", run.process)
        peak = run.process.peak_mib()
        run.stop()
        check(lab, run, run.committed())
    return peak
