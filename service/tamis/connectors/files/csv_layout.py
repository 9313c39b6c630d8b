"""Finds a CSV's delimiter and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

SAMPLE_LINES = 100
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?\s*', re.IGNORECASE)
_DATA = re.compile(r"\W?\d[\d\W]*|[^\s@]+@\S+|\w+://\S+")  # a number, a date or an address


class AmbiguousDelimiter(Exception):
    """Two delimiters fit the sample equally well."""


class _SampleRow(NamedTuple):
    """A non-empty row of the sample, with its range of lines."""

    start: int
    end: int
    cells: list[str]
    after_blank: bool

    @property
    def extent(self) -> int:
        """The number of cells up to the last non-empty one."""
        return max(index for index, cell in enumerate(self.cells, 1) if cell.strip())

    @property
    def could_be_names(self) -> bool:
        return not any(_DATA.fullmatch(cell.strip()) for cell in self.cells)

    @property
    def is_title(self) -> bool:
        first = self.cells[0].strip()
        return self.extent == 1 or first.startswith("#") or (self.extent == 2 and first.endswith(":"))


@dataclass(frozen=True)
class Layout:
    """A CSV's detected delimiter and header, with sample rows and a rank among the candidates."""

    delimiter: str
    spaced: bool
    """Whether a space follows each delimiter, and is no part of the cell."""
    header: list[str]
    start: int
    """How many lines lie above the header."""
    end: int
    """How many lines lie above the data."""
    sample: list[list[str]]
    rank: tuple[int, ...]


def find_layout(lines: Sequence[str], delimiter: str | None) -> Layout | None:
    """Detect the delimiter and the header. None if the lines are all blank."""
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        lines, delimiter = ["\n", *lines[1:]], delimiter or hint[1]
    layouts = [layout for candidate in delimiter or _DELIMITERS if (layout := _layout(lines, candidate))]
    tables = sorted((layout for layout in layouts if len(layout.header) > 1), key=lambda layout: layout.rank)
    if len(tables) > 1 and tables[-1].rank == tables[-2].rank:
        raise AmbiguousDelimiter(f"{tables[-2].delimiter!r} or {tables[-1].delimiter!r}")
    return tables[-1] if tables else next(iter(layouts), None)


def _layout(lines: Sequence[str], delimiter: str) -> Layout | None:
    rows = _filled_rows(lines, delimiter)
    if not rows:
        return None
    index = _header_index(rows)
    if index == 1 and len(rows[0].cells) == 1 and not rows[1].after_blank:
        # Below one bare name, `Smith, Jo` or `red|blue` is likelier a value of that column than a header.
        index = 0 if delimiter == "|" or _is_spaced(lines, rows[1], delimiter) else 1
    header, *data = rows[index:]
    spaced = _is_spaced(lines, header, delimiter)
    fitting = sum(row.extent <= len(header.cells) <= len(row.cells) for row in data)
    rank = (
        2 * fitting >= len(data),
        bool(data) and not data[0].after_blank,
        header.could_be_names,
        -header.start,
        (fitting + 1) * len(header.cells),
    )
    names = [cell.strip() for cell in header.cells]
    return Layout(delimiter, spaced, names, header.start, header.end, [row.cells for row in data], rank)


def _is_spaced(lines: Sequence[str], row: _SampleRow, delimiter: str) -> bool:
    text = "".join(lines[row.start : row.end]).rstrip()
    return 0 < text.count(delimiter) == text.count(delimiter + " ")


def _filled_rows(lines: Sequence[str], delimiter: str) -> list[_SampleRow]:
    rows: list[_SampleRow] = []
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    start = 0
    for cells in reader:
        if "".join(cells).strip():
            rows.append(_SampleRow(start, reader.line_num, cells, bool(rows) and rows[-1].end < start))
        start = reader.line_num
    return rows


def _header_index(rows: list[_SampleRow]) -> int:
    """Find the header: the first row as wide as the table, if the rows above it are clearly titles.

    In doubt it is the very first row, so that the rows that do not fit it fail visibly.
    """
    width = most_common(len(row.cells) for row in rows)
    extent = most_common(sorted((row.extent for row in rows if len(row.cells) == width), reverse=True))
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if row.extent >= extent:
            titles = all(above.is_title for above in rows[:index])
            padded = all(len(above.cells) == len(row.cells) for above in rows[:index])
            signs = titles + row.could_be_names + (row.after_blank or (titles and padded))
            return index if signs >= 2 else 0
    return 0


def most_common(numbers: Iterable[int]) -> int:
    """Return the most frequent number; in a tie, the first."""
    return Counter(numbers).most_common(1)[0][0]
