"""`Flow.apply`: Python values through a service on scratch state."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from tamis.batch.metadata import new_headers, new_timestamp
from tamis.dataflow.model import label_of
from tamis.dataflow.project import Project
from tamis.durations import now_ms
from tamis.errors import ConfigError, RecordError, suggestion
from tamis.flow.failures import FailedRecords, Failure
from tamis.flow.loading import INPUT, OUTPUT
from tamis.formats.converters import BYTES, JSON, KEPT
from tamis.records import TOMBSTONE, PlainMessage, Record
from tamis.runtime.dead_letters import DeadLetter
from tamis.runtime.plan import SourceNode
from tamis.testing.driver import TestDriver, offline_resources
from tamis.testing.results import RawText, Result, read, written

_CHUNK = 5000


@dataclass
class Application:
    project: Project
    metadata: bool
    service: str | None = None
    source: str | None = None
    sink: str | None = None
    on_failure: Callable[[Failure], object] | None = None

    def of(self, records: Iterable[Any]) -> list[Any]:
        if isinstance(records, str | bytes | Mapping):
            raise TypeError(f"apply() takes a list of records, not one {type(records).__name__}")
        if self.service is None and len(services := self.project.services()) > 1:
            raise ConfigError(f"say which service with `service=`: {', '.join(services)}")
        given, kept, failures = list(records), list[Result](), list[Failure]()
        with closing(offline_resources(self.project)) as resources:
            driver = TestDriver(resources, self.project.one_service(self.service), strict=False)
            self._prepare_sinks(driver)
            for found, failed in self._outcomes(driver, given):
                kept += [
                    each
                    for each in found
                    if self.sink is None or self.sink in each.names(self.project.flow.topics)
                ]
                for failure in sorted(failed, key=_position):
                    if (policy := driver.policy(failure.step)) == "stop":
                        earlier = [each for each in kept if each.record.offset < _position(failure)]
                        raise FailedRecords([*failures, failure], list(map(self._result, earlier)))
                    if policy == "dead-letter":
                        (self.on_failure or failures.append)(failure)
        results = list(map(self._result, kept))
        if failures:
            raise FailedRecords(failures, results)
        return results

    def _prepare_sinks(self, driver: TestDriver) -> None:
        outlets = driver.plan.outlets
        labels = list(dict.fromkeys(label_of(each.sink) for each in outlets))
        if self.sink is None and len(labels) > 1:
            raise ConfigError(f"say whose results with `sink=`: {', '.join(labels)}")
        is_topic = any(each.topic and each.topic.matches(self.sink or "") for each in outlets)
        if self.sink not in (None, *labels) and not is_topic:
            raise ConfigError(f"no sink {self.sink!r}{suggestion(str(self.sink), labels)}")
        for outlet in outlets:
            if outlet.converter == BYTES or label_of(outlet.sink) == OUTPUT:
                outlet.converter = KEPT  # it tells text, bytes and other values apart

    def _outcomes(self, driver: TestDriver, given: list[Any]) -> Iterator[tuple[list[Result], list[Failure]]]:
        inlet, tp = driver.source(self.source)
        is_open = label_of(inlet.source) == INPUT

        numbered, now = enumerate(given), now_ms()
        while chunk := list(islice(numbered, _CHUNK)):
            messages, unfit = [], []
            for index, record in chunk:
                try:
                    messages.append(_message(record, index, now, inlet, is_open))
                except RecordError as error:
                    unfit.append(Failure(index, record, inlet.name, str(error)))
            reader = KEPT.reader_of([each.value for each in messages]) if is_open else inlet.converter
            outcome = driver.send_written(replace(inlet, converter=reader), tp, messages, patiently=True)
            yield outcome.results, unfit + [_failure(each, given) for each in outcome.failures]
        outcome = driver.finish()
        yield outcome.results, [_failure(each, given) for each in outcome.failures]

    def _result(self, result: Result) -> Any:
        record = result.record
        value, key = (str(each) if type(each) is RawText else each for each in (record.value, record.key))
        return record.replace(value=value, key=key) if self.metadata else value


def _message(given: Any, index: int, now: int, inlet: SourceNode, is_open: bool) -> PlainMessage:
    """`is_open`: no source says what form the values have."""
    record = given if isinstance(given, Record) else Record(given)
    if record.value is TOMBSTONE:
        value = None
    else:
        value = KEPT.encode(record.value) if is_open else written(record.value, inlet.converter)
    key = None if record.key is None else written(record.key, inlet.keys)
    return PlainMessage(
        key, value, new_headers(record.headers), new_timestamp(record.timestamp or now), index
    )


def _failure(letter: DeadLetter, given: list[Any]) -> Failure:
    if (index := letter.message.offset) >= 0:
        return Failure(index, given[index], letter.step, letter.error)
    return Failure(None, read(letter.message.value or b"null", JSON), letter.step, letter.error)


def _position(failure: Failure) -> float:
    return math.inf if failure.index is None else failure.index
