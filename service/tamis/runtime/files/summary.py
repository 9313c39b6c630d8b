"""The table that a file run ends with. Like a log, it shows nothing of a record's contents."""

import re
from collections import Counter
from collections.abc import Iterator

from tamis.coercion import without_value
from tamis.dataflow.model import FileSourceSettings, SourceSettings, label_of
from tamis.runtime.checkpoint import BatchResult, Counters
from tamis.runtime.dead_letters import DeadLetter
from tamis.runtime.plan import Plan
from tamis.steps.fields import FieldStep

_SHOWN_CAUSES, _KEPT_CAUSES, _CAUSE_LENGTH = 5, 1000, 240
_QUOTE_BY_RULE = ("clean", "coerce", "validate", "join")
"""Their errors, and a source's, have a record's value only where `without_value` or `_DETAIL` finds it."""
_DETAIL = re.compile(r'^(?:line|row) \d+: | \(byte \d+\)|: ".*', re.DOTALL)
_CONTENTS = re.compile(r"""(`[^`]*`)|(?<!\w)(?:b?["'].*|-?\d[\w.,:+-]*)""", re.DOTALL)


def unit_of(source: SourceSettings) -> str:
    """What the offsets of its records count, from 1."""
    return "line" if isinstance(source, FileSourceSettings) and source.file_format != "json" else "row"


class Summary:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.counters: Counters = Counter()
        self._causes: Counter[tuple[str, str]] = Counter()
        self._first: dict[tuple[str, str], str] = {}
        self._units = {label_of(each.source): unit_of(each.source) for each in plan.inlets}

    def total(self, what: str) -> int:
        return sum(count for (_, kind), count in self.counters.items() if kind == what)

    def add(self, work: BatchResult) -> None:
        self.counters.update(work.counters)
        raised = {each.cause for each in work.failure_counts.counts}
        for letter in work.letters:
            cause = letter.step, self._cause(letter, raised)
            if cause in self._causes or len(self._causes) < _KEPT_CAUSES:
                self._causes[cause] += 1
                self._first.setdefault(cause, self._tp(letter))
        for trouble, count in work.failure_counts.counts.items():
            if trouble.policy == "skip":
                self._causes[trouble.step, f"skipped, as `on_error` says: {trouble.cause}"] += count

    def _cause(self, letter: DeadLetter, raised: set[str]) -> str:
        if (kind := letter.error.partition(":")[0]) in raised:
            return f"{kind} at {letter.raised_at}" if letter.raised_at else kind
        stage = self.plan.stages.get(letter.step)
        if letter.step == letter.source or (stage and stage.operator.operator in _QUOTE_BY_RULE):
            return _DETAIL.sub("", without_value(letter.error))[:_CAUSE_LENGTH]
        return _CONTENTS.sub(lambda found: found[1] or "…", letter.error)[:_CAUSE_LENGTH]

    def _tp(self, letter: DeadLetter) -> str:
        if letter.message.offset < 0:
            return ""
        where = f" of {letter.tp.topic}" if len(self.plan.inlets) > 1 else ""
        return f" (first at {self._units[letter.tp.topic]} {letter.message.offset}{where})"

    def lines(self) -> Iterator[str]:
        rows: list[tuple[str, ...]] = [(f"service {self.plan.name}", "in", "out", "dropped", "rejected")]
        rows += [(f"  {name}", *(f"{each:,}" for each in counts)) for name, *counts in self._counts()]
        widths = [max(map(len, column)) for column in zip(*rows)]
        for name, *cells in rows:
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        if self._causes:
            yield "Commonest causes:"
        for (step, cause), count in self._causes.most_common(_SHOWN_CAUSES):
            yield f"  {count:,} in {step}: {cause}{self._first.get((step, cause), '')}"
        if dead := self.total("dead"):
            yield f"{dead:,} dead letter{'s' * (dead > 1)} in {self.plan.service.dead_letters}"
        yield from self._remarks()

    def _counts(self) -> Iterator[tuple[str, int, int, int, int]]:
        counters = self.counters

        def counts(name: str, came: int, left: int) -> tuple[str, int, int, int, int]:
            return name, came, left, counters[name, "dropped"], counters[name, "dead"]

        for name in (each.name for each in self.plan.inlets):
            yield counts(name, counters[name, "in"], counters[name, "in"] - counters[name, "failed"])
        for name in self.plan.stages:
            yield counts(name, counters[name, "in"], counters[name, "out"] + counters[name, "released"])
        for name in (each.name for each in self.plan.outlets):
            yield counts(name, counters[name, "out"] + counters[name, "failed"], counters[name, "out"])

    def _remarks(self) -> Iterator[str]:
        for name, stage in self.plan.stages.items():
            if (
                isinstance(stage.step, FieldStep)
                and self.counters[name, "in"] > self.counters[name, "failed"]
            ):
                yield from (f"{name}: no record had the field {field!r}" for field in stage.step.unseen())
            if count := self.counters[name, "not_boolean"]:
                yield f"{name}: dropped as the expression gave neither true nor false: {count:,}"
