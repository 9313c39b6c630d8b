"""The Prometheus metrics. `METRICS` is the one list that the docs and the dashboards are held to."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from tamis.observe.status import Report
from tamis.runtime.supervisor.contract import Supervisor

Samples = Iterable[tuple[tuple[str, ...], float]]


class Declared(NamedTuple):
    name: str
    kind: Literal["counter", "gauge"]
    labels: tuple[str, ...]
    """After `service`."""
    help: str
    read: Callable[[Report, list[str]], Samples]
    """From a service's report and the names of its steps."""


def _total(what: str, prefix: str = "") -> Callable[[Report, list[str]], Samples]:
    return lambda report, _: [((), report.total(what, prefix))]


def _by_step(what: str, scale: float = 1) -> Callable[[Report, list[str]], Samples]:
    """A step has its series from the start, so that a rate can show its first event."""

    def read(report: Report, steps: list[str]) -> Samples:
        names = dict.fromkeys([*steps, *(step for step, kind in report.counters if kind == what)])
        return [((step,), report.counters[step, what] * scale) for step in names]

    return read


def _of_state(field: str, scale: float = 1) -> Callable[[Report, list[str]], Samples]:
    return lambda report, _: [
        ((step,), value * scale)
        for step, size in report.state.items()
        if (value := getattr(size, field)) is not None
    ]


def _lag(report: Report, _: list[str]) -> Samples:
    return [((tp.topic, str(tp.partition)), lag) for tp, lag in report.lag.items()]


STEP = ("step",)
METRICS = (
    Declared("tamis_records_in_total", "counter", (), "Records read", _total("in", "source:")),
    Declared(
        "tamis_records_out_total", "counter", (), "Records published, to all sinks", _total("out", "sink:")
    ),
    Declared(
        "tamis_records_dropped_total", "counter", STEP, "Records dropped or skipped", _by_step("dropped")
    ),
    Declared("tamis_dead_letters_total", "counter", (), "Records sent to the dead letters", _total("dead")),
    Declared("tamis_records_held_total", "counter", STEP, "Records taken into state", _by_step("held")),
    Declared(
        "tamis_records_late_total", "counter", STEP, "Records too late for their window", _by_step("late")
    ),
    Declared("tamis_step_records_total", "counter", STEP, "Records that a step took in", _by_step("in")),
    Declared("tamis_step_errors_total", "counter", STEP, "Records that failed in a step", _by_step("failed")),
    Declared("tamis_step_seconds_total", "counter", STEP, "Time spent in a step", _by_step("ns", 1e-9)),
    Declared(
        "tamis_filter_not_boolean_total",
        "counter",
        STEP,
        "Drops for a result that was no boolean",
        _by_step("not_boolean"),
    ),
    Declared("tamis_consumer_lag", "gauge", ("topic", "partition"), "Offsets not yet committed", _lag),
    Declared(
        "tamis_ready", "gauge", (), "1 while records can move", lambda report, _: [((), not report.reasons)]
    ),
    Declared("tamis_state_keys", "gauge", STEP, "Keys held in state", _of_state("keys")),
    Declared("tamis_state_bytes", "gauge", STEP, "Memory that they take", _of_state("bytes")),
    Declared(
        "tamis_state_clock_seconds", "gauge", STEP, "The step's event time", _of_state("watermark_ms", 1e-3)
    ),
)
COMMIT_SECONDS = "tamis_commit_seconds", "Time taken by commits"
RESTARTS = "tamis_worker_restarts_total", "Worker processes that died and were started again"


class ServiceCollector(Collector):
    def __init__(self, supervisor: Supervisor, steps: dict[str, list[str]]) -> None:
        self.supervisor, self.steps = supervisor, steps

    def collect(self) -> Iterator[Metric]:
        reports = self.supervisor.reports()
        for each in METRICS:
            kind = CounterMetricFamily if each.kind == "counter" else GaugeMetricFamily
            family = kind(each.name, each.help, labels=("service", *each.labels))
            for service, report in reports.items():
                for labels, value in each.read(report, self.steps[service]):
                    family.add_metric((service, *labels), float(value))
            yield family
        commits = SummaryMetricFamily(*COMMIT_SECONDS, labels=["service"])
        restarts = CounterMetricFamily(*RESTARTS, labels=["service"])
        for service, report in reports.items():
            commits.add_metric([service], report.commits, report.commit_seconds)
            restarts.add_metric([service], self.supervisor.restarts)
        yield from (commits, restarts)
