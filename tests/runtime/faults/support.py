"""Numbered records, and questions to ask a running worker."""

import json
import re
import sys
import textwrap

from tests.chaos.fleet import LAUNCHER, Worker
from tests.support.job import Seen
from tests.support.machine import eventually

SESSION_SECONDS = 3
STEP = [{"operator": "map", "uses": "step"}]


def numbered(numbers, partitions=1, **more):
    """Each partition has one key."""
    return [Seen({"n": n, **more}, b"k%d" % (n % partitions), partition=n % partitions) for n in numbers]


def published(job, topic="@out"):
    """The numbers of each key, in the topic's order."""
    found = {}
    for each in job.consume(topic):
        found.setdefault(each.key, []).append(each.json["n"])
    return found


def once_in_order(count, partitions=1):
    """What `published` should give."""
    return {b"k%d" % each: list(range(each, count, partitions)) for each in range(partitions)}


def trapped(job, link, point, records, **env):
    """A worker that is frozen at this point of committing these records."""
    job.command = LAUNCHER
    worker = Worker(job, link, env)
    worker.running.ready()
    assert worker.trap(point, "main", seconds=60, then=lambda: job.produce("@in", records))
    return worker


def patch_workers(job, code):
    """Have each worker run this code first. Code in `operators/` would run only in its function host."""
    job.write("patched.py", textwrap.dedent(code) + "\nfrom tamis.cli import main\n\nmain()\n")
    job.command = [sys.executable, str(job.folder / "patched.py")]


def committed(job):
    return sum(job.on_topics(lambda topics: topics.offsets(job.name("@.main"))).values())


def finished(job, count, partitions=1):
    """`published`, once the last number of every key has come."""

    def complete():
        found = published(job) if job.describe("@out") else {}
        wanted = once_in_order(count, partitions).items()
        return all(numbers[-1] in found.get(key, ()) for key, numbers in wanted) and found

    return eventually(complete, f"all {count} records")


def reasons(worker):
    """Why it is not ready."""
    code, body = worker.get("/readyz")
    found = json.loads(body)["reasons"]
    assert code == (503 if found else 200)
    return "\n".join(found)


def leases(worker):
    """How often it has been given partitions."""
    return len(re.findall(r"reads \d+ partition", worker.log))


def share_out(workers, partitions):
    """Wait until each has its equal share."""

    def shared():
        return all(len(each.status()["partitions"]) == partitions // len(workers) for each in workers)

    eventually(shared, f"{len(workers)} workers to share the partitions")
