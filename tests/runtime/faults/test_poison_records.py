"""Records that make a function kill its process, or hold the GIL."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from tests.chaos.processes import function_hosts, processes
from tests.runtime.faults.support import (
    SESSION_SECONDS,
    STEP,
    committed,
    finished,
    leases,
    numbered,
    once_in_order,
    published,
)
from tests.support.job import Seen
from tests.support.machine import eventually

HARM = """
    import ctypes, os, pathlib, re, resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def harm(how):
        if how:
            pathlib.Path(how).touch()
        if how == "segfault":
            ctypes.memset(0, 0, 1)
        elif how == "exit":
            os._exit(0)
        elif how == "backtrack":
            re.match("(a+)+$", "a" * 100 + "b")
        elif how == "hold":
            ctypes.PyDLL(None).sleep(5)
        elif how == "signal":
            os.kill(os.getpid(), 40)

    @tamis.map
    def step(record: dict) -> dict:
        harm(record.get("how"))
        return record
"""
SEGFAULT = "Crash: the function's process was killed by SIGSEGV"
EXIT = "Crash: the function's process exited with code 0"
TIMEOUT = "TimeoutError: the function held the GIL past its timeout"


def records(count, poison):
    """`poison` gives the harm by number."""
    return [Seen({"n": n, "how": poison.get(n)}, b"k0") for n in range(count)]


def all_but(count, *missing):
    return {b"k0": [n for n in range(count) if n not in missing]}


def dead_letters(job, service="main"):
    """The offset, the step and the error's first line of each."""
    topic = f"@.{service}.dead-letters"
    return [
        (
            int(letter.header("tamis.offset")),
            letter.header("tamis.step"),
            letter.header("tamis.error").partition("\n")[0],
        )
        for letter in (job.consume(topic) if job.describe(topic) else [])
    ]


def probes(worker):
    return [worker.get(route)[0] for route in ("/healthz", "/readyz")]


def test_each_record_that_ends_the_process_is_one_dead_letter(local):
    local.operators(HARM)
    local.service(STEP)
    local.produce("@in", records(1000, {300: "segfault", 301: "exit"}))
    local.drain()
    assert published(local) == all_but(1000, 300, 301)
    assert dead_letters(local) == [(300, "step", SEGFAULT), (301, "step", EXIT)]
    letter, file = local.consume("@.main.dead-letters")[0], local.folder / "operators/mine.py"
    assert letter.json == {"n": 300, "how": "segfault"}
    assert letter.header("tamis.raised_at") == "mine.py:11"
    assert letter.header("tamis.error").splitlines()[1:] == [
        f'  File "{file}", line 11, in harm',
        f'  File "{file}", line 23, in step',
    ]


def test_a_held_gil_costs_neither_the_membership_nor_a_probe(kafka):
    """The first call outlasts the session and finishes. The second never would."""
    kafka.operators(HARM)
    kafka.service([STEP[0] | {"timeout": "6s"}])
    kafka.create("@in")
    worker = kafka.start().ready()
    kafka.produce("@in", records(10, {5: "hold"}))
    eventually((kafka.folder / "hold").exists, "the call")
    deadline = time.monotonic() + 1.5 * SESSION_SECONDS
    while time.monotonic() < deadline:
        assert probes(worker) == [200, 200]
        time.sleep(0.2)
    assert finished(kafka, 10) == once_in_order(10)
    kafka.produce("@in", numbered([10], how="backtrack"))
    eventually((kafka.folder / "backtrack").exists, "the call")
    hosts = function_hosts(worker.process.pid)
    assert probes(worker) == [200, 200]
    assert worker.stop() == 0
    assert (leases(worker), committed(kafka), dead_letters(kafka)) == (1, 10, [])
    assert hosts & processes().keys() == set()


def test_a_file_run_goes_on_past_a_regular_expression_that_backtracks_for_ever(local):
    local.operators(HARM)
    local.service(
        [STEP[0] | {"timeout": "200ms"}],
        sources=[{"type": "file", "path": "in.jsonl"}],
        sinks=[{"type": "file", "path": "out.jsonl"}],
    )
    local.write("in.jsonl", '{"n":0}\n{"how":"backtrack"}\n{"n":2}\n')
    local.tamis("run", code=3)
    assert (local.folder / "out.jsonl").read_text() == '{"n":0}\n{"n":2}\n'
    letter = json.loads((local.folder / "main.dead-letters.jsonl").read_text())
    assert (letter["offset"], letter["raised_at"]) == (2, "mine.py:15")
    assert letter["error"].partition("\n")[0] == TIMEOUT


def test_state_holds_each_neighbour_once_and_nothing_of_the_record(local):
    local.operators(
        HARM
        + """
    @tamis.map
    def total(record: dict, state: tamis.State) -> dict:
        state.set(state.get(0) + record["n"])
        harm(record.get("how"))
        return {"total": state.get(0)}
    """
    )
    local.service([{"operator": "map", "name": "total", "uses": "total", "state": {"key": "key"}}])
    local.produce("@in", records(6, {3: "segfault"}))
    local.drain()
    local.produce("@in", numbered([100]))
    local.drain()
    assert [value["total"] for value in local.values("@out")] == [0, 1, 3, 7, 12, 112]
    assert dead_letters(local) == [(3, "total", SEGFAULT)]


