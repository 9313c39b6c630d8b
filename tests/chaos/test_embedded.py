"""The same kills on embedded topics."""

from tests.chaos import faults
from tests.chaos.storm import Storm


def test_no_kill_loses_repeats_or_reorders_a_record(local):
    chosen = [*(faults.CRASHES[point] for point in faults.EMBEDDED_POINTS), faults.KILL, faults.KILL]
    chosen.insert(2, faults.KILL_HOST)
    outcome = Storm(local, seed=1).run(chosen, rate=1500)
    assert outcome.is_clean, str(outcome)
    assert outcome.faults == len(chosen)
