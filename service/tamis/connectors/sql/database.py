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

OURS = "Created by tamis, which adds a column for each new field"
"""The comment that marks a table as one that a sink may widen."""

Fit = Callable[[Any], Any]
"""From a JSON value other than null to what is bound. Raises RecordError if the column would alter it."""


@dataclass(frozen=True)
class Column:
    name: str
    fit: Fit
    required: bool
    """It takes no null and has no default."""


@dataclass(frozen=True)
class Relation:
    """A table or a query, ready to be read."""

    sql: str
    """For a FROM clause, where it is called `tamis_row`."""
    types: dict[str, str]
    """By column, in order. Empty text where the type is not known."""
    order: str
    """An ORDER BY clause for a table with a primary key, or else nothing."""


class Database(ABC):
    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name

    @contextmanager
    def connect(self, *, for_records: bool = False) -> Iterator[Connection]:
        """Errors come out as tamis's own, and without the driver's, which quote rows.

        With `for_records`, a value that the database cannot take is a RecordError.
        """
        try:
            with self.engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            if for_records and (reason := self.refusal(error)):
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

    def cannot(self, cause: str) -> RunError:
        return RunError(secrets.scrub(f"{self.name}: {cause}"))

    def speller(self, declared: str) -> Callable[[Any], Any] | None:
        """For a type whose values have several spellings: from any of them to the one that rows have."""
        return None

    placeholder: str

    @abstractmethod
    def refusal(self, error: DBAPIError) -> str | None:
        """The reason, if the fault lies in a row's values."""

    @abstractmethod
    def failure(self, error: DBAPIError) -> TamisError:
        """Unavailable, ConfigError or RunError, with no password and no row's contents."""

    @abstractmethod
    def column_types(self, connection: Connection, sql: str, table: str | None) -> list[tuple[str, str]]:
        """The names and types of what a FROM clause gives."""

    @abstractmethod
    def select(self, relation: Relation) -> str:
        """A statement up to the end of its FROM clause, whose rows `payloads` takes."""

    @abstractmethod
    def payloads(self, relation: Relation, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        """A JSON object for each. Raises RecordError."""

    @abstractmethod
    def conditions(
        self, connection: Connection, relation: Relation, columns: Sequence[str], keys: Sequence[Key]
    ) -> Iterator[tuple[str, tuple[Any, ...]]]:
        """As few WHERE conditions as find these keys, with their parameters. Raises RecordError."""

    @abstractmethod
    def begin_writing(self, connection: Connection) -> None:
        """The start of each of a sink's transactions."""

    @abstractmethod
    def lock_definition(self, connection: Connection, table: str) -> None:
        """Until the transaction ends, no other worker creates or widens this table."""

    @abstractmethod
    def columns(self, connection: Connection, table: str) -> list[Column]:
        """Empty if there is no such table."""

    @abstractmethod
    def is_ours(self, connection: Connection, table: str) -> bool: ...

    @abstractmethod
    def create(self, connection: Connection, table: str, definitions: Sequence[str]) -> None: ...

    @abstractmethod
    def type_for(self, value: Any, *, is_key: bool) -> str | None:
        """For a new column whose first value this is. None if that cannot be told yet."""

    @abstractmethod
    def check_name(self, name: str, columns: int) -> None:
        """Raises RecordError unless a table with that many columns can get this one too."""


def split_table(table: str) -> tuple[str | None, str]:
    schema, dot, name = table.partition(".")
    return (schema, name) if dot else (None, table)
