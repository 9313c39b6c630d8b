"""Contenders at the same time on the same core, so that whatever disturbs one disturbs all.

Progress is the group's committed offsets. A contender's CPU time is read when they move, and a round
runs from one such commit to another.
"""

import signal
import statistics
import time
from dataclasses import replace
from typing import NamedTuple

from benchmarks.checks import check
from benchmarks.contenders import BYTEWAX, FASTSTREAM, STREAMS, Run, Tamis
from benchmarks.processes import wait_for
from benchmarks.report import Table

UNGUARDED = [BYTEWAX, FASTSTREAM]  # a stop does not square their offsets with their output


class Mark(NamedTuple):
    time: float
    cpu: float
    records: int


class Lane:
    def __init__(self, run, clock):
        self.run, self.clock = run, clock
        self.offsets = {}
        self.mark = Mark(clock(), 0, 0)
        self.stride = 0  # the most records that it has committed at once

    def watch(self):
        process = self.run.process
        process.check_alive()
        self.offsets = self.run.committed()
        if (records := sum(self.offsets.values())) > self.mark.records:
            self.stride = max(self.stride, records - self.mark.records)
            self.mark = Mark(self.clock(), process.cpu_seconds(), records)
        elif self.clock() > self.mark.time + 90:
            raise process.failure("has committed nothing for 90 s")


class Race:
    def __init__(self, lab, job, source, contenders, reserve):
        self.source, self.reserve = source, reserve
        self.starved = False
        self.frozen_seconds = 0
        self.lanes = []
        if STREAMS in contenders:
            self._head_start(Run(lab, STREAMS, job, source).start())
        self.lanes += [
            Lane(Run(lab, each, job, source).start(), self.clock) for each in contenders if each != STREAMS
        ]
        self.lanes.sort(key=lambda lane: contenders.index(lane.run.contender))

    def clock(self):
        """Stands still while the contenders are frozen."""
        return time.monotonic() - self.frozen_seconds

    def _head_start(self, run):
        """Starting a job makes even a warm JVM compile again, which must be over before the first round."""
        self.lanes.append(Lane(run, self.clock))
        enough = run.process.cpu_seconds() + 4
        while run.process.cpu_seconds() < enough:
            self.turn()

    def turn(self):
        time.sleep(0.02)
        for lane in self.lanes:
            lane.watch()
        self.starved |= any(lane.mark.records >= self.source.count for lane in self.lanes)
        if self.source.count < max(lane.mark.records + 2 * lane.stride for lane in self.lanes) + self.reserve:
            self._top_up()

    def _top_up(self):
        """Loading is slower than the fastest contender, so all are frozen meanwhile, at no CPU time.

        A little at a time, so that no heartbeat or transaction times out.
        """
        since = time.monotonic()
        try:
            for lane in self.lanes:
                lane.run.process.signal(signal.SIGSTOP)
            self.source.fill(self.source.count + self.reserve // 4)
        finally:
            for lane in self.lanes:
                lane.run.process.signal(signal.SIGCONT)
        self.frozen_seconds += time.monotonic() - since

    def marks_after(self, seconds):
        """Each contender's first commit once that time has passed."""
        due, marks = self.clock() + seconds, {}
        while len(marks) < len(self.lanes):
            self.turn()
            for lane in self.lanes:
                if lane.mark.time >= due and lane.mark.records:
                    marks.setdefault(lane.run.name, lane.mark)
        return marks

    def settle(self, seconds, records):
        """Until each has started, and has done each partition's share of `records`."""
        share = records // self.source.partitions

        def under_way():
            self.turn()
            return all(min(lane.offsets.values(), default=-1) >= share for lane in self.lanes)

        wait_for(under_way, "every contender to get under way")
        return self.marks_after(seconds)

    def stop_and_check(self, lab):
        claimed = {lane: lane.offsets for lane in self.lanes if lane.run.contender in UNGUARDED}
        if claimed:
            self.marks_after(1)  # they commit what they have read, which they have yet to write
        for lane in self.lanes:
            lane.run.stop()
        for lane in self.lanes:
            check(lab, lane.run, claimed.get(lane) or lane.run.committed())


def race(lab, job, source, contenders, rounds=None, seconds=None, settle=3, least=0, reserve=None):
    """Gives, by name, each contender's rounds and peak memory, once its output has been checked.

    `reserve` records are always kept ahead of the leader. Should it reach the end all the same, that
    round is run again.
    """
    contenders = [each for each in contenders if not any(word in each.name.lower() for word in lab.without)]
    if lab.against:
        ours = [contender for contender in contenders if isinstance(contender, Tamis)]
        contenders += [
            replace(tamis, name=f"{lab.against} {tamis.name}", revision=lab.against) for tamis in ours
        ]
    reserve = reserve or int(100_000_000 / source.record_bytes)
    source.fill((10 if STREAMS in contenders else 2) * reserve)
    if STREAMS in contenders:
        lab.jvm.warm_up(job, source)
    with lab.scope():
        running = Race(lab, job, source, contenders, reserve)
        spans, starts = [], running.settle(settle, least)
        while len(spans) < (rounds or lab.rounds):
            running.starved = False
            ends = running.marks_after(seconds or (4 if lab.quick else 7))
            if not running.starved:
                spans.append((starts, ends))
            starts = ends
        results = {}
        for lane in running.lanes:
            name = lane.run.name
            done = [Mark(*(b - a for a, b in zip(first[name], last[name]))) for first, last in spans]
            results[name] = {"rounds": [each._asdict() for each in done], "mib": lane.run.process.peak_mib()}
        running.stop_and_check(lab)
        return results


def rates(result):
    return [each["records"] / each["cpu"] for each in result["rounds"]]


def ratio(ours, theirs):
    """The median of the rounds' ratios, which is steadier than the ratio of the medians."""
    return statistics.median(a / b for a, b in zip(rates(ours), rates(theirs)))


def standings(title, results, targets, most_mib=None):
    """`targets` holds the least ratio wanted for (one of ours, a peer)."""
    ours = [name for name in results if name.startswith("tamis")]
    columns = ["Contender", "Records per CPU-second", "Rounds' range", "MiB"]
    table = Table(title, [*columns, *(f"{name} ÷ this" for name in ours)], raw=results)
    for name, result in results.items():
        each = rates(result)
        ratios = [f"{ratio(results[our], result):.2f}" if our != name else "" for our in ours]
        table.row(
            name, statistics.median(each), f"{min(each):,.0f} to {max(each):,.0f}", result["mib"], *ratios
        )
    for (our, peer), least in targets.items():
        if our in results and peer in results:
            table.at_least(f"{our} ÷ {peer}", ratio(results[our], results[peer]), least)
    for our in ours if most_mib else []:
        table.at_most(f"{our}, MiB", results[our]["mib"], most_mib)
    return table
