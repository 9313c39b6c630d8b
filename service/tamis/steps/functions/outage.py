"""Tells an outage of what a function calls from records that are bad."""

from tamis.records import Place
from tamis.steps.batch import Batch, Failures
from tamis.steps.signals import Again, Wait

OUTAGE_RECORDS = 100
"""This many records in a row that use up their retries are an outage."""


class Outage:
    """Once so many records in a row have used up their retries, the fault is not theirs."""

    _PROBE = 8  # more than one, so that a record that always fails cannot hide the recovery

    def __init__(self, step: str) -> None:
        self.step = step
        self.streak: set[tuple[Place, int]] = set()  # a set, as a batch may run more than once
        self.down: dict[Place, int] = {}
        """The offset at which each waits. Only a record from there on can show a recovery."""

    def __bool__(self) -> bool:
        return bool(self.streak or self.down)

    def observe(self, batch: Batch, errors: Failures, retried: tuple[type[BaseException], ...]) -> None:
        places = batch.places()
        spent = {index: error for index, error in errors.items() if isinstance(error, retried)}
        offsets = [each.offset for each in batch.messages]
        is_rerun = [
            place in self.down and offset < self.down[place] for place, offset in zip(places, offsets)
        ]
        answered = {place for index, place in enumerate(places) if index not in spent and not is_rerun[index]}
        recovered = self.down.keys() & answered
        self.down = {place: offset for place, offset in self.down.items() if place not in recovered}
        if any(places[index] in recovered for index in spent):
            self.streak.clear()
            raise Again  # some failed before the recovery, and deserve another try
        for index, place in enumerate(places):
            if index not in spent:
                if not is_rerun[index]:
                    self.streak.clear()
                continue
            if place not in self.down and len(self.streak) < OUTAGE_RECORDS:
                offset = offsets[index]  # an aggregate's results have none
                self.streak.add((place, offset if offset >= 0 else -1 - len(self.streak)))
            if place in self.down or len(self.streak) >= OUTAGE_RECORDS:
                self._wait(batch, place, spent)

    def _wait(self, batch: Batch, place: Place, spent: Failures) -> None:
        first = min(index for index in spent if batch.place(index) == place)
        self.down[place] = batch.messages[first].offset
        reason = f"step {self.step} keeps failing with {type(spent[first]).__name__}"
        raise Wait(place, self.down[place], 1.0, reason, self._PROBE)
