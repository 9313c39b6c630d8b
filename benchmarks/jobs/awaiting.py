"""A function that mostly waits."""

import statistics

from benchmarks.contenders import Tamis, uses
from benchmarks.inputs import Input, events
from benchmarks.race import race
from benchmarks.report import Table


def awaiting(lab):
    """A function that awaits 50 ms, at concurrency=256, from one partition; the ceiling is 5,120 a second"""
    source = Input(lab, events(), partitions=1).fill(50_000 * (lab.rounds + 1))
    contender = Tamis("tamis", [uses("filter", "ask_slowly")])
    results = race(lab, "filter", source, [contender], seconds=3, settle=1, reserve=10_000)
    table = Table("async", ["Contender", "Records a second", "MiB"], raw=results)
    for name, result in results.items():
        rate = statistics.median(each["records"] / each["time"] for each in result["rounds"])
        table.row(name, rate, result["mib"])
        table.at_least("Records a second", rate, 4000)
    return table
