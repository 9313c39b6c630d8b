"""A file run's dead-letter file, which must tell of this run and not of an earlier one."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tamis.connectors.contract import Writer
from tamis.connectors.settings import FileSinkSettings
from tamis.dataflow.model import Service
from tamis.errors import RecordError, RunError
from tamis.formats import json


class LetterFile:
    """A `Writer` that replaces the service's earlier letters and keeps any other lines, as the file may be
    shared. Without letters there is no file.

    Like the sinks it appears whole at the end, unless `resume` says that the run's output is committed as
    it goes. Then it is appended to, ahead of each commit.
    """

    is_text = False

    def __init__(self, service: Service, home: Path) -> None:
        self.name, self._group, self._home = str(service.dead_letters), service.group, home
        self._path = home / self.name
        self._writer: Writer | None = None
        self._appends = False

    def resume(self, count: int, sources: Collection[str]) -> int:
        """Keep those of the service's first `count` letters that came from these sources. Gives how many."""
        kept = []

        def lines() -> Iterator[bytes]:
            seen = 0
            for line, source in self._lines():
                seen += source is not None
                if source is None or (seen <= count and source in sources):
                    kept.append(source is not None)
                    yield line

        if self._path.is_file():
            self._replace(lines())
        self._appends = True
        return sum(kept)

    def write(self, keys: Sequence[bytes | None], payloads: Sequence[bytes | None]) -> dict[int, str]:
        self._writer = self._writer or self._open(iter(()) if self._appends else self._others())
        return self._writer.write(keys, payloads)

    def flush(self) -> None:
        if self._writer and self._appends:
            self._writer.flush()

    def finish(self) -> None:
        if self._writer:
            self._writer.finish()
        elif self._path.is_file() and not self._appends:
            self._replace(self._others())

    def abort(self) -> None:
        if self._writer:
            self._writer.abort()

    def notes(self) -> list[str]:
        return []

    def _open(self, lines: Iterator[bytes]) -> Writer:
        writer = FileSinkSettings(type="file", path=self.name, format="jsonl").open(
            self._home, append=self._appends
        )
        while some := list(islice(lines, 1000)):
            writer.write([None] * len(some), some)
        return writer

    def _replace(self, lines: Iterator[bytes]) -> None:
        self._open(lines).finish()
        if not self._path.stat().st_size:
            self._path.unlink()

    def _others(self) -> Iterator[bytes]:
        return (line for line, source in self._lines() if source is None)

    def _lines(self) -> Iterator[tuple[bytes, str | None]]:
        """Each with its source, if it is a letter of this service. A line that a crash tore is left out."""
        if not self._path.is_file():
            return
        try:
            with self._path.open("rb") as file:
                for line in file:
                    letter = None
                    with suppress(RecordError):
                        letter = json.decode(line)
                    if letter is None and not line.endswith(b"\n") and line.startswith(b'{"version"'):
                        return
                    own = isinstance(letter, dict) and letter.get("group") == self._group
                    yield line.rstrip(b"\r\n"), str(letter.get("source")) if own and letter else None
        except OSError as error:
            raise RunError(f"cannot read {self.name}: {error.strerror}") from None
