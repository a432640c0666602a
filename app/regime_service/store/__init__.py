"""The database layer: tables, migrations and queries, for both SQLite and PostgreSQL."""
