"""How a file run waits for a broker or a database."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from tamis.errors import RunError, Unavailable
from tamis.runtime import processor

log = logging.getLogger(__name__)
T = TypeVar("T")


def patiently(call: Callable[[], T]) -> T:
    since, pause, told = time.monotonic(), 0.1, None
    while True:
        try:
            return call()
        except Unavailable as outage:
            if time.monotonic() - since > processor.PATIENCE_SECONDS:
                raise RunError(f"gave up after a minute: {outage}") from None
            if told != str(outage):
                log.warning("waiting: %s", told := str(outage))
        time.sleep(pause)
        pause = min(2 * pause, 1.0)
