"""A table as a sink."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from tamis.connectors.fields import ColumnPicker
from tamis.connectors.sink import Sink
from tamis.connectors.sql.dialects import database_at
from tamis.connectors.sql.settings import SqlOutput
from tamis.connectors.sql.table import SinkTable
from tamis.errors import RecordError
from tamis.formats import json
from tamis.output import Output

_SPLIT_PARTS = 16


class _Change(NamedTuple):
    """One record's insert, upsert or delete."""

    position: int
    """The record's index in the batch."""
    deletes: bool
    values: dict[str, Any]


class SqlWriter(Sink):
    """A table as a sink. Each `write` is one transaction, and is durable when it returns."""

    def __init__(self, settings: SqlOutput, home: Path, *, append: bool) -> None:
        self._database = database_at(settings.url, home, writing=True)
        self.name = f"{settings.table} in {self._database.name}"
        self._table = settings.table
        self._key = settings.key or []
        self._listed = settings.columns or []
        self._fields = ColumnPicker(settings.columns)
        self._append = append
        self._only_null: dict[str, None] = {}
        self._tombstones = 0
        self._never_created = False

    def write(self, records: Output) -> dict[int, str]:
        keys, payloads = records.keys, records.values
        refused: dict[int, str] = {}
        changes = self._decode(keys, payloads, refused)
        if changes:
            with self._database.connect() as connection:
                table = self._begin(connection)
                table.ensure_columns(
                    (change.values for change in changes if not change.deletes), self._listed
                )
                self._apply(connection, table, self._bind(table, changes, refused), refused)
                self._commit(connection)
        if not self._key:
            self._tombstones += sum(payload is None for payload in payloads)
        return dict(sorted(refused.items()))

    def finish(self) -> None:
        """Close the sink.

        At the end of a file run, the columns that no value gave a type are created as text.
        """
        if not self._append:
            with self._database.connect() as connection:
                table = self._begin(connection)
                names = [*self._listed, *self._only_null]
                table.ensure_columns([dict.fromkeys([*self._key, *names], "")] if names else [], self._listed)
                connection.commit()
                self._never_created = not table.exists
        self._database.close()

    def abort(self) -> None:
        self._database.close()

    def notes(self) -> list[str]:
        notes = self._fields.notes(self.name)
        if self._tombstones:
            notes.append(f"{self.name}: tombstones left out, as there is no `key`: {self._tombstones}")
        if self._never_created:
            notes.append(f"{self.name} was not created: no record came, and there are no `columns`")
        return notes

    def _begin(self, connection: Connection) -> SinkTable:
        self._database.begin_writing(connection)
        return SinkTable(self._database, connection, self._table, self._key)

    def _commit(self, connection: Connection) -> None:
        try:
            connection.commit()
        except DBAPIError as error:
            if error.connection_invalidated and not self._key:
                raise self._database.run_error(
                    "the connection broke during a commit; without `key`, trying again could repeat rows"
                ) from None
            connection.invalidate()  # SQLite keeps the transaction open after a commit that failed
            raise

    def _decode(
        self, keys: Sequence[bytes | None], payloads: Sequence[bytes | None], refused: dict[int, str]
    ) -> list[_Change]:
        changes = []
        for position, payload in enumerate(payloads):
            if payload is None and not self._key:
                continue
            try:
                row = self._deleted_key(keys[position]) if payload is None else self._fields.pick(payload)
                for name in self._key:
                    if row.get(name) is None:
                        raise RecordError(f"the key {name!r} is missing or null")
                changes.append(_Change(position, payload is None, row))
            except RecordError as error:
                refused[position] = str(error)
        return changes

    def _deleted_key(self, key: bytes | None) -> dict[str, Any]:
        """Parse a tombstone's key: a JSON object with the key's columns, an array of their values, or one value."""
        if key is None:
            raise RecordError("a tombstone without a key cannot say which row to delete")
        value = None
        with suppress(RecordError):
            value = json.decode(key)
        if isinstance(value, dict):
            return {name: value.get(name) for name in self._key}
        if isinstance(value, list) and len(value) == len(self._key):
            return dict(zip(self._key, value))
        if len(self._key) > 1:
            raise RecordError(f"a tombstone's key must be a JSON object with {', '.join(self._key)}")
        try:
            return {self._key[0]: value if isinstance(value, str) else key.decode()}
        except UnicodeDecodeError:
            raise RecordError("a tombstone's key is not UTF-8 text") from None

    def _bind(self, table: SinkTable, changes: list[_Change], refused: dict[int, str]) -> list[_Change]:
        bound = []
        for position, deletes, row in changes:
            if deletes and not table.exists:
                continue
            try:
                bound.append(_Change(position, deletes, values := table.bind(row)))
            except RecordError as error:
                refused[position] = str(error)
                continue
            if len(values) < len(row):
                self._only_null.update(dict.fromkeys(name for name in row if not table.find(name)))
        return bound

    def _apply(
        self, connection: Connection, table: SinkTable, changes: list[_Change], refused: dict[int, str]
    ) -> None:
        """Execute the changes in order.

        A range that fails is rolled back and retried in parts, down to the rows at fault.
        """
        connection.exec_driver_sql("SAVEPOINT changes")
        try:
            _execute(connection, table, changes)
        except DBAPIError as error:
            if (reason := self._database.row_error(error)) is None:
                raise
            connection.exec_driver_sql("ROLLBACK TO changes")
            if len(changes) == 1:
                refused[changes[0].position] = reason
            else:
                step = -(-len(changes) // _SPLIT_PARTS)
                for start in range(0, len(changes), step):
                    self._apply(connection, table, changes[start : start + step], refused)
        connection.exec_driver_sql("RELEASE changes")


def _execute(connection: Connection, table: SinkTable, changes: list[_Change]) -> None:
    for (deletes, columns), alike in groupby(changes, lambda change: (change.deletes, tuple(change.values))):
        rows = [change.values for change in alike]
        if deletes or not table.is_partial(columns):
            sql = table.delete(columns) if deletes else table.insert(columns)
            connection.exec_driver_sql(sql, [tuple(row.values()) for row in rows])
            continue
        # An upsert checks NOT NULL on the row that it would insert, even where it then updates.
        update, key = table.update(columns), table.key_columns()
        for row in rows:
            if not connection.exec_driver_sql(update, (*row.values(), *map(row.get, key))).rowcount:
                connection.exec_driver_sql(table.insert(columns), tuple(row.values()))
