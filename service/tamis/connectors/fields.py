"""The fields of a record that a sink with columns writes."""

from typing import Any

from tamis.errors import RecordError
from tamis.formats import json


class ColumnPicker:
    """Picks a sink's `columns`, and remembers those that no record had: they may be misspelt."""

    def __init__(self, columns: list[str] | None) -> None:
        self._columns = columns
        self._unseen: list[str] | None = None

    def pick(self, payload: bytes) -> dict[str, Any]:
        """Decode a payload and select the sink's columns. Raises RecordError."""
        if not isinstance(row := json.decode(payload), dict):
            raise RecordError("this sink has columns, and the value is not a JSON object")
        if self._columns is None:
            return row
        if self._unseen != []:
            self._unseen = [name for name in self._unseen or self._columns if name not in row]
        if not (picked := {name: row[name] for name in self._columns if name in row}):
            raise RecordError("the record has none of the sink's `columns`")
        return picked

    def notes(self, sink: str) -> list[str]:
        return [f"{sink}: no record had the column {name!r}" for name in self._unseen or ()]
