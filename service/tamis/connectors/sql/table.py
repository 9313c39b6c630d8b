"""A sink's table: its columns, its statements, and its creation."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection

from tamis.connectors.sql.database import Column, Database
from tamis.errors import ConfigError, RecordError, suggestion


class SinkTable:
    """A sink's table, as one transaction sees it.

    A field matches its column by name, or else ignoring case.
    """

    def __init__(self, database: Database, connection: Connection, name: str, key: Sequence[str]) -> None:
        self._database = database
        self._connection = connection
        self._name = name
        self._sql = database.quote_table(name)
        self._key = key
        self._columns: dict[str, Column] = {}
        self._describe()

    @property
    def exists(self) -> bool:
        return bool(self._columns)

    def find(self, field: str) -> Column | None:
        return self._columns.get(field) or self._by_lower.get(field.lower())

    def ensure_columns(self, rows: Iterable[dict[str, Any]], listed: Sequence[str]) -> None:
        """Create the table, or widen one that tamis created. A column's first value decides its type."""
        if (samples := self._new_fields(rows)) and self._may_grow():
            self._database.lock_definition(self._connection, self._name)
            self._describe()
            self._add(samples)
        for name in [*self._key, *listed] if self.exists else ():
            if not self.find(name) and (name in self._key or not self._may_grow()):
                raise ConfigError(self._no_column(name))

    def bind(self, row: dict[str, Any]) -> dict[str, Any]:
        """The values to bind, by column. Raises RecordError."""
        bound = {}
        for field, value in row.items():
            if (column := self.find(field)) is None:
                if value is None:
                    continue
                self._database.check_name(field, len(self._columns))
                raise RecordError(f"{self._no_column(field)}; add it, or set the sink's `columns`")
            if column.name in bound:
                raise RecordError(f"two of the fields name the column {column.name!r}")
            try:
                bound[column.name] = None if value is None else column.fit(value)
            except RecordError as error:
                raise RecordError(f"column {column.name!r}: {error}") from None
        if not bound:
            raise RecordError("the record has no value for any column")
        return bound

    def is_partial(self, columns: Sequence[str]) -> bool:
        """Whether these columns can update a row, but not make one."""
        return bool(self._key) and any(c.required and c.name not in columns for c in self._columns.values())

    def insert(self, columns: Sequence[str]) -> str:
        """Build the INSERT statement: an upsert, if there is a key."""
        marks = ", ".join([self._database.placeholder] * len(columns))
        sql = f"INSERT INTO {self._sql} ({self._database.quote_all(columns)}) VALUES ({marks})"
        if not (key := self.key_columns()):
            return sql
        others = [self._database.quote(name) for name in columns if name not in key]
        update = "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in others)
        return f"{sql} ON CONFLICT ({self._database.quote_all(key)}) DO {update if others else 'NOTHING'}"

    def update(self, columns: Sequence[str]) -> str:
        """Build the UPDATE statement. Its parameters are the columns' values, and then the key's."""
        changes, test = self._equal(columns, ", "), self._equal(self.key_columns(), " AND ")
        return f"UPDATE {self._sql} SET {changes} WHERE {test}"

    def delete(self, columns: Sequence[str]) -> str:
        return f"DELETE FROM {self._sql} WHERE {self._equal(columns, ' AND ')}"

    def key_columns(self) -> list[str]:
        return [column.name for column in map(self.find, self._key) if column]

    def _may_grow(self) -> bool:
        return not self.exists or self._database.is_created_by_tamis(self._connection, self._name)

    def _equal(self, columns: Sequence[str], between: str) -> str:
        return between.join(f"{self._database.quote(n)} = {self._database.placeholder}" for n in columns)

    def _describe(self) -> None:
        self._columns = {
            column.name: column for column in self._database.columns(self._connection, self._name)
        }
        self._by_lower = {name.lower(): column for name, column in self._columns.items()}

    def _new_fields(self, rows: Iterable[dict[str, Any]]) -> dict[str, Any]:
        """The first value of each field that has no column."""
        samples: dict[str, Any] = {}
        for row in rows:
            if not row.keys() <= self._columns.keys():
                for field, value in row.items():
                    if samples.get(field) is None and not self.find(field):
                        samples[field] = value
        return samples

    def _add(self, samples: dict[str, Any]) -> None:
        database = self._database
        definitions: dict[str, str] = {}
        for field, value in samples.items():
            declared = database.type_for(value, is_key=field in self._key)
            if declared is not None and not self.find(field) and self._can_add(field, len(definitions)):
                required = " NOT NULL" if field in self._key and not self.exists else ""
                definitions.setdefault(field.lower(), f"{database.quote(field)} {declared}{required}")
        if self.exists:
            for definition in definitions.values():
                self._connection.exec_driver_sql(f"ALTER TABLE {self._sql} ADD COLUMN {definition}")
        elif definitions:
            key = [f"PRIMARY KEY ({database.quote_all(self._key)})"] if self._key else []
            database.create(self._connection, self._name, [*definitions.values(), *key])
        self._describe()

    def _can_add(self, field: str, added: int) -> bool:
        try:
            self._database.check_name(field, len(self._columns) + added)
        except RecordError:  # `bind` gives the reason, for each record that has this field
            return False
        return True

    def _no_column(self, field: str) -> str:
        return f"table {self._name} has no column {field!r}{suggestion(field, self._columns)}"
