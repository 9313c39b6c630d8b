"""A step's watermark, from the stream times of its partitions."""

import pytest

from tamis.records import TopicPartition
from tamis.runtime.task import Task
from tamis.state.step_state import StepState
from tamis.state.timers import FOREVER
from tamis.state.watermarks import InputProgress, OutputWatermark
from tamis.testing.clock import ManualClock

SLOW, FAST, EMPTY = (TopicPartition("in", number) for number in range(3))
IDLE = 10


def watermarks(progress, *, silent=0, partitioned=False):
    """Each task's watermark and idle time, `silent` seconds after SLOW came to 100 and FAST to 500."""
    clock = ManualClock(0)
    stores = [Task(["step"], clock).stores["step"] for _ in range(3)]
    state = StepState(partitioned, lambda tp: stores[tp.partition if partitioned else 0])
    assert state.store(SLOW).advance(SLOW, [50, 100, 70]) == [50, 100, 100]
    state.store(FAST).advance(FAST, [500])
    clock.advance(silent)
    return [(watermark.time, watermark.idle_ms) for watermark in state.watermarks(progress, IDLE)]


@pytest.mark.parametrize(
    ("progress", "silent", "expected"),
    [
        (InputProgress([SLOW, FAST]), IDLE - 1, (100, None)),
        (InputProgress([SLOW, FAST]), IDLE, (500, 10_000)),
        (InputProgress([SLOW, FAST], lagging=[SLOW]), IDLE, (100, None)),
        (InputProgress([SLOW, FAST], lagging=[FAST]), IDLE, (500, None)),
        (InputProgress([SLOW, FAST, EMPTY]), 0, (-FOREVER, None)),
        (InputProgress([SLOW, FAST, EMPTY], draining=True), 0, (100, None)),
        (InputProgress([SLOW, EMPTY], lagging=[EMPTY], draining=True), 0, (-FOREVER, None)),
        (InputProgress([SLOW, FAST], final=True), IDLE, (FOREVER, None)),
        (InputProgress([SLOW, FAST], upstream=OutputWatermark(300, 20, None)), 0, (280, None)),
        (InputProgress([SLOW, FAST], upstream=OutputWatermark(900, 20, 7)), 0, (480, 7)),
    ],
)
def test_it_is_that_of_the_slowest_active_partition(progress, silent, expected):
    assert watermarks(progress, silent=silent) == [expected]


def test_a_task_with_one_partition_is_not_held_back_by_the_others():
    assert watermarks(InputProgress([SLOW, FAST]), partitioned=True) == [(100, None), (500, None)]
