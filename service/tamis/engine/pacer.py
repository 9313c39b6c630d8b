"""Chooses how many records make a batch."""

_TARGET_SECONDS = 0.5
_TARGET_OUTPUT = 4 << 20
_MAX_RECORDS = 5000
_QUICK_SECONDS = 0.05
_QUICK_BYTES, _SLOW_BYTES = 512 << 10, 4 << 20


class Pacer:
    """Starts with one record, as nothing is known of the steps, and grows while batches stay short and small.

    Quick steps get batches that fit the processor's cache. Slow ones may have more bytes, since concurrent
    calls need the records.
    """

    def __init__(self, most: int = _MAX_RECORDS) -> None:
        self._most = most
        self.records = 1
        self.bytes = _QUICK_BYTES

    def start_over(self) -> None:
        self.records = 1

    def observe(self, count: int, seconds: float, excused: float, output: int) -> None:
        if count:
            load = max((seconds - excused) / _TARGET_SECONDS, output / _TARGET_OUTPUT, 1e-9)
            most = min(self._most, max(self.records, 4 * count))
            self.records = max(1, min(int(count / load), most))
            self.bytes = _QUICK_BYTES if seconds < _QUICK_SECONDS else _SLOW_BYTES
