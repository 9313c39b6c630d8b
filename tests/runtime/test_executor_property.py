"""The executor gives what a plain interpreter gives, which takes one record at a time through the steps.

Both are compared on the calls of each function, the output in its order, and each step's dead letters.
"""

import asyncio
import inspect
import json
import random
from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tamis
from tamis.batch.signals import BatchContext
from tamis.observe.sampler import Sampler
from tamis.records import TopicPartition
from tamis.runtime import chain
from tests.runtime import chain_functions as functions
from tests.support.job import Seen
from tests.support.offline import Offline

FUNCTIONS = {
    "filter": "odd large first_seen careless careless_record matches careless_struct careless_pydantic",
    "map": "attach add_phone reuse divide forgetful delete increment stamp describe by_size by_path "
    "sometimes_rekey edit_dataclass edit_struct edit_pydantic",
    "filter-map": "not_one",
    "flat-map": "repeat unroll",
}
STEPS = {
    name: {"operator": operator, "uses": name}
    for operator, names in FUNCTIONS.items()
    for name in names.split()
}
STEPS |= {
    "not-five": {"operator": "filter", "expression": "$.n != 5"},
    "label": {"operator": "map", "set": {"名前": "$.lines"}},
}
EXPRESSIONS = {
    "not-five": lambda value: value.get("n", 0) - 5 != 0,
    "label": lambda value: value | {"名前": value.get("lines")},
}
DECLARED_REKEYING = {"by_size", "by_path"}
MODELS = (functions.DataclassOrder, functions.StructOrder, functions.PydanticOrder)
INVALID = [b"", b'{"n":', b'{"id":1,"n":1} x', b'{"id":1,"n":1,"s":"\xff"}']
UNFIT = [b"[1]", b"{}", '{"id":1,"n":"one","größe":"S","lines":[]}'.encode()]
EXTRAS = [
    "",
    ',"x":12345678901234567.89',
    f',"x":{2**70}',
    ',"x":0.10000000000000000001,"none":null',
    ',"数量":{"é":[1.5,{"😀":"\\u00e9\\n"}]}',
    ' , "text" : "' + "long " * 100 + '"',
]
encode = msgspec.json.Encoder(decimal_format="number").encode


class Fields(dict):
    """Stands for a model in the interpreter. It declares every field, so it can lose none."""

    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Trace(NamedTuple):
    calls: dict
    out: list
    letters: dict


def decode(payload, kind=dict):
    return json.loads(payload.decode(), parse_float=Decimal, object_hook=kind)


def trace_of(calls, out, letters):
    """`out` has (key, value, headers), and `letters` (step, offset, key, value), with keys and values as bytes."""
    trace = Trace(defaultdict(list), [], defaultdict(list))
    for name, arguments in calls:
        trace.calls[name].append(arguments)
    trace.out.extend((key, value and [decode(value)], list(headers)) for key, value, headers in out)
    for step, offset, key, value in letters:
        step = step.partition(":")[0]
        trace.letters[step].append((offset, key, value if step == "source" else value and decode(value)))
    return trace


def key_bytes(key):
    return key.encode() if isinstance(key, str) else key and encode(key)


def call(name, record):
    """What one step makes of one record, whose value is JSON text. Raises if the record fails."""
    function, kind = EXPRESSIONS.get(name) or getattr(functions, name), STEPS[name]["operator"]
    takes = next(iter(function.__annotations__.values()), None)
    argument = decode(record.value, Fields if takes in MODELS else dict)
    if takes:
        msgspec.convert(decode(record.value), functions.StructOrder if takes in MODELS else dict)
    if takes == tamis.Record[dict]:
        argument = record.replace(value=argument, key=decode(encode(record.key)), headers=[*record.headers])
    result = function(argument)
    result = asyncio.run(result) if inspect.iscoroutine(result) else result
    if kind == "filter" or (kind == "filter-map" and result is None):
        return [record] if result else []
    results = []
    for new in result if kind == "flat-map" else [result]:
        new = new if isinstance(new, tamis.Record) else record.replace(value=new)
        assert new.value is not None
        value = None if new.value is tamis.TOMBSTONE else encode(new.value)
        results.append(new.replace(value=value, key=decode(encode(new.key))))
    return results


