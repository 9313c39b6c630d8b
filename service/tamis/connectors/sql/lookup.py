"""A table or a query as a lookup: one query for a batch's keys."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from tamis.connectors.keys import Key, check_columns, check_kind, identity, kinds_in
from tamis.connectors.settings import SqlInput
from tamis.connectors.sql.database import Database, Relation
from tamis.formats import json


class TableLookup:
    """The rows of a key come in the order of the primary key, or else of their JSON text."""

    def __init__(self, settings: SqlInput, home: Path) -> None:
        self._settings = settings
        self._database = Database.at(settings.url, home, writing=False)
        self._name = f"{settings.table or 'the query'} in {self._database.name}"
        self._relation: Relation | None = None

    def columns(self) -> Sequence[str]:
        if self._relation is None:
            with self._database.connect() as connection:
                self._relation = self._database.relation(connection, self._settings)
        return list(self._relation.types)

    def fetch(self, columns: Sequence[str], keys: Sequence[Key]) -> list[dict[str, Any]]:
        check_columns(self._name, columns, self.columns())
        for position, column in enumerate(columns):
            for kind in kinds_in(keys, position):
                check_kind(column, kind, ())
        wanted = {identity(key): key for key in keys}
        wanted.pop(None, None)
        if not wanted:
            return []
        with self._database.connect(for_records=True) as connection:
            return self._query(connection, columns, list(wanted.values()))

    def close(self) -> None:
        self._database.close()

    def _query(self, connection: Connection, columns: Sequence[str], keys: list[Key]) -> list[dict[str, Any]]:
        database, relation = self._database, self._relation
        assert relation is not None
        wanted = set(map(identity, keys))
        found: dict[Any, list[dict[str, Any]]] = {}
        for condition, parameters in database.conditions(connection, relation, columns, keys):
            sql = f"{database.select(relation)} WHERE {condition}{relation.order}"
            payloads = [
                database.payload(relation, row) for row in connection.exec_driver_sql(sql, parameters)
            ]
            by_key: dict[Any, list[dict[str, Any]]] = {}
            for row in map(json.decode, payloads if relation.order else sorted(payloads)):
                # The database may be more lenient than a join is, as under a collation that ignores case.
                if (key := identity(map(row.get, columns))) in wanted:
                    by_key.setdefault(key, []).append(row)
            found |= by_key
        return [row for rows in found.values() for row in rows]
