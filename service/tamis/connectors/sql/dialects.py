"""Chooses the SQL dialect that a URL names."""

from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from tamis import secrets
from tamis.connectors.sql.database import Database
from tamis.connectors.sql.postgres import Postgres
from tamis.connectors.sql.sqlite import Sqlite
from tamis.errors import ConfigError


def database_at(url: str, home: Path, *, writing: bool) -> Database:
    """The database at this URL. Nothing is connected yet."""
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise ConfigError("`url` must be like sqlite:///shop.db or postgresql://user@host/shop") from None
    for password in (parsed.password, *parsed.normalized_query.get("password", ())):
        secrets.remember(password or "")
    if parsed.get_backend_name() == "sqlite":
        return Sqlite(parsed, home, writing=writing)
    if parsed.get_backend_name() in ("postgresql", "postgres"):
        return Postgres(parsed, writing=writing)
    raise ConfigError(f"`url` names {parsed.get_backend_name()}; tamis works with sqlite and postgresql")
