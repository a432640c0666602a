"""The database engine for the DBOS system tables, which contain its queues."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

from regime_service.store import engines
from regime_service.store.database import Database, StoreUnavailableError


def create_queue_engine(database: Database) -> sa.Engine:
    if database.is_sqlite:
        # With a separate file, polling by DBOS never blocks the service's writes.
        engine = engines.create_sqlite_engine(Path(f"{database.url.database}-queue"))
        sa.event.listen(engine, "connect", _configure_sqlite_connection)
    else:
        engine = engines.create_postgresql_engine(database.url, max_overflow=3)
        sa.event.listen(engine, "handle_error", _raise_on_lost_connection)
    return engine


def _configure_sqlite_connection(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = "IMMEDIATE"
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA synchronous=NORMAL")  # Workflows that a power failure loses are enqueued again.


def _raise_on_lost_connection(context: sa.engine.ExceptionContext) -> None:
    """Raise a lost connection as an error type that DBOS does not retry.

    DBOS retries driver errors indefinitely within the call, with a backoff of up to 90 seconds. During that backoff the
    worker would send no heartbeat and enqueue no job, even if the database was available again.
    """
    if not context.is_pre_ping and (context.is_disconnect or context.connection is None):
        raise StoreUnavailableError(engines.format_driver_error(context.original_exception))
