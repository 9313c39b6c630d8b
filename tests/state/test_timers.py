"""Timers: their encoding, and their order."""

import math

from tamis.state.timers import FOREVER, TimerStore, decode_timer, encode_timer


def timers_at(times):
    """Timers of the step `step`, from each key's due time."""
    timers = TimerStore()
    timers.update("step", {key: encode_timer(time) for key, time in times.items()}, [None] * len(times))
    return timers


def test_encoded_times_sort_as_the_times_do_and_are_clamped():
    times = [-FOREVER, -256, -1, 0, 1, 256, 1_780_000_000_000, FOREVER]
    assert list(map(decode_timer, sorted(map(encode_timer, reversed(times))))) == times
    assert [decode_timer(encode_timer(time)) for time in (-(2**70), 2**70)] == [-FOREVER, FOREVER]


def test_a_limit_takes_the_earliest_keys_and_leaves_them_due():
    timers = timers_at({b"late": 3, b"early": 1, b"middle": 2})
    assert timers.expired("step", 3, 2) == [b"early", b"middle"]
    assert timers.expired("step", 3, math.inf) == [b"early", b"middle", b"late"]


def test_a_limit_also_cuts_the_keys_of_one_time():
    assert len(timers_at({b"%d" % n: 1 for n in range(100)}).expired("step", 1, 10)) == 10


def test_each_step_has_its_own():
    timers = timers_at({b"key": 1})
    timers.update("other", {b"key": encode_timer(5)}, [None])
    assert (timers.expired("step", 1, 10), timers.expired("other", 1, 10)) == ([b"key"], [])


def test_a_timer_that_is_moved_thousands_of_times_is_due_once_and_loses_no_other():
    timers = timers_at({b"moved": 0, b"still": 4000})
    for time in range(3000):
        timers.update("step", {b"moved": encode_timer(time + 1)}, [encode_timer(time)])
    assert timers.expired("step", 2999, 10) == []
    assert timers.expired("step", 4000, 10) == [b"moved", b"still"]
