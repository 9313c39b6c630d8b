"""How long a lost worker's partitions stand still."""

import signal
import time

from benchmarks.checks import check
from benchmarks.contenders import TAMIS, Run
from benchmarks.inputs import Input, events
from benchmarks.processes import wait_for
from benchmarks.report import Table


def failover(lab):
    """Two workers under steady traffic: from a signal to one, until every partition has moved again"""
    table = Table("failover", [], "One round each.")
    source = Input(lab, events()).fill(1000)
    run = Run(lab, TAMIS, "enrich", source)
    survivor = run.start().process

    def feed_until(condition, what):
        wait_for(lambda: source.send(10) or condition(), what, survivor)

    def shared_out():
        members = lab.admin.describe_consumer_groups([run.group])[run.group].result().members
        return len(members) == 2 and all(each.assignment.topic_partitions for each in members)

    def feed_until_all_move():
        """Records sent from now on are committed on every partition."""
        ends = source.ends()
        feed_until(lambda: _past(run.committed(), ends), "every partition to move")

    for what, number, limit in ("a clean stop", signal.SIGTERM, 5), ("a kill", signal.SIGKILL, 30):
        leaver = run.start().process
        feed_until(shared_out, "both workers to own partitions")
        feed_until_all_move()
        start = time.monotonic()
        leaver.signal(number)
        feed_until(leaver.ended, "the worker to end")  # or its last commit would count as movement
        feed_until_all_move()
        table.at_most(f"Seconds after {what}", time.monotonic() - start, limit)
    source.fill(source.count)
    wait_for(run.caught_up, "the end of its input", survivor)
    check(lab, run, source.ends())
    return table


def _past(committed, ends):
    return all(committed.get(partition, 0) > end for partition, end in ends.items())