CALLERS = {
    "async": """
    import asyncio

    @tamis.map(concurrency=8)
    async def second(record: dict) -> dict:
        await asyncio.sleep(0.001)
        harm(record["how"])
        return record
    """,
    "batch": """
    @tamis.map(batch=True)
    def second(records: list[dict]) -> list[dict]:
        return [harm(record["how"]) or record for record in records]
    """,
    "validator": """
    import pydantic

    class Checked(pydantic.BaseModel):
        how: str | None

        @pydantic.field_validator("how")
        def check(cls, how):
            return harm(how)

    @tamis.map
    def second(record: Checked) -> Checked:
        return record
    """,
}


@pytest.mark.parametrize("kind", CALLERS)
def test_the_step_of_a_chain_that_crashed_is_named(local, kind):
    local.operators(HARM + CALLERS[kind])
    first = {"operator": "map", "name": "first", "run": "def first(record): return record | {'more': 1}"}
    local.service([first, {"operator": "map", "uses": "second"}])
    local.produce("@in", records(20, {7: "segfault"}))
    local.drain()
    assert published(local) == all_but(20, 7)
    assert dead_letters(local) == [(7, "second", SEGFAULT)]
    assert local.values("@.main.dead-letters") == [{"n": 7, "how": "segfault"}]


def test_a_lookup_function_fails_only_the_record_whose_key_crashes_it(local):
    local.operators(
        HARM
        + """
    def rows(keys):
        return [{"n": n, "square": harm("segfault" if n == 2 else None) or n * n} for n in keys]
    """
    )
    join = {"operator": "join", "name": "squares", "lookup": "squares", "on": {"n": "n"}}
    local.service([join], top={"lookups": {"squares": {"type": "function", "uses": "rows"}}})
    local.produce("@in", numbered(range(5)))
    local.drain()
    assert local.values("@out") == [{"n": n, "square": n * n} for n in (0, 1, 3, 4)]
    assert dead_letters(local) == [(2, "squares", SEGFAULT)]


@pytest.mark.parametrize(("on_error", "code", "missing"), [("skip", 0, [3]), ("stop", 1, [3, 4, 5])])
def test_on_error_applies_to_a_crash(local, on_error, code, missing):
    local.operators(HARM)
    local.service(STEP, on_error=on_error)
    local.produce("@in", records(6, {3: "exit"}))
    local.drain(code=code)
    assert (published(local), dead_letters(local)) == (all_but(6, *missing), [])
    assert committed(local) == (3 if code else 6)


def test_a_service_is_not_blamed_for_the_crash_of_another(local):
    local.operators(
        HARM
        + """
    import time

    @tamis.map
    def slow(record: dict) -> dict:
        time.sleep(0.05)
        return record
    """
    )
    services = {
        name: {
            "sources": [{"type": "topic", "id": "@in"}],
            "transforms": [{"operator": "map", "uses": uses}],
            "sinks": [{"type": "topic", "id": sink}],
        }
        for name, uses, sink in [("main", "step", "@out"), ("other", "slow", "@other")]
    }
    local.service([], topics={"@other": {}}, top={"services": services})
    local.produce("@in", records(20, {3: "segfault", 11: "segfault"}))
    local.drain()
    assert (published(local), published(local, "@other")) == (all_but(20, 3, 11), all_but(20))
    assert dead_letters(local) == [(3, "step", SEGFAULT), (11, "step", SEGFAULT)]
    assert dead_letters(local, "other") == []


def test_a_kill_from_outside_blames_no_record(local):
    local.operators("""
        import pathlib, time

        @tamis.map
        def step(record: dict) -> dict:
            if record["n"] == 5 and not pathlib.Path("called").exists():
                pathlib.Path("called").touch()
                time.sleep(20)
            return record
    """)
    local.service(STEP)
    local.produce("@in", numbered(range(10)))
    worker = local.start()
    eventually((local.folder / "called").exists, "the call")
    (host,) = function_hosts(worker.process.pid)
    os.kill(host, signal.SIGKILL)
    assert finished(local, 10) == once_in_order(10)
    assert (probes(worker), dead_letters(local)) == ([200, 200], [])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("harm('exit')", "the functions could not be loaded: " + EXIT),
        (
            "@tamis.resource\n    def model(): harm('segfault')",
            "service main could not open its resources: " + SEGFAULT,
        ),
    ],
    ids=["import", "resource"],
)
def test_a_crash_before_the_first_record_ends_the_run(local, code, message):
    local.operators(f"{HARM}\n    {code}\n    @tamis.map\n    def scored(record, model): return record")
    local.service([{"operator": "map", "uses": "scored"}])
    local.produce("@in", numbered(range(3)))
    assert f"tamis: {message}" in local.drain(code=1).stderr.splitlines()
    assert (committed(local), dead_letters(local)) == (0, [])


LINUX = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")


@LINUX
def test_a_signal_without_a_name_is_given_by_number(local):
    local.operators(HARM)
    local.service(STEP)
    local.produce("@in", records(1, {0: "signal"}))
    local.drain()
    assert dead_letters(local) == [(0, "step", "Crash: the function's process was killed by signal 40")]


@LINUX
@pytest.mark.parametrize("at_import", ["", "harm('backtrack')"], ids=["call", "import"])
def test_a_host_that_holds_the_gil_does_not_outlive_a_killed_worker(local, at_import):
    local.operators(f"{HARM}\n    {at_import}")
    local.service(STEP)
    local.produce("@in", records(1, {0: "backtrack"}))
    worker = local.start()
    eventually((local.folder / "backtrack").exists, "the call")
    (host,) = function_hosts(worker.process.pid)
    worker.stop(signal.SIGKILL)
    try:
        eventually(lambda: host not in processes(), "the host to end", seconds=3)
    finally:
        if host in processes():
            os.kill(host, signal.SIGKILL)
