"""What SQLite and PostgreSQL have in common, and what each must supply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Engine, Inspector, inspect
from sqlalchemy.exc import DBAPIError

from tamis import secrets
from tamis.connectors.sql.settings import SqlInput
from tamis.errors import ConfigError, RecordError, RunError, TamisError, suggestion
from tamis.formats.values.keys import Key

CREATED_BY_TAMIS = "Created by tamis, which adds a column for each new field"
"""The comment that marks a table as one that a sink may widen."""

Fit = Callable[[Any], Any]
"""Converts a non-null JSON value to a bind parameter. Raises RecordError if the column would alter it."""


@dataclass(frozen=True)
class Column:
    """A column of a sink's table, with the converter for its values."""

    name: str
    fit: Fit
    required: bool
    """Whether it is NOT NULL and has no default."""


@dataclass(frozen=True)
class Relation:
    """A table or a query, ready to be read."""

    sql: str
    """The FROM clause's item, with the alias `tamis_row`."""
    types: dict[str, str]
    """The type of each column, in order. Empty text where the type is not known."""
    order: str
    """An ORDER BY clause for a table with a primary key, or else nothing."""


class Database(ABC):
    """A connection pool, and the operations that each SQL dialect implements."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name

    @contextmanager
    def connect(self, *, for_records: bool = False) -> Iterator[Connection]:
        """Open a connection, and translate the driver's errors, which quote rows, into tamis's own.

        With `for_records`, a value that the database cannot take is a RecordError.
        """
        try:
            with self.engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            if for_records and (reason := self.row_error(error)):
                raise RecordError(reason) from None
            raise self.failure(error) from None

    def close(self) -> None:
        self.engine.dispose()

    def quote(self, name: str) -> str:
        return self.engine.dialect.identifier_preparer.quote_identifier(name)

    def quote_all(self, names: Sequence[str]) -> str:
        return ", ".join(map(self.quote, names))

    def quote_table(self, table: str) -> str:
        return ".".join(map(self.quote, table.split(".", 1)))

    def relation(self, connection: Connection, settings: SqlInput) -> Relation:
        if settings.table is None:
            query = str(settings.query).strip().rstrip(";")
            query = query.replace("%", "%%") if self.placeholder == "%s" else query
            sql, order = f"({query}\n) AS tamis_row", ""
        else:
            sql = f"{self.quote_table(settings.table)} AS tamis_row"
            key = self._primary_key(inspect(connection), settings.table)
            order = f" ORDER BY {self.quote_all(key)}" if key else ""
        types = self.column_types(connection, sql, settings.table)
        names = [name for name, _ in types]
        if repeated := [name for index, name in enumerate(names) if name in names[:index]]:
            raise ConfigError(f"the query gives two columns named {repeated[0]!r}; rename one with AS")
        return Relation(sql, dict(types), order)

    def _primary_key(self, inspector: Inspector, table: str) -> list[str]:
        schema, name = split_table(table)
        if not inspector.has_table(name, schema):
            known = inspector.get_table_names(schema) + inspector.get_view_names(schema)
            raise ConfigError(f"{self.name} has no table {table!r}{suggestion(name, known)}")
        return inspector.get_pk_constraint(name, schema)["constrained_columns"]

    def run_error(self, cause: str) -> RunError:
        return RunError(secrets.scrub(f"{self.name}: {cause}"))

    def normalizer(self, declared: str) -> Callable[[Any], Any] | None:
        """Return a function that normalises a key to the rows' spelling, if the type has several."""
        return None

    placeholder: str

    @abstractmethod
    def row_error(self, error: DBAPIError) -> str | None:
        """Return the reason, if the error was caused by a row's values."""

    @abstractmethod
    def failure(self, error: DBAPIError) -> TamisError:
        """Classify an error as Unavailable, ConfigError or RunError, with no password and no row's contents."""

    @abstractmethod
    def column_types(self, connection: Connection, sql: str, table: str | None) -> list[tuple[str, str]]:
        """The names and types of what a FROM clause gives."""

    @abstractmethod
    def select(self, relation: Relation) -> str:
        """Build a SELECT up to the end of its FROM clause, whose rows `payloads` takes."""

    @abstractmethod
    def payloads(self, relation: Relation, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        """Encode each row as a JSON object. Raises RecordError."""

    @abstractmethod
    def conditions(
        self, connection: Connection, relation: Relation, columns: Sequence[str], keys: Sequence[Key]
    ) -> Iterator[tuple[str, tuple[Any, ...]]]:
        """Yield the fewest WHERE conditions that find these keys, with their parameters.

        Raises RecordError.
        """

    @abstractmethod
    def begin_writing(self, connection: Connection) -> None:
        """Begin a sink's transaction."""

    @abstractmethod
    def lock_definition(self, connection: Connection, table: str) -> None:
        """Keep other workers from creating or altering this table until the transaction ends."""

    @abstractmethod
    def columns(self, connection: Connection, table: str) -> list[Column]:
        """Return a table's columns: none if there is no such table."""

    @abstractmethod
    def is_created_by_tamis(self, connection: Connection, table: str) -> bool: ...

    @abstractmethod
    def create(self, connection: Connection, table: str, definitions: Sequence[str]) -> None: ...

    @abstractmethod
    def type_for(self, value: Any, *, is_key: bool) -> str | None:
        """Choose the type of a new column from its first value. None if that cannot be told yet."""

    @abstractmethod
    def check_name(self, name: str, columns: int) -> None:
        """Raise RecordError unless a table with that many columns can add one of this name."""


def split_table(table: str) -> tuple[str | None, str]:
    schema, dot, name = table.partition(".")
    return (schema, name) if dot else (None, table)
