"""A batch that ends early, in any step, gives what a whole one does, and calls no function twice."""

from collections import Counter

import pytest

from tamis.batch import fanout
from tamis.runtime import chain
from tests.support.topics import contents, output
from tests.support.worker import FIRST, NOW, SECOND, memory_worker

COUNT = 900


def fails(n, step):
    return n % 31 == step


def steps(calls, kinds):
    """Each step fails some records and drops some. From 300 on, the maps make large results."""

    def make(number, kind):
        def function(order: dict):
            calls[number, order["n"]] += 1
            if fails(order["n"], number):
                raise ValueError(number)
            if kind == "filter":
                return order["n"] % 7 != number
            result = order | {"text": "é" * (400 + number) * (order["n"] % COUNT >= 300)}
            return [result] if kind == "flat-map" else result

        return {"operator": kind, "name": f"step-{number}", "uses": function}

    return [make(number, kind) for number, kind in enumerate(kinds)]


async def run(kinds):
    calls = Counter()
    async with memory_worker() as worker:
        await worker.start(steps(calls, kinds))
        outputs = []
        for tp in FIRST, SECOND:
            numbers = range(tp.partition * COUNT, (tp.partition + 1) * COUNT)
            values = [None if n % 50 == 3 else b'{"n":%d}' % n for n in numbers]
            outputs.append(output("in", values, timestamps=[NOW] * COUNT, partition=tp.partition))
        await worker.broker.write(outputs)
        await worker.catch_up()
        assert await worker.offsets() == (COUNT, COUNT)
        published = [
            message.value for part in (await contents(worker.broker, "out")).values() for message in part
        ]
        letters = sorted(
            (letter.value, dict(letter.headers)["tamis.step"]) for letter in await worker.dead_letters()
        )
        counters = {key: count for key, count in worker.report.counters.items() if key[1] != "ns"}
    return Counter(published), letters, counters, calls


@pytest.mark.parametrize(
    "kinds",
    [
        ["filter", "map"],
        ["filter", "map", "filter", "map", "map"],
        ["map", "filter", "flat-map"],
        ["filter", "flat-map", "map"],
    ],
    ids=" ".join,
)
async def test_small_limits_change_nothing(kinds, monkeypatch):
    *whole, whole_calls = await run(kinds)
    monkeypatch.setattr(fanout, "_BATCH_FANOUT", 20_000)
    monkeypatch.setattr(chain, "SPLIT_BYTES", 10_000)
    monkeypatch.setattr(chain, "_UNTRUNCATED_CHUNK_RECORDS", 8)
    *in_parts, calls = await run(kinds)
    assert whole[0].total() > COUNT and whole[1]
    assert in_parts == whole
    assert calls.keys() == whole_calls.keys()
    first_chain = kinds.index("flat-map") + 1 if "flat-map" in kinds else len(kinds)
    assert {count for (number, _), count in calls.items() if number < first_chain} == {1}
