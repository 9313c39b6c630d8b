"""One run: steady load, one fault after another, and the audit."""

import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median

from tests.chaos import audit, load
from tests.chaos.faults import Target
from tests.chaos.fleet import PATIENCE_SECONDS, Fleet


@dataclass
class Outcome:
    records: int = 0
    hits: dict = field(default_factory=lambda: defaultdict(list))
    """By kind of fault: how many records each victim had committed in the moment before."""
    under_fire: dict = field(default_factory=dict)
    """By service: the records that it had committed when the last fault was over."""
    findings: dict = field(default_factory=dict)

    @property
    def faults(self):
        return sum(map(len, self.hits.values()))

    @property
    def is_clean(self):
        return all(each.is_clean for each in self.findings.values())

    def __str__(self):
        lines = [f"{'fault':38} count  records that its victim had just committed (least, median)"]
        lines += [
            f"{name:38} {len(each):5}  {min(each):,}, {median(each):,.0f}"
            for name, each in sorted(self.hits.items())
        ]
        lines += ["", f"{'result':24} {'expected':>10}     lost repeated disorder    wrong"]
        for name, each in self.findings.items():
            counts = each.lost, each.repeated, each.disordered, each.wrong
            lines += [f"{name:24} {each.expected:10,}" + "".join(f"{n:9,}" for n in counts)]
            lines += [f"    {example}" for example in each.examples]
        shares = ", ".join(f"{name} {count / self.records:.0%}" for name, count in self.under_fire.items())
        lines += [
            "",
            f"{self.faults} faults over {self.records:,} records. Committed amid the faults: {shares}",
        ]
        return "\n".join(lines)


class Storm:
    """Without a cluster it runs one worker on embedded topics."""

    def __init__(self, job, cluster=None, *, seed, say=lambda _: None, **env):
        self.job, self.cluster, self.dice, self.say = job, cluster, random.Random(seed), say
        self.fleet = Fleet(job, cluster.links if cluster else [None], **env)
        self.outcome = Outcome()
        self._mending, self._broker = [], None

    def run(self, faults, *, rate, at_least=None, services=load.SERVICES):
        """Deals all `faults`, or stops at the first that makes `at_least` so many faults and records."""
        load.set_up(self.job)
        for _ in range(3 if self.cluster else 1):
            self.fleet.add()
        for each in self.fleet.workers:
            each.running.ready()
        with load.Load(self.job, rate) as feed, ThreadPoolExecutor(16) as background:
            for fault in faults:
                self._deal(fault, self.dice.choice(services), background)
                if at_least and self.outcome.faults >= at_least[0] and feed.count >= at_least[1]:
                    break
            for each in self._mending:
                each.result()
            self.outcome.under_fire = {each: audit.committed(self.job, each) for each in load.SERVICES}
        self.outcome.records = feed.count
        self._drain()
        self.say("reading the results")
        self.outcome.findings = audit.audit(self.job, feed.count)
        return self.outcome

    def _deal(self, fault, service, background):
        for each in self._mending:
            if each.done():
                each.result()
        turn, dice = self.dice.randrange(12), random.Random(self.dice.random())
        if fault.is_of_broker and self._broker:
            self._broker.result()
        broker = None
        while broker is None:
            worker, moved = self.fleet.moving(service, turn)
            broker = worker.trap(fault.point, service) if fault.point else ""
        harm = fault.harm(Target(self.fleet, self.cluster, worker, service, broker, dice))
        next(harm)
        worker.in_trouble = not fault.is_of_broker
        self._mending.append(background.submit(_mend, harm, None if fault.is_of_broker else worker))
        if fault.is_of_broker:
            self._broker = self._mending[-1]
        self.outcome.hits[fault.name].append(moved)
        self.say(f"{self.outcome.faults}: {fault.name} (service {service}, worker {worker.process.pid})")

    def _drain(self):
        """The workers that are left must finish by themselves."""
        total = self.outcome.records + load.PARTITIONS
        for service in load.SERVICES:
            done, since = 0, time.monotonic()
            while (now := audit.committed(self.job, service)) < total:
                done, since = max(done, now), time.monotonic() if now > done else since
                reasons = [each.status(service).get("reasons") for each in self.fleet.healthy()]
                assert time.monotonic() < since + PATIENCE_SECONDS, f"service {service} is stuck: {reasons}"
                time.sleep(0.2)
        self.fleet.stop()


def _mend(harm, worker):
    next(harm, None)
    if worker:
        worker.in_trouble = False
