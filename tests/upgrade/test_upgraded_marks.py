"""The marks of a group that release 0.1.0 ran, and whose offsets have since expired.

The release has copied the records 1 and 2. Record 3 waits in the source topic.
"""

from tests.support.machine import eventually
from tests.upgrade.project import restore


def test_a_group_with_marks_and_no_offsets_waits_for_a_reset(kafka):
    restore(kafka, "marks", offsets=False)
    running = kafka.start()
    eventually(lambda: "tamis offsets reset" in running.get("/readyz")[1], "readiness to ask for a reset")
    assert running.get("/readyz")[0] == 503
    assert (running.stop(), kafka.values("@out")) == (0, [1, 2])

    kafka.tamis("offsets", "reset", "--to", "2")
    kafka.drain()
    assert kafka.values("@out") == [1, 2, 3]
