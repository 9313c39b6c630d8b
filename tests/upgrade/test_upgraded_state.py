"""State and committed offsets that release 0.1.0 left, continued.

The release has read events 1 to 6 of `projects/state/events.jsonl`. Events 7 to 11 wait in the source topic.
Event 7 is late for every window, and events 10 and 11 close all windows and periods but their own.
"""

from collections import defaultdict

from tests.upgrade.project import restore

TOKYO, KYIV, AMMAN = "東京", "Київ", "عمّان"


def at(hour):
    return 1_728_000_000_000 + hour * 3_600_000


def event(number, city, hour, amount):
    return {"id": number, "city": city, "hour": hour, "amount": amount}


def totals(city, count, total):
    return {"city": city, "count": count, "sum": total}


def window(city, start, end, count, total, **more):
    return totals(city, count, total) | more | {"window_start": at(start), "window_end": at(end)}


RESULTS = {
    "first": {TOKYO: [event(10, TOKYO, 100, 1)], KYIV: [event(11, KYIV, 100, 2)]},
    "latest": {
        TOKYO: [event(8, TOKYO, 15, 0.3)],
        KYIV: [event(9, KYIV, 16, 30)],
        AMMAN: [event(6, AMMAN, 14, 5)],
    },
    "largest": {
        TOKYO: [event(7, TOKYO, 3, 100)],
        KYIV: [event(4, KYIV, 13, 40)],
        AMMAN: [event(6, AMMAN, 14, 5)],
    },
    "totals": {
        TOKYO: [totals(TOKYO, 4, 107.3), totals(TOKYO, 5, 107.6), totals(TOKYO, 6, 108.6)],
        KYIV: [totals(KYIV, 3, 90), totals(KYIV, 4, 92)],
    },
    "tumbling": {
        TOKYO: [window(TOKYO, 10, 20, 3, 0.6, avg=0.2, min=0.1, max=0.3)],
        KYIV: [window(KYIV, 10, 20, 2, 70, avg=35, min=30, max=40)],
        AMMAN: [window(AMMAN, 10, 20, 1, 5, avg=5, min=5, max=5)],
    },
    "sliding": {
        TOKYO: [window(TOKYO, 5, 15, 2, 0.3), window(TOKYO, 10, 20, 3, 0.6), window(TOKYO, 15, 25, 1, 0.3)],
        KYIV: [window(KYIV, 5, 15, 1, 40), window(KYIV, 10, 20, 2, 70), window(KYIV, 15, 25, 1, 30)],
        AMMAN: [window(AMMAN, 5, 15, 1, 5), window(AMMAN, 10, 20, 1, 5)],
    },
    "session": {
        TOKYO: [window(TOKYO, 12, 19, 3, 0.6)],
        KYIV: [window(KYIV, 13, 20, 2, 70)],
        AMMAN: [window(AMMAN, 14, 18, 1, 5)],
    },
    "lasting": {
        TOKYO: [{"ids": [1, 3, 5, 7]}, {"ids": [1, 3, 5, 7, 8]}, {"ids": [1, 3, 5, 7, 8, 10]}],
        KYIV: [{"ids": [2, 4, 9]}, {"ids": [2, 4, 9, 11]}],
    },
    "expiring": {
        TOKYO: [{"ids": [3, 5, 7]}, {"ids": [3, 5, 7, 8]}, {"ids": [10]}],
        KYIV: [{"ids": [9]}, {"ids": [11]}],
    },
}
SHIFTS = {
    TOKYO: [window(TOKYO, 0, 15, 3, 7.3)],
    KYIV: [window(KYIV, 0, 15, 2, 60)],
    AMMAN: [window(AMMAN, 0, 15, 1, 5)],
}


def by_step_and_key(records):
    values = defaultdict(dict)
    for record in records:
        values[record.header("step")].setdefault(record.key.decode(), []).append(record.json)
    return dict(values)


def late_events(job, service):
    letters = job.consume(f"@{service}.dead-letters")
    return sorted((letter.header("tamis.step"), letter.json["id"]) for letter in letters)


def test_every_stateful_step_goes_on_from_its_changelog(job):
    restore(job, "state")
    already_published = len(job.consume("@results"))
    job.drain()
    published = job.consume("@results")[already_published:]

    assert by_step_and_key(published) == {
        **{f"per-partition {step}": results for step, results in RESULTS.items()},
        **{f"one-owner {step}": results for step, results in RESULTS.items()},
        "after-record totals": RESULTS["totals"],
        "after-window shifts": SHIFTS,
    }
    held_by_the_release = [
        (record.timestamp, record.header("città"))
        for record in published
        if record.json == event(6, AMMAN, 14, 5)
    ]
    assert held_by_the_release == [(at(14), AMMAN)] * 4
    for service in ("per-partition", "one-owner"):
        assert late_events(job, service) == [("session", 7), ("sliding", 7), ("tumbling", 7)]
