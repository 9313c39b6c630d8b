"""PostgreSQL. The server itself writes rows as JSON, which keeps every digit of every type."""

import re
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import ArgumentError, DBAPIError

from tamis.connectors.sql.database import CREATED_BY_TAMIS, Column, Database, Relation
from tamis.connectors.sql.postgres_keys import key_array, time_normalizer
from tamis.connectors.sql.postgres_values import INTEGERS, fit_for, kind_held
from tamis.errors import ConfigError, RecordError, TamisError, Unavailable
from tamis.formats.values.keys import (
    BOOLEAN,
    NESTED,
    NUMBER,
    TEXT,
    Key,
    by_column,
    check_kind,
    kind_of,
    kinds_in,
)
from tamis.secrets import scrub

# A server that vanishes without closing its socket is noticed in about half a minute.
_CONNECTION_DEFAULTS = {
    "application_name": "tamis",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_SESSION = "SET timezone = 'UTC'; SET extra_float_digits = 1; SET lock_timeout = '10s'"
_MAX_NAME_BYTES = 63
_MAX_COLUMNS = 1600
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
# SQLSTATE classes and codes, from the manual's appendix A.
_OUTAGES = ("08", "40", "53", "55P03", "57")
_READ_ONLY = "25006"
_ROW_FAULTS = ("22", "23", "44", "54000", "P0")
_WRONG_STATEMENTS = ("0A", "3F", "42", _READ_ONLY)
# A refused connection comes without its SQLSTATE.
_NOT_RETRIABLE = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|permission denied"
    r"|not permitted to log in|invalid .*(?:option|value)|certificate|does not support SSL"
)
_COLUMNS = """
    SELECT attname,
        CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
            ELSE format_type(atttypid, atttypmod) END,
        attnotnull AND NOT atthasdef AND attidentity = ''
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


class Postgres(Database):
    """The PostgreSQL dialect, on psycopg."""

    placeholder = "%s"

    def __init__(self, url: URL, *, writing: bool) -> None:
        if "@" in (url.host or ""):  # the rest of a password, which must not be shown as the host
            raise ConfigError("in `url`, write an @ of the password as %40")
        self._writing = writing
        query = {**_CONNECTION_DEFAULTS, **url.query, "client_encoding": "utf8"}
        try:
            engine = create_engine(
                url.set(drivername="postgresql+psycopg", query=query),
                pool_pre_ping=True,
                connect_args={"prepare_threshold": None},  # a plan for any keys is worse than one for these
            )
        except ImportError:
            raise ConfigError("PostgreSQL needs an extra: pip install 'tamis[postgres]'") from None
        except ArgumentError:
            raise ConfigError("the options in `url` are not valid for PostgreSQL") from None
        event.listen(engine, "connect", self._start_session)
        port = f":{url.port}" if url.port else ""
        super().__init__(engine, f"PostgreSQL at {url.host or 'localhost'}{port}/{url.database or ''}")

    def _start_session(self, driver: Any, _: Any) -> None:
        driver.execute(_SESSION)
        driver.commit()
        driver.read_only = None if self._writing else True

    def row_error(self, error: DBAPIError) -> str | None:
        return scrub(_message(error)) if _state(error).startswith(_ROW_FAULTS) else None

    def failure(self, error: DBAPIError) -> TamisError:
        state, message = _state(error), scrub(f"{self.name}: {_message(error)}")
        if not state:
            return self.run_error(_message(error)) if _NOT_RETRIABLE.search(message) else Unavailable(message)
        if state.startswith(_OUTAGES) or (state == _READ_ONLY and self._writing):  # as during a failover
            return Unavailable(message)
        if state == "42P10" and self._writing:
            return ConfigError(f"{self.name}: `key` must be the table's primary key, or have a unique index")
        if state.startswith(_WRONG_STATEMENTS):
            return ConfigError(message)
        return self.run_error(f"{type(error.orig).__name__} (SQLSTATE {state}); the server's log has more")

    def column_types(self, connection: Connection, sql: str, table: str | None) -> list[tuple[str, str]]:
        with connection.exec_driver_sql(f"SELECT * FROM {sql} LIMIT 0") as empty:
            described = [column[:2] for column in empty.cursor.description or ()]
        named = "SELECT format_type(oid, -1) FROM unnest(%s::oid[]) WITH ORDINALITY AS t(oid, n) ORDER BY n"
        types = connection.exec_driver_sql(named, ([oid for _, oid in described],)).scalars()
        return list(zip((name for name, _ in described), types))

    def select(self, relation: Relation) -> str:
        return f"SELECT to_json(tamis_row.*)::text FROM {relation.sql}"

    def payloads(self, relation: Relation, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        return list(map(str.encode, map(itemgetter(0), rows)))

    def conditions(
        self, connection: Connection, relation: Relation, columns: Sequence[str], keys: Sequence[Key]
    ) -> Iterator[tuple[str, tuple[Any, ...]]]:
        """Match with one array per column, in the column's own type, so that its index serves any number of keys."""
        types = [relation.types[column] for column in columns]
        for position, column in enumerate(columns):
            for kind in kinds_in(keys, position):
                check_kind(column, kind, [kind_held(types[position])])
        arrays = [
            f"%s::{'bigint' if declared in INTEGERS else declared.replace('%', '%%')}[]" for declared in types
        ]
        test = (
            f"= ANY({arrays[0]})" if len(arrays) == 1 else f"IN (SELECT * FROM unnest({', '.join(arrays)}))"
        )
        yield f"({self.quote_all(columns)}) {test}", tuple(map(key_array, columns, types, by_column(keys)))

    def normalizer(self, declared: str) -> Callable[[Any], Any] | None:
        return time_normalizer(declared)

    def begin_writing(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")  # or one row could fail the commit

    def lock_definition(self, connection: Connection, table: str) -> None:
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext(%s))", (f"tamis {table}",))

    def columns(self, connection: Connection, table: str) -> list[Column]:
        found = connection.exec_driver_sql(_COLUMNS, (self._as_parameter(table),))
        return [Column(name, fit_for(declared), required) for name, declared, required in found]

    def is_created_by_tamis(self, connection: Connection, table: str) -> bool:
        sql = "SELECT obj_description(to_regclass(%s), 'pg_class')"
        return bool(
            connection.exec_driver_sql(sql, (self._as_parameter(table),)).scalar() == CREATED_BY_TAMIS
        )

    def create(self, connection: Connection, table: str, definitions: Sequence[str]) -> None:
        connection.exec_driver_sql(f"CREATE TABLE {self.quote_table(table)} ({', '.join(definitions)})")
        connection.exec_driver_sql(f"COMMENT ON TABLE {self.quote_table(table)} IS '{CREATED_BY_TAMIS}'")

    def type_for(self, value: Any, *, is_key: bool) -> str | None:
        """Choose a new column's type. Numbers get `numeric`, as a first value of 5 may be followed by 5.5."""
        if value is None:
            return None
        if is_key and type(value) is int and abs(value) < 2**63:
            return "bigint"
        return {TEXT: "text", NUMBER: "numeric", BOOLEAN: "boolean", NESTED: "jsonb"}[kind_of(value)]

    def check_name(self, name: str, columns: int) -> None:
        if not 0 < len(name.encode()) <= _MAX_NAME_BYTES or "\0" in name or name in _SYSTEM_COLUMNS:
            raise RecordError(f"the field {name!r} cannot name a column in PostgreSQL; rename it")
        if columns >= _MAX_COLUMNS:
            raise RecordError(f"its fields would give the table more than {_MAX_COLUMNS} columns")

    def _as_parameter(self, table: str) -> str:
        return self.quote_table(table).replace("%%", "%")


def _state(error: DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or ""


def _message(error: DBAPIError) -> str:
    """Return the error's primary message, without the server's detail, which shows the row."""
    primary = getattr(getattr(error.orig, "diag", None), "message_primary", None)
    return str(primary or error.orig).partition("\n")[0]