def interpret(names, records, tombstones):
    functions.reset()
    out, letters, rekeying = [], [], set(DECLARED_REKEYING)

    def walk(record, names, entered):
        """`entered` is the record as the source or the last flat-map gave it, which a dead letter holds."""
        if not names:
            out.append((key_bytes(record.key), record.value, record.headers))
            return
        name, *later = names
        if record.value is None:
            if tombstones == "forward" or name not in rekeying:
                walk(record, later, entered)
            return
        try:
            results = call(name, record)
        except Exception:
            letters.append((name, record.offset, key_bytes(entered.key), entered.value))
            return
        for result in results:
            rekeying.update([name] * (result.key != record.key))
            walk(result, later, result if STEPS[name]["operator"] == "flat-map" else entered)

    for offset, seen in enumerate(records):
        record = tamis.Record(seen.value, seen.key and seen.key.decode(), seen.headers, offset=offset)
        if seen.value in INVALID:
            letters.append(("source", offset, seen.key, seen.value))
        elif seen.value is not None or tombstones != "drop":
            walk(record, names, record)
    return trace_of(functions.CALLS, out, letters)


def declared(names):
    return [STEPS[name] | {"name": name} for name in names]


def execute(names, records, tombstones, batch_size, *, encoded=True, watched=False):
    """`encoded`: the records come as they do from Kafka. `watched`: the live page takes samples."""
    functions.reset()
    out, letters, done = [], [], 0
    with Offline(declared(names), functions=vars(functions), tombstones=tombstones) as service:
        service.processor.observer = Sampler(service.topology, service.clock) if watched else None
        while batch := records[done : done + batch_size]:
            service.offsets[TopicPartition("in", 0)] = done
            context = BatchContext(divisible=len(batch) > 1, clock=service.clock)
            outcome = service.send(batch, batch_context=context, unread=encoded)
            done += outcome.result.consumed or len(batch)
            out += [(seen.key, seen.value, seen.headers) for seen in outcome.out]
            letters += [
                (letter.step, letter.message.offset, letter.message.key, letter.message.value)
                for letter in outcome.letters
            ]
            service.clock.advance(1)
    return trace_of(functions.CALLS, out, letters)


def orders(seed, count, odd_share=0.2, odd_values=(None, None, None, *INVALID, *UNFIT)):
    """`odd_share` of them are tombstones, or have one of the other `odd_values`."""
    rng, records = random.Random(seed), []
    for number in range(count):
        lines = [{"sku": f"s{line}", "qty": rng.randrange(4)} for line in range(rng.randrange(4))]
        order = {"id": number // 2, "n": rng.randrange(6), "größe": rng.choice(["S", "XL"]), "lines": lines}
        text = json.dumps(order, ensure_ascii=rng.random() < 0.2)[:-1] + rng.choice(EXTRAS) + "}"
        value = rng.choice(odd_values) if rng.random() < odd_share else text.encode()
        key = rng.choice([None, b"%d" % number, "ключ".encode()])
        records.append(Seen(value, key, rng.choice([[], [("trace", b"%d" % number)]])))
    return records


def assert_same(found, expected):
    """Names the first difference, as a diff of 20,000 records would take minutes."""
    pairs = {"the output": (found.out, expected.out)}
    for what in ("calls", "letters"):
        ours, theirs = getattr(found, what), getattr(expected, what)
        pairs |= {f"{what} of {name}": (ours[name], theirs[name]) for name in sorted({*ours, *theirs})}
    for what, (ours, theirs) in pairs.items():
        for position, (one, other) in enumerate(zip(ours, theirs)):
            assert one == other, f"{what}, at {position}"
        assert len(ours) == len(theirs), what


CHAINS = st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=6, unique=True)
SIZES = {"batch_size": st.sampled_from([1, 2, 7, 100]), "chunk_size": st.sampled_from([1, 3, 256])}


