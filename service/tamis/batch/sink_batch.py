"""Records on their way to one sink."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tamis.batch.record_batch import RecordBatch
from tamis.output import Output


@dataclass(slots=True)
class SinkBatch:
    """Encoded records for the sink of this name. `rows` are their indexes in the `input` of segment `entry`."""

    sink: str
    output: Output
    entry: str
    input: RecordBatch
    rows: Sequence[int]

    def only(self, indexes: Sequence[int], topic: str) -> "SinkBatch":
        old = self.output
        columns: list[Sequence[Any]] = [
            old.keys,
            old.values,
            old.headers,
            old.timestamps,
            old.lanes,
            self.rows,
        ]
        keys, values, headers, timestamps, lanes, rows = ([column[i] for i in indexes] for column in columns)
        return replace(self, output=Output(topic, keys, values, headers, timestamps, lanes), rows=rows)

    def without(self, indexes: Collection[int]) -> "SinkBatch":
        return self.only(
            [index for index in range(len(self.rows)) if index not in indexes], self.output.topic
        )
