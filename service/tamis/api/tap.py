"""The record samples behind `/tap`. Workers sample only while a client keeps polling."""

import asyncio
from typing import Any

from tamis.observe.sampler import Sample
from tamis.runtime.supervisor.contract import Supervisor

KEPT = 20
"""How many of the newest samples are kept per step and outcome."""
WATCH_SECONDS = 10.0
"""How long after the last request sampling stops and the samples are discarded."""


class Tap:
    """A buffer of recent samples. Use it only on the main event loop."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._kept: dict[tuple[str, str, str], dict[tuple[str, str | None], Sample]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def look(self, service: str | None, step: str | None) -> list[dict[str, Any]]:
        """Return the samples, newest first, and keep sampling on.

        All steps are sampled whichever is asked for, so that selecting another step shows records at once.
        """
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._stop)
        for sample in self._supervisor.sample(watched=True):
            kept = self._kept.setdefault((sample.service, sample.step, sample.fate), {})
            kept[sample.origin, sample.value] = sample  # a batch that is run again shows once
            if len(kept) > KEPT:
                del kept[next(iter(kept))]
        found = [
            sample
            for (in_service, at_step, _), kept in self._kept.items()
            if service in (None, in_service) and step in (None, at_step)
            for sample in reversed(kept.values())
        ]
        return [sample._asdict() for sample in sorted(found, key=lambda sample: -sample.time)]

    def _stop(self) -> None:
        self._supervisor.sample(watched=False)
        self._kept.clear()
