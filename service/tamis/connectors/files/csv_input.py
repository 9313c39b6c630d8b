"""A CSV's rows as JSON objects."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import msgspec

from tamis.coercion import Converter, convert_fields
from tamis.connectors.files.csv_layout import (
    SAMPLE_LINES,
    AmbiguousDelimiter,
    Layout,
    find_layout,
    most_common,
)
from tamis.connectors.files.csv_rows import Row, RowSplitter
from tamis.connectors.files.source import (
    MAX_ROW_BYTES,
    ROW_LIMIT,
    InputFile,
    LineTooLong,
    as_bytes,
    as_text,
    is_utf8,
)
from tamis.connectors.rows import Fault, Rows
from tamis.errors import ConfigError, RecordError, RunError, suggestion
from tamis.formats import json

_encode_text = msgspec.json.Encoder().encode


class CsvInput:
    """A CSV parser that detects the layout and yields rows as JSON objects."""

    def __init__(self, source: InputFile, delimiter: str | None, converters: Mapping[str, Converter]) -> None:
        self.columns: list[str] = []
        """The column names, known once the first rows have been read."""
        self._source = source
        self._delimiter = delimiter
        self._converters = converters
        self._names: list[str] = []
        self._header: list[str] = []
        self._widths: set[int] = set()
        self._unnamed: list[int] = []
        self._title_lines = 0
        self._repeats = 0

    def __iter__(self) -> Iterator[Rows]:
        blocks = self._blocks()
        lines = self._first_lines(blocks)
        if (layout := self._find_layout(lines[:SAMPLE_LINES])) is None:
            return
        self._adopt(layout)
        splitter = RowSplitter(layout.delimiter, layout.spaced, layout.end + 1)
        for block in chain([lines[layout.end :]], blocks):
            yield self._rows(splitter.feed(block))
            if splitter.pending_size > MAX_ROW_BYTES:
                yield self._rows(splitter.feed([], at_once=True))
            if splitter.pending_size > MAX_ROW_BYTES:
                raise self._error(splitter.line, f"the row is longer than {ROW_LIMIT}; is a quote left open?")
        yield self._rows(splitter.finish())

    def notes(self) -> list[str]:
        counts = {"lines above the header": self._title_lines, "repeats of the header": self._repeats}
        return [f"{self._source.name}: skipped {what}: {count}" for what, count in counts.items() if count]

    def _blocks(self) -> Iterator[list[str]]:
        count = 0
        try:
            for block in self._source.blocks():
                lines = list(map(as_text, block.splitlines(keepends=True)))
                count += len(lines)
                yield lines
        except LineTooLong:
            raise self._error(count + 1, f"the line is longer than {ROW_LIMIT}") from None

    def _first_lines(self, blocks: Iterator[list[str]]) -> list[str]:
        lines: list[str] = []
        for block in blocks:
            lines += block
            if len(lines) >= SAMPLE_LINES or (len(lines) > 1 and sum(map(len, lines)) > MAX_ROW_BYTES // 8):
                break
            if len(lines) > 1 and lines[-1].strip() and lines[-2].strip() and self._source.pauses():
                break
        return lines

    def _find_layout(self, lines: list[str]) -> Layout | None:
        try:
            layout = find_layout(lines, self._delimiter)
        except AmbiguousDelimiter as choice:
            raise self._error(1, f"the cells may be parted by {choice}; set `delimiter`") from None
        if layout is None and len(lines) == SAMPLE_LINES:
            raise self._error(1, f"no header in the first {SAMPLE_LINES} lines")
        return layout

    def _adopt(self, layout: Layout) -> None:
        self._header, self._title_lines = layout.header, layout.start
        self._names = self._column_names(layout)
        self._unnamed = [index for index, name in enumerate(self._names) if not name]
        self.columns = list(filter(None, self._names))
        # A delimiter at the end of every row, or of the header alone, changes nothing.
        last_named = max(index for index, name in enumerate(self._names, 1) if name)
        self._widths = {len(self._names)}
        if layout.sample and (width := most_common(map(len, layout.sample))) >= last_named:
            self._widths.add(width)

    def _column_names(self, layout: Layout) -> list[str]:
        line, text = layout.start + 1, "".join(layout.header)
        if "\0" in text or not is_utf8(as_bytes(text)):
            raise self._error(line, self._source.wrong_encoding)
        names = list(layout.header)
        filled = {index for cells in layout.sample for index, cell in enumerate(cells) if cell.strip()}
        if not names[0] and 0 in filled:  # row labels, as data frames are saved
            names[0] = "column_1"
        last_named = max(index for index, name in enumerate(names) if name)
        if unnamed := [index for index in range(last_named) if not names[index] and index in filled]:
            raise self._error(line, f"column {unnamed[0] + 1} has values, and no name in the header")
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise self._error(line, f"the header has {repeated[0]!r} twice; rename one of them")
        for wanted in self._converters:
            names[self._position(wanted, names)] = wanted
        return names

    def _position(self, wanted: str, names: list[str]) -> int:
        """Find the index of a `schema` column.

        It may differ in letter case, and then takes the spelling of `schema`.
        """
        if wanted in names:
            return names.index(wanted)
        alike = [name for name in names if _folded(name) == _folded(wanted) and name not in self._converters]
        if len(alike) != 1:
            hint = suggestion(wanted, names)
            raise ConfigError(f"{self._source.name} has no column {wanted!r}, which `schema` lists{hint}")
        return names.index(alike[0])

    def _rows(self, found: Iterable[Row]) -> Rows:
        numbers: list[int] = []
        rows = Rows(numbers=numbers)
        for number, cells, lines in found:
            try:
                if cells is None:
                    raise RecordError("a quote is left open, or text follows a closing quote")
                if not self._is_filler(cells):
                    rows.payloads.append(self._payload(cells))
                    numbers.append(number)
            except (RecordError, UnicodeEncodeError) as error:
                original = as_bytes("".join(lines)).rstrip(b"\r\n")
                reason = str(error) if is_utf8(original) else self._source.wrong_encoding
                rows.faults.append(Fault(number, original, reason))
        return rows

    def _is_filler(self, cells: list[str]) -> bool:
        """Whether a row is empty or repeats the header, as in concatenated files."""
        first = cells[0].strip("\ufeff \t") if cells else ""
        if first == self._header[0] and len(cells) > 1 and [*map(str.strip, cells[1:])] == self._header[1:]:
            self._repeats += 1
            return True
        return not first and not "".join(cells).strip()

    def _payload(self, cells: list[str]) -> bytes:
        width = len(self._names)
        if len(cells) not in self._widths or (len(cells) > width and "".join(cells[width:]).strip()):
            hint = "; if they are one text, quote it or set `delimiter`" if width == 1 else ""
            raise RecordError(f"the header has {width} cells, and this row has {len(cells)}{hint}")
        row = dict(zip(self._names, cells))
        for index in self._unnamed:
            if index < len(cells) and cells[index].strip():
                raise RecordError(f"column {index + 1} has a value, and no name in the header")
            row.pop("", None)
        if not self._converters:
            return _encode_text(row)
        convert_fields(row, self._converters)
        return json.encode(row)

    def _error(self, line: int, reason: str) -> RunError:
        return RunError(f"{self._source.name}: line {line}: {reason}")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
