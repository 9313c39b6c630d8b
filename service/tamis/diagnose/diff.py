"""`tamis diff`: two versions of a service over the same real records."""

import random
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from tamis.batch.dead_letter import DeadLetter
from tamis.batch.signals import PausePartition
from tamis.dataflow.model import Service
from tamis.diagnose.changes import Change, differences, first_lines, record_changes, shown, shown_record
from tamis.diagnose.live import Input
from tamis.diagnose.trace import Event, Passage, Tracer
from tamis.expression import frozen
from tamis.formats.converters import JSON, KEY
from tamis.records import TOMBSTONE, Record, TopicPartition
from tamis.runtime.resources import Resources
from tamis.testing.driver import Outcome, TestDriver
from tamis.testing.results import RawText, read
from tamis.topology.planner import plan

KINDS = ("newly dropped", "newly kept", "changed", "newly failing", "no longer failing")
_CONCURRENT_BATCH = 200


@dataclass
class Fate:
    """What one version made of one input, or of one group and window of an aggregate."""

    title: str
    outputs: dict[str, list[Record[Any]]] = field(default_factory=dict)
    failures: list[DeadLetter] = field(default_factory=list)
    drops: list[Callable[[], str]] = field(default_factory=list)
    """Each gives a reason, which costs too much to work out for all."""


Fates = dict[Hashable, Fate]
Fixed = Callable[[], AbstractContextManager[None]]


def rehearse(resources: Resources, service: str, inputs: Sequence[Input], now: int) -> Fates:
    """Closes the toolbox. Each record gets dice of its own, so a new filter shifts no other record's throws."""
    tracer, fates = Tracer(), Fates()
    with TestDriver(plan(resources.project, service), resources, observer=tracer) as driver:
        driver.partitions.update(each.tp for each in inputs)
        for batch in _batches(inputs, driver.topology.service):
            fates |= {(each.tp, each.message.offset): Fate(_title(each, driver)) for each in batch}
            fixed = partial(_fixed, now, f"{batch[0].tp}:{batch[0].message.offset}")
            with fixed():
                _note(fates, _send(driver, batch), tracer.take(), fixed)
        with (fixed := partial(_fixed, now, "the end"))():
            _note(fates, driver.finish(), tracer.take(), fixed)
    return fates


def _batches(inputs: Sequence[Input], service: Service) -> Iterator[list[Input]]:
    """Single records, unless a function is made for many at once. The clock has no say in the sizes."""
    size = _CONCURRENT_BATCH if any(step.traits.takes_many_at_once for step in service.steps()) else 1
    for (_, is_faulty), same in groupby(inputs, lambda each: (each.tp, bool(each.fault))):
        run, step = list(same), 1 if is_faulty else size
        yield from (run[start : start + step] for start in range(0, len(run), step))


def _fixed(now: int, name: str) -> AbstractContextManager[None]:
    random.seed(seed := zlib.crc32(name.encode()))
    return frozen(now, seed)


def _send(driver: TestDriver, batch: Sequence[Input]) -> Outcome:
    (tp, first, fault), messages = batch[0], [each.message for each in batch]
    node = driver.source_of(tp.topic)
    assert node
    if fault:
        return driver.refuse(node, tp, first, fault)
    try:
        return driver.send(node, tp, messages)
    except PausePartition:
        return driver.send_all(node, tp, messages)


def _title(given: Input, driver: TestDriver) -> str:
    tp, message, _ = given
    node = driver.source_of(tp.topic)
    assert node
    value = TOMBSTONE if message.value is None else read(message.value, node.converter)
    return f"{tp if node.topic else tp.topic}:{message.offset} {shown(value)}"


def _note(fates: Fates, outcome: Outcome, events: Sequence[Event], fixed: Fixed) -> None:
    for result in outcome.results:
        _fate(fates, result.record).outputs.setdefault(result.target, []).append(result.record)
    for letter in outcome.failures:
        key, value, _, _, offset = letter.message
        record = Record(value and read(value, JSON), key and read(key, KEY), [], 0, *letter.tp, offset)
        _fate(fates, record).failures.append(letter)
    for each in events:
        if isinstance(each, Passage) and not each.outputs and not each.is_held:
            _fate(fates, each.record).drops.append(partial(_reason, each, fixed))


def _reason(drop: Passage, fixed: Fixed) -> str:
    with fixed():
        return f"dropped by {drop.stage.name}: {drop.why()}"


