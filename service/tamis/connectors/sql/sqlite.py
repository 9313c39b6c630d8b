"""The SQLite dialect."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError

from tamis.connectors.sql.database import CREATED_BY_TAMIS, Column, Database, Relation, split_table
from tamis.connectors.sql.numbers import as_double, as_int64, as_number, rounded
from tamis.errors import ConfigError, RecordError, TamisError, Unavailable
from tamis.formats import json
from tamis.formats.values.keys import BOOLEAN, NESTED, NUMBER, TEXT, Key, check_kind, exact, kind_of, kinds_in

_LOCK_WAIT = 5.0
_MAX_PARAMETERS = 32766
_MAX_COLUMNS = 2000
_OUTAGES = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL")
_ROW_FAULTS = ("SQLITE_CONSTRAINT", "SQLITE_MISMATCH", "SQLITE_TOOBIG")
_STORAGE_CLASSES = {TEXT: "'text', 'blob'", NUMBER: "'integer', 'real'"}
_LOOKS_NUMERIC = re.compile(r"\s*[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*")
_RENAMED_REPEAT = re.compile(r":\d+$")


class Sqlite(Database):
    """A SQLite file. Values are converted by their column's type affinity."""

    placeholder = "?"

    def __init__(self, url: URL, home: Path, *, writing: bool) -> None:
        if url.database in (None, "", ":memory:") or url.host or url.query:
            raise ConfigError("a SQLite `url` is a file's path and no more, as in sqlite:///shop.db")
        path = home / str(url.database)
        if not writing and not path.exists():
            raise ConfigError(f"cannot read the SQLite file {url.database}: it does not exist")
        if writing:
            with suppress(OSError):  # connecting will report it
                path.parent.mkdir(parents=True, exist_ok=True)
        engine = create_engine("sqlite://", creator=partial(_connect, path, writing), poolclass=QueuePool)
        super().__init__(engine, str(url.database))
        self._kinds: dict[tuple[str, str], bool] = {}

    def row_error(self, error: DBAPIError) -> str | None:
        return str(error.orig) if _code(error).startswith(_ROW_FAULTS) else None

    def failure(self, error: DBAPIError) -> TamisError:
        if _code(error).startswith(_OUTAGES):
            return Unavailable(f"{self.name}: {error.orig}")
        if "ON CONFLICT clause" in str(error.orig):
            return ConfigError(f"{self.name}: `key` must be the table's primary key, or have a unique index")
        if _code(error) in ("SQLITE_ERROR", ""):
            return ConfigError(f"{self.name}: {error.orig}")
        return self.run_error(str(error.orig))

    def column_types(self, connection: Connection, sql: str, table: str | None) -> list[tuple[str, str]]:
        names = list(connection.exec_driver_sql(f"SELECT * FROM {sql} LIMIT 0").keys())
        if table is None:  # a subquery's second `id` comes as `id:1`
            return [
                (bare if (bare := _RENAMED_REPEAT.sub("", name)) in names else name, "") for name in names
            ]
        declared = {name: kind.upper() for name, kind, _ in _table_info(connection, table)}
        return [(name, declared.get(name, "")) for name in names]

    def select(self, relation: Relation) -> str:
        return f"SELECT {self.quote_all(list(relation.types))} FROM {relation.sql}"

    def payloads(self, relation: Relation, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        types = relation.types
        return [json.encode(dict(zip(types, map(_read, row, types.values())))) for row in rows]

    def conditions(
        self, connection: Connection, relation: Relation, columns: Sequence[str], keys: Sequence[Key]
    ) -> Iterator[tuple[str, tuple[Any, ...]]]:
        for position, column in enumerate(columns):
            for kind in kinds_in(keys, position):
                check_kind(column, kind, self._kinds_held(connection, relation, column, kind))
        bound = [key for key in (tuple(map(_bind_key, key)) for key in keys) if None not in key]
        step = _MAX_PARAMETERS // len(columns)
        row = f"({', '.join('?' * len(columns))})"
        for start in range(0, len(bound), step):
            some = bound[start : start + step]
            # With a bare VALUES after IN, SQLite scans the table when there are several columns.
            values = f"SELECT * FROM (VALUES {', '.join([row] * len(some))})"
            yield f"({self.quote_all(columns)}) IN ({values})", tuple(chain.from_iterable(some))

    def _kinds_held(self, connection: Connection, relation: Relation, column: str, asked: str) -> list[str]:
        """Query which kind of value a column holds. It may hold any kind, whatever its declared type."""
        if relation.types[column].startswith("BOOL"):
            return [BOOLEAN]
        for kind in sorted(_STORAGE_CLASSES, key=lambda kind: kind != asked):
            if (column, kind) not in self._kinds:
                test = f"typeof({self.quote(column)}) IN ({_STORAGE_CLASSES[kind]})"
                found = connection.exec_driver_sql(f"SELECT 1 FROM {relation.sql} WHERE {test} LIMIT 1")
                self._kinds[column, kind] = found.first() is not None
            if self._kinds[column, kind]:
                return [kind]
        for kind in _STORAGE_CLASSES:  # it is empty now, and may fill
            del self._kinds[column, kind]
        return []

    def begin_writing(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def lock_definition(self, connection: Connection, table: str) -> None:
        """Do nothing: a writer has locked the whole file already."""

    def columns(self, connection: Connection, table: str) -> list[Column]:
        return [
            Column(name, partial(_fit, declared.upper(), _affinity(declared.upper())), bool(required))
            for name, declared, required in _table_info(connection, table)
        ]

    def is_created_by_tamis(self, connection: Connection, table: str) -> bool:
        sql = "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE AND instr(sql, ?)"
        return connection.exec_driver_sql(sql, (split_table(table)[1], CREATED_BY_TAMIS)).first() is not None

    def create(self, connection: Connection, table: str, definitions: Sequence[str]) -> None:
        body = ", ".join(definitions)
        connection.exec_driver_sql(
            f"CREATE TABLE {self.quote_table(table)} (/* {CREATED_BY_TAMIS} */ {body})"
        )

    def type_for(self, value: Any, *, is_key: bool) -> str | None:
        if value is None:
            return ""  # a column without a type keeps any value as it is
        if kind_of(value) == NUMBER:
            return "INTEGER" if isinstance(value, int) else "REAL"
        return {TEXT: "TEXT", BOOLEAN: "BOOLEAN", NESTED: "JSON"}[kind_of(value)]

    def check_name(self, name: str, columns: int) -> None:
        if not name or "\0" in name:
            raise RecordError(f"the field {name!r} cannot name a column")
        if columns >= _MAX_COLUMNS:
            raise RecordError(f"its fields would give the table more than {_MAX_COLUMNS} columns")


def _connect(path: Path, writing: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_LOCK_WAIT, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA foreign_keys = ON" if writing else "PRAGMA query_only = ON")
    # Text that is not UTF-8 then spoils only its own row, when that is written as JSON.
    connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
    return connection


def _code(error: DBAPIError) -> str:
    return getattr(error.orig, "sqlite_errorname", "")


def _table_info(connection: Connection, table: str) -> Sequence[Any]:
    sql = 'SELECT name, type, "notnull" AND dflt_value IS NULL FROM pragma_table_xinfo(?, ?)'
    schema, name = split_table(table)
    return connection.exec_driver_sql(sql, (name, schema or "main")).all()


def _read(value: Any, declared: str) -> Any:
    if isinstance(value, bytes):
        return "\\x" + value.hex()  # as PostgreSQL writes it
    if declared.startswith("BOOL") and value in (0, 1):
        return bool(value)
    if declared == "JSON" and isinstance(value, str):
        with suppress(RecordError, UnicodeError):
            return json.decode(value.encode())
    return value


def _bind_key(value: Any) -> Any:
    """Convert a key to a bind parameter. None for a number that no row can have."""
    if kind_of(value) != NUMBER or (type(value) is int and abs(value) < 2**63):
        return value
    whole = as_int64(exact(value))
    return as_double(exact(value)) if whole is None else whole


def _affinity(declared: str) -> str:
    """Return a type's affinity, by the rules of "Datatypes In SQLite", 3.1.

    INTEGER and NUMERIC store alike.
    """
    if "INT" in declared:
        return "NUMERIC"
    if any(part in declared for part in ("CHAR", "CLOB", "TEXT")):
        return "TEXT"
    if declared in ("", "ANY") or "BLOB" in declared:
        return "BLOB"
    return "REAL" if any(part in declared for part in ("REAL", "FLOA", "DOUB")) else "NUMERIC"


def _fit(declared: str, affinity: str, value: Any) -> Any:
    kind = kind_of(value)
    if kind == NESTED or (kind != TEXT and affinity == "TEXT") or (kind != NUMBER and declared == "JSON"):
        return json.encode(value).decode()
    if kind == BOOLEAN:
        return value
    if kind == TEXT and (affinity in ("TEXT", "BLOB") or not _LOOKS_NUMERIC.fullmatch(value)):
        return value
    number = as_number(value)
    whole = as_int64(number) if affinity != "REAL" else None
    if whole is not None and not (affinity == "BLOB" and type(value) is float and abs(whole) < 2**53):
        return whole
    if (double := as_double(number)) is None:
        raise rounded(declared or "none")
    return double
