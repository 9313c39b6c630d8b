"""SQLite and PostgreSQL, as source, sink and lookup."""