def _fate(fates: Fates, record: Record[Any]) -> Fate:
    if record.offset >= 0:
        return fates[TopicPartition(record.topic, record.partition), record.offset]
    start = record.value.get("window_start") if isinstance(record.value, dict) else None
    key = record.key if isinstance(record.key, RawText) else shown(record.key).strip('"')
    title = "the total" + (f" for {key}" if record.key is not None else "")
    title += f" in the window from {start}" if start is not None else ""
    return fates.setdefault(title, Fate(title))


@dataclass
class Difference:
    kind: str
    title: str
    lines: Callable[[], list[str]]
    """Only the few that are shown are put into words."""


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)
    unsteady: set[str] = field(default_factory=set)
    """What was left out because the old version does not agree with itself on it."""


def compare(old: Fates, new: Fates, again: Fates | None = None) -> Comparison:
    """`again` is a second run of the old version, which shows what its functions take from clocks and dice."""
    found, nothing = Comparison(), Fate("")
    for name, titled in (new | old).items():
        before, after = old.get(name, nothing), new.get(name, nothing)
        second = before if again is None else again.get(name, nothing)
        if _shape(before) != _shape(second):
            found.unsteady.add("where some records go")
            continue
        unsteady = {(target, index, each.path) for target, index, each in _changes(before, second)}
        found.unsteady.update(path for _, _, path in unsteady)
        changes = [
            f"{target}: {each}"
            for target, index, each in _changes(before, after)
            if (target, index, each.path) not in unsteady
        ]
        if kind := _kind(before, after) or (changes and "changed"):
            found.differences.append(Difference(kind, titled.title, _details(before, after, changes)))
    return found


def _shape(fate: Fate) -> tuple[int, dict[str, int]]:
    return len(fate.failures), {target: len(records) for target, records in fate.outputs.items()}


def _kind(old: Fate, new: Fate) -> str | None:
    if len(old.failures) != len(new.failures):
        return "newly failing" if len(new.failures) > len(old.failures) else "no longer failing"
    if new.outputs.keys() < old.outputs.keys():
        return "newly dropped"
    if new.outputs.keys() > old.outputs.keys():
        return "newly kept"
    return "changed" if _shape(old) != _shape(new) else None


def _changes(old: Fate, new: Fate) -> Iterator[tuple[str, int, Change]]:
    for target, records in old.outputs.items():
        others = new.outputs.get(target, [])
        for index, (before, after) in enumerate(zip(records, others) if len(records) == len(others) else ()):
            if before.offset < 0:  # a total can carry the time at which it was made
                after = after.replace(timestamp=before.timestamp)
            yield from ((target, index, each) for each in record_changes(before, after))


def _details(old: Fate, new: Fate, changes: list[str]) -> Callable[[], list[str]]:
    def lines() -> list[str]:
        found = [*_only_in(new, old, "now"), *_only_in(old, new, "was")]
        for target in old.outputs | new.outputs:
            before, after = old.outputs.get(target, []), new.outputs.get(target, [])
            if len(before) != len(after):
                found += [f"{target} no longer gets {shown_record(each)}" for each in _without(before, after)]
                found += [f"{target} now gets {shown_record(each)}" for each in _without(after, before)]
        return first_lines(found + changes)

    return lines


def _only_in(fate: Fate, other: Fate, when: str) -> list[str]:
    known = set(_troubles(other))
    return [f"{when} {each}" for each in _troubles(fate) if each not in known]


def _troubles(fate: Fate) -> list[str]:
    failures = [f"failing at {each.step}: {each.error}" for each in fate.failures]
    return failures + [reason() for reason in fate.drops[:100]]


def _without(records: Sequence[Record[Any]], others: Sequence[Record[Any]]) -> list[Record[Any]]:
    """Those that are left when the two lists' common start and end are cut off."""
    start, most = 0, min(len(records), len(others))
    while start < most and not any(differences(records[start].value, others[start].value)):
        start += 1
    end = 0
    while start + end < most and not any(differences(records[-1 - end].value, others[-1 - end].value)):
        end += 1
    return list(records[start : len(records) - end])


def report(found: Comparison, examples: int) -> Iterator[str]:
    by_kind = {kind: [each for each in found.differences if each.kind == kind] for kind in KINDS}
    if not found.differences:
        yield "  no difference"
    for kind, some in by_kind.items() if found.differences else ():
        yield f"  {kind}: {len(some):,}"
        for each in some[:examples]:
            yield f"    {each.title}"
            yield from (f"      {line}" for line in each.lines())
    if found.unsteady:
        varying = ", ".join(first_lines(sorted(found.unsteady)))
        yield f"  not compared, as it varies from run to run: {varying}"
