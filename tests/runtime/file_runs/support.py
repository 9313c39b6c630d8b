"""Small dataflows of files."""

import json

from tests.support.machine import eventually

HANG = {"operator": "filter", "uses": "hang"}
_HANG = """
    import os, pathlib, time

    @tamis.filter(timeout="10m")
    def hang(row: dict) -> bool:
        if os.environ.get("HANG_AT") == str(row["n"]):
            pathlib.Path("hanging").touch()
            time.sleep(600)
        return True
"""


def end(where):
    """A file by its path, a topic by its id, or the settings as they are."""
    if isinstance(where, dict):
        return where
    return {"type": "topic", "id": where} if where.startswith("@") else {"type": "file", "path": where}


def flow(job, source, steps, *sinks, top=None, **settings):
    job.service(steps, top=top, sources=[end(source)], sinks=list(map(end, sinks)), **settings)


def write_lines(job, name, rows):
    job.write(name, "".join(json.dumps(row) + "\n" for row in rows))


def read_lines(job, name):
    return [json.loads(line) for line in (job.folder / name).read_text().splitlines()]


def letters(job):
    return read_lines(job, "main.dead-letters.jsonl")


def with_hang(job):
    job.operators(_HANG)


def start_hanging(job, row, **env):
    """A run that has come as far as this row, in the step `HANG`."""
    running = job.start(HANG_AT=str(row), **env)

    def hanging():
        assert running.process.poll() is None, running.log
        return (job.folder / "hanging").exists()

    eventually(hanging, f"row {row}")
    (job.folder / "hanging").unlink()
    return running