@settings(max_examples=140)
@given(
    names=CHAINS,
    seed=st.integers(0, 1000),
    odd_share=st.sampled_from([0, 0.1, 0.5]),
    tombstones=st.sampled_from([None, "drop", "forward"]),
    truncate_bytes=st.sampled_from([500, chain.TRUNCATE_BYTES]),
    encoded=st.booleans(),
    watched=st.booleans(),
    **SIZES,
)
def test_generated_chains(
    names, seed, odd_share, tombstones, truncate_bytes, encoded, watched, batch_size, chunk_size
):
    """Small limits give a few records the chunks and truncations that many have."""
    records = orders(seed, 24, odd_share)
    with patch.multiple(chain, CHUNK_RECORDS=chunk_size, TRUNCATE_BYTES=truncate_bytes):
        found = execute(names, records, tombstones, batch_size, encoded=encoded, watched=watched)
    assert_same(found, interpret(names, records, tombstones))


@pytest.mark.parametrize(
    "names",
    [*STEPS, "by_path stamp", "by_path careless_record stamp", "label edit_struct", "attach label add_phone"],
)
def test_each_step_and_the_chains_that_share_objects(names):
    records = orders(1, 300)
    assert_same(execute(names.split(), records, None, 300), interpret(names.split(), records, None))


@pytest.mark.parametrize(
    ("names", "count", "batch_size"),
    [
        ("first_seen odd attach add_phone", 20_000, 20_000),
        ("large careless not-five unroll edit_struct by_size", 3000, 2999),
        ("reuse edit_pydantic repeat label delete edit_dataclass", 800, 257),
    ],
)
def test_large_batches(names, count, batch_size):
    records = orders(2, count, 0.01)
    assert_same(execute(names.split(), records, None, batch_size), interpret(names.split(), records, None))


EXOTIC = [
    None,
    None,
    b"null",
    b'"text"',
    *(
        '{"id":1,"n":1,"größe":"XL","lines":[],"x":'.encode() + value + b"}"
        for value in (b"1e999", b"NaN", b'"\\ud800"', b'"\\x"', b'"\t"', b"01", b"9" * 4400, b'1,"\\u006e":2')
    ),
    b'{"id":1,"n":1,"x":' + b"[" * 250 + b"]" * 250 + b"}",
]


@settings(max_examples=40)
@given(names=CHAINS, seed=st.integers(0, 1000), tombstones=st.sampled_from([None, "process"]))
def test_records_beyond_the_interpreter_fare_the_same_in_a_batch_as_alone(names, seed, tombstones):
    records = orders(seed, 16, 0.4, EXOTIC + INVALID)
    assert_same(execute(names, records, tombstones, 16), execute(names, records, tombstones, 1))


LOG_CALLS_TO_A_FILE = """
class CallLog:
    def append(self, call):
        with open("calls.jsonl", "a") as file:
            print(json.dumps(call), file=file)

CALLS = CallLog()
"""


@pytest.mark.parametrize("seed", range(2))
def test_generated_chains_in_the_function_hosts_process(local, seed):
    rng = random.Random(seed)
    names = [*rng.sample(FUNCTIONS["map"].split(), 4), rng.choice(FUNCTIONS["filter"].split())]
    names += [rng.choice(FUNCTIONS["flat-map"].split()), rng.choice(list(EXPRESSIONS)), "not_one"]
    rng.shuffle(names)
    records = orders(seed, 600, 0.05)
    local.write("operators/mine.py", Path(functions.__file__).read_text() + LOG_CALLS_TO_A_FILE)
    local.service(declared(names))
    local.produce("@in", records)
    local.drain()
    calls = map(json.loads, (local.folder / "calls.jsonl").read_text().splitlines())
    out = [(seen.key, seen.value, seen.headers) for seen in local.consume("@out")]
    letters = [
        (seen.header("tamis.step"), int(seen.header("tamis.offset")), seen.key, seen.value)
        for seen in local.consume("@.main.dead-letters")
    ]
    assert_same(trace_of(calls, out, letters), interpret(names, records, None))
