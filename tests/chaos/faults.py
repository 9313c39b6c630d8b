"""The faults, and the seeded order in which they come.

A fault is a generator that takes a `Target`. It yields once the harm is done; the rest of it, which waits and
then mends, runs in the background while further faults strike.
"""

import os
import random
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.chaos.fleet import SESSION_SECONDS, Fleet, Worker
from tests.chaos.link import LinkedCluster
from tests.chaos.processes import function_hosts
from tests.support.machine import eventually

POINTS = (
    "before-begin",
    "after-begin",
    "after-records",  # the first broker has its share of them
    "before-offsets",
    "after-offsets",
    "during-end",
    "after-end",
)
EMBEDDED_POINTS = ("before-begin", "before-offsets", "after-offsets", "after-end")
_TAKEOVER_SECONDS = 15


class Target(NamedTuple):
    """A worker that is committing a service's records. With a point, it is frozen there, talking to `broker`."""

    fleet: Fleet
    cluster: LinkedCluster
    worker: Worker
    service: str
    broker: str
    dice: random.Random


class Fault(NamedTuple):
    name: str
    harm: Callable
    point: str | None = None

    @property
    def is_of_broker(self):
        return self.harm is restart_broker


def kill(target):
    target.fleet.replace(target.worker)
    yield


def kill_function_host(target):
    """The worker is then spared for a while: a second kill, while a record is run alone, would blame that record."""
    for host in function_hosts(target.worker.process.pid):
        os.kill(host, signal.SIGKILL)
    yield
    time.sleep(5)


def freeze(target):
    """Until its session is over and others have its partitions. Further faults may keep them from that."""
    target.worker.signal(signal.SIGSTOP)
    yield
    time.sleep(SESSION_SECONDS + 0.5)
    deadline = time.monotonic() + _TAKEOVER_SECONDS
    while time.monotonic() < deadline and not target.fleet.others_own_all(target.service, target.worker):
        time.sleep(0.2)
    target.worker.signal(signal.SIGCONT)


def add_worker(target):
    target.fleet.add()
    yield


def remove_worker(target):
    target.fleet.workers.remove(target.worker)
    target.worker.signal(signal.SIGTERM)
    yield
    code, log = target.worker.process.wait(60), target.worker.running.log
    assert code == 0 or (code == 1 and "unconfirmed work" in log), log[-3000:]


def on_link(how, shortest, longest, target):
    with how(target):
        yield
        time.sleep(target.dice.uniform(shortest, longest))


def restart_broker(target):
    """The one that the worker is about to ask. One time in three it may hand over its partitions first."""
    cluster, node = target.cluster, target.cluster.node_behind(target.broker)
    cluster.processes[node].send_signal(target.dice.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
    target.worker.signal(signal.SIGCONT)
    yield
    cluster.processes[node].wait(120)
    cluster.start(node)
    admin = AdminClient(
        {"bootstrap.servers": cluster.brokers, "log_level": 0, "reconnect.backoff.max.ms": 500}
    )
    time.sleep(3)  # until then the others have not missed it
    eventually(partial(_all_in_sync, admin), "the broker to catch up", seconds=240)


def _all_in_sync(admin):
    time.sleep(0.5)
    try:
        topics = admin.list_topics(timeout=2).topics.values()
    except KafkaException:
        return False
    return all(len(each.isrs) == 3 for topic in topics for each in topic.partitions.values())


KILL = Fault("kill a worker", kill)
KILL_HOST = Fault("kill a function host", kill_function_host)
CRASHES = {point: Fault(f"crash {point}", kill, point) for point in POINTS}
FREEZE = Fault("freeze a worker", freeze)
FREEZES = {point: Fault(f"freeze {point}", freeze, point) for point in POINTS[:5]}
ADD, REMOVE = Fault("add a worker", add_worker), Fault("remove a worker", remove_worker)
RESTARTS = [
    Fault("restart a partition's leader", restart_broker, "before-records"),
    Fault("restart the group's coordinator", restart_broker, "before-offsets"),
    Fault("restart the transaction's coordinator", restart_broker, "before-end"),
]
CUT = Fault("cut the link", partial(on_link, lambda at: at.worker.link.cut(), 0.05, 0.8))
LOSE = Fault("lose the answers", partial(on_link, lambda at: at.worker.link.losing_answers(), 0.2, 0.6))
DELAY = Fault("delay the link", partial(on_link, lambda at: at.worker.link.delayed(0.1), 0.5, 1.5))
STALL = Fault("stall the link past the session", partial(on_link, lambda at: at.worker.link.stalled(), 3, 5))


def every_kind(dice):
    """Rounds of 42 faults, without end. Restarts are far apart, as only one broker may be down."""
    while True:
        faults = [*CRASHES.values(), KILL, KILL, FREEZE, *dice.sample(list(FREEZES.values()), 3), STALL]
        faults += [*[CUT] * 6, *[LOSE] * 5, *[DELAY] * 6, *[KILL_HOST] * 2, *[None] * 6]
        dice.shuffle(faults)
        for index, restart in enumerate(dice.sample(RESTARTS, 3)):
            faults.insert(3 + 13 * index, restart)
        resizes = [each for _ in range(3) for each in dice.sample([ADD, REMOVE], 2)]
        yield from (fault or resizes.pop() for fault in faults)
