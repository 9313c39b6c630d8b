"""Chooses how many records make a batch."""

_TARGET_SECONDS = 0.5
_TARGET_OUTPUT = 4 << 20
_MAX_RECORDS = 8000


class BatchSizer:
    """Starts with one record, as nothing is known of the steps, and grows while batches stay short and small."""

    def __init__(self, most: int = _MAX_RECORDS) -> None:
        self._most = most
        self.records = 1

    def start_over(self) -> None:
        self.records = 1

    def observe(self, count: int, seconds: float, excused: float, output: int) -> None:
        if count:
            load = max((seconds - excused) / _TARGET_SECONDS, output / _TARGET_OUTPUT, 1e-9)
            most = min(self._most, max(self.records, 4 * count))
            self.records = max(1, min(int(count / load), most))
