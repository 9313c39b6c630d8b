"""The script that makes the fixtures, by running release 0.1.0 on the projects.

    python -m tests.upgrade.make_fixtures [PROJECT ...]

It needs git and Java. Only the release's command line writes to the topics. Run it after a change to a
project, never to make a test pass: users' data stays as the release wrote it.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.job import Job
from tests.support.machine import ROOT
from tests.upgrade.project import PROJECTS, install, save

RELEASE = "611e4c6"


def cut(job, project, file, lines):
    """Give the job only the first lines of one of its project's files."""
    whole = (PROJECTS / project / file).read_bytes().splitlines(keepends=True)
    (job.folder / file).write_bytes(b"".join(whole[:lines]))


def run_state(job):
    """Two runs, so that the changelogs have tombstones and overwritten keys. Events 7 to 11 stay unread."""
    for lines in (2, 6):
        cut(job, "state", "events.jsonl", lines)
        job.drain()
    cut(job, "state", "events.jsonl", 11)
    job.tamis("run", "--service", "feed")


def run_letters(job):
    """The letters of the first two orders are replayed, and those of the others are not."""
    cut(job, "letters", "orders.jsonl", 2)
    job.drain(BROKEN="yes")
    for service in ("forks", "stateful"):
        job.tamis("dead-letters", "replay", "--service", service)
    cut(job, "letters", "orders.jsonl", 5)
    job.drain(BROKEN="yes")


def run_files(job):
    cut(job, "files", "grown.csv", 3)
    job.tamis("run", code=1, BROKEN="yes")


def run_marks(job):
    job.tamis("produce", "@in", input="1\n2\n")
    job.drain()
    job.tamis("produce", "@in", input="3\n")


HISTORIES = {"state": run_state, "letters": run_letters, "files": run_files, "marks": run_marks}
KAFKA_ONLY = {"marks"}


def unpack_release(folder):
    """The environment in which Python imports the release."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "service"], cwd=ROOT, check=True, capture_output=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = {"PYTHONPATH": str(folder / "service")}
    where = [sys.executable, "-c", "import tamis; print(tamis.__file__)"]
    imported = subprocess.check_output(where, cwd=folder, env=os.environ | env, text=True)
    assert imported.startswith(str(folder)), f"Python imports {imported}, which is not the release"
    return env


def main(projects):
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = unpack_release(scratch)
        cluster = stack.enter_context(Cluster(tempfile.mkdtemp(dir=scratch)))
        for project in projects:
            for brokers in [cluster.brokers] if project in KAFKA_ONLY else [None, cluster.brokers]:
                job = Job(Path(tempfile.mkdtemp(dir=scratch)), brokers)
                job.env |= env
                install(job, project)
                HISTORIES[project](job)
                save(job, project)


if __name__ == "__main__":
    main(sys.argv[1:] or HISTORIES)
