"""The benchmarks' reading of a contender's memory."""

import os
import sys

import pytest

from benchmarks.processes import Failure, Process, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read Linux's /proc")


def start(tmp_path, code):
    return Process([sys.executable, "-c", code], min(os.sched_getaffinity(0)), tmp_path / "contender.log")


def test_a_peak_that_was_seen_outlasts_the_process(tmp_path):
    process = start(tmp_path, "import signal; held = b'x' * (50 << 20); signal.pause()")
    try:
        wait_for(lambda: process.mib() > 50 and process.peak_mib(), "its memory to grow", process)
    finally:
        process.stop()
    assert 50 < process.peak_mib() < 100


def test_a_peak_that_nobody_saw_is_a_failure_and_not_zero(tmp_path):
    process = start(tmp_path, "pass")
    process.popen.wait()
    with pytest.raises(Failure, match="contender ended before its memory was read"):
        process.peak_mib()
