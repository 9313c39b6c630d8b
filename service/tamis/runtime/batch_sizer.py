"""Chooses how many records make a batch."""

_TARGET_SECONDS = 0.5
_TARGET_OUTPUT = 4 << 20
_MAX_RECORDS = 8000
_MAX_BOUNDED_RECORDS = 25_000
"""Latency does not matter for a file, and a database spends less on each key of a longer list."""


class BatchSizer:
    """Starts at one record, as nothing is known of the steps, and grows while batches stay short and small."""

    def __init__(self, *, bounded: bool) -> None:
        self._limit = _MAX_BOUNDED_RECORDS if bounded else _MAX_RECORDS
        self.records = 1

    def reset(self) -> None:
        self.records = 1

    def observe(self, count: int, seconds: float, output_bytes: int) -> None:
        if count:
            load = max(seconds / _TARGET_SECONDS, output_bytes / _TARGET_OUTPUT, 1e-9)
            limit = min(self._limit, max(self.records, 4 * count))
            self.records = max(1, min(int(count / load), limit))
