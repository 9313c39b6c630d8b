"""Splits lines into CSV rows, so that a stray quote spoils only its own row."""

import csv
from collections.abc import Iterator
from typing import NamedTuple

csv.field_size_limit(2**31 - 1)  # the limit on a row holds for its cells

_LONG = 1 << 20


class Row(NamedTuple):
    """A parsed CSV row, with its first line's number and its original lines."""

    number: int
    cells: list[str] | None
    """The cells, or None if the row's quoting is malformed."""
    lines: list[str]


class RowSplitter:
    """An incremental CSV row parser that recovers from malformed quoting."""

    def __init__(self, delimiter: str, spaced: bool, first_line: int) -> None:
        self.line = first_line
        """The number of the first line that is not yet in a row."""
        self.pending_size = 0
        self._delimiter = delimiter
        self._spaced = spaced
        self._pending: list[str] = []
        self._tried_size = 0
        self._suspect_until = 0

    def feed(self, lines: list[str], *, at_once: bool = False) -> Iterator[Row]:
        """Yield the rows that these lines complete.

        A long row is parsed again only once it has doubled, to keep the work linear.
        """
        self._pending += lines
        self.pending_size += sum(map(len, lines))
        if at_once or self._tried_size < _LONG or self.pending_size > 2 * self._tried_size:
            yield from self._split(last=False)

    def finish(self) -> Iterator[Row]:
        return self._split(last=True)

    def _split(self, *, last: bool) -> Iterator[Row]:
        lines, start = self._pending, 0
        while start < len(lines):
            base = start
            rest = map(lines.__getitem__, range(base, len(lines)))
            reader = csv.reader(rest, delimiter=self._delimiter, skipinitialspace=self._spaced, strict=True)
            try:
                for cells in reader:
                    end = base + reader.line_num
                    yield Row(self.line + start, cells, lines[start:end])
                    start = end
            except csv.Error as error:
                if not last and "end of data" in str(error):
                    break
                end = self._end_of_bad_row(start, base + reader.line_num)
                yield Row(self.line + start, None, lines[start:end])
                start = end
        self.line += start
        self._pending = lines[start:]
        self.pending_size = self._tried_size = sum(map(len, self._pending))

    def _end_of_bad_row(self, start: int, end: int) -> int:
        """Find where a malformed row ends.

        The lines inside an unclosed quote are parsed again, but only once.
        """
        if self.line + start < self._suspect_until:
            return end
        self._suspect_until = self.line + end - 1
        return start + 1
