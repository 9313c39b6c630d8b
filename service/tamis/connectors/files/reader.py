"""A file as a source."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from tamis.coercion import convert_fields
from tamis.connectors.batching import cut
from tamis.connectors.contract import BATCH_BYTES, BATCH_ROWS, Fault, Rows
from tamis.connectors.files.csv_input import CsvInput
from tamis.connectors.files.json_array import JsonElements
from tamis.connectors.files.lines import read_lines
from tamis.connectors.files.source import Source
from tamis.connectors.settings import FileInput
from tamis.errors import RecordError
from tamis.formats import json


class FileReader:
    def __init__(self, settings: FileInput, home: Path) -> None:
        path = settings.location(home)
        self.name = settings.path if path else "standard input"
        self.is_text = settings.file_format == "lines"
        self._format = settings.file_format
        self._converters = {name: coercion.converter() for name, coercion in settings.schema_.items()}
        self._source = Source(path, self.name, settings.encoding)
        self._csv = CsvInput(self._source, settings.delimiter, self._converters)
        self.size = self._source.size

    @property
    def header(self) -> list[str]:
        """A CSV's columns, once it has been read."""
        return self._csv.columns

    def fingerprint(self, size: int | None = None) -> str | None:
        if self.size is None or (size is not None and not self._source.ends_line_at(size)):
            return None
        digest = self._source.digest(self.size if size is None else size)
        return hashlib.sha256(f"{self._format} {digest}".encode()).hexdigest()

    def batches(self, *, after: int = 0, rows: int = BATCH_ROWS, size: int = BATCH_BYTES) -> Iterator[Rows]:
        for found in self._read():
            found.bytes_read = self._source.bytes_read
            yield from cut(found, after=after, rows=rows, size=size)

    def notes(self) -> list[str]:
        return self._csv.notes()

    def close(self) -> None:
        self._source.close()

    def _read(self) -> Iterable[Rows]:
        found: Iterable[Rows]
        if self._format == "csv":
            return self._csv
        if self._format == "json":
            found = JsonElements(self._source)
        else:
            found = read_lines(self._source, keep_blank=self.is_text)
        return map(self._typed, found) if self._converters else found

    def _typed(self, found: Rows) -> Rows:
        numbers: list[int] = []
        rows = Rows(numbers=numbers, faults=found.faults)
        for number, payload in zip(found.numbers, found.payloads):
            try:
                if not isinstance(row := json.decode(payload), dict):
                    raise RecordError("`schema` types fields, and this value is not an object")
                convert_fields(row, self._converters)
                rows.payloads.append(json.encode(row))
                numbers.append(number)
            except RecordError as error:
                rows.faults.append(Fault(number, payload, str(error)))
        rows.faults.sort()
        return rows
