"""SQLAlchemy engines for SQLite and PostgreSQL, configured for durable writes and fast detection of outages."""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
lazy import psycopg

from regimes.errors import RegimesError

LOCK_TIMEOUT_SECONDS = 60
CONNECT_TIMEOUT_SECONDS = 4

_MAX_WAL_BYTES = 4 << 20
_LIBPQ_DEFAULTS = {
    "connect_timeout": str(CONNECT_TIMEOUT_SECONDS),
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
}
# These timeouts stop a host that crashes or hangs during a write from blocking other writers indefinitely.
_SESSION_DEFAULTS = {
    "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s",
    "idle_in_transaction_session_timeout": f"{2 * LOCK_TIMEOUT_SECONDS}s",
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "3",
}
# Applied after connecting, because PgBouncer rejects them as startup parameters. The URL's `options` take precedence.
_APPLY_SESSION_DEFAULTS = """
    SELECT set_config(name, default_value, false)
    FROM unnest(%s::text[], %s::text[]) AS defaults (name, default_value) JOIN pg_settings USING (name)
    WHERE source <> 'client'
"""


def parse_url(url: str) -> sa.URL:
    """Validate and normalize a database URL. Errors never include the URL, which may contain a password."""
    invalid_url_error = RegimesError(
        "REGIMES_DATABASE_URL must have the form sqlite:////data/regimes.db or postgresql://user:password@host/name. "
        "Percent-encode the password, or set it in PGPASSWORD.",
        "invalid_setting",
        reason="invalid_database_url",
        setting="REGIMES_DATABASE_URL",
    )
    try:
        parsed = sa.make_url(url)
    except sa.exc.ArgumentError, ValueError:
        raise invalid_url_error from None
    # The part of a password after an unencoded @ would be parsed as the host, and so leak into connection errors.
    if parsed.get_backend_name() in ("postgresql", "postgres") and "@" not in f"{parsed.host}{parsed.database}":
        return parsed.set(drivername="postgresql+psycopg", query={**_LIBPQ_DEFAULTS, **parsed.query})
    if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return sa.URL.create("sqlite", database=str(Path(str(parsed.database)).expanduser().resolve()))
    raise invalid_url_error


def format_driver_error(error: BaseException | None) -> str:
    """Return the first line of a database driver's error message, without its final period."""
    return str(error).partition("\n")[0].rstrip(".")


def create_sqlite_engine(path: Path) -> sa.Engine:
    """Create an engine without automatic checkpoints. Writers must call `checkpoint_wal` to bound the WAL size."""
    if sqlite3.sqlite_version_info < (3, 35):  # the first version that supports RETURNING
        raise RegimesError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and regimes needs 3.35 or later. "
            "Use a newer build of Python, or set REGIMES_DATABASE_URL to a PostgreSQL database.",
            "invalid_setting",
            reason="sqlite_too_old",
            version=sqlite3.sqlite_version,
            minimum="3.35",
        )
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise RegimesError(
            f"Cannot create a database in {path.parent}: {error.strerror}. Set REGIMES_HOME to a writable directory.",
            "invalid_setting",
            reason="home_not_writable",
            directory=str(path.parent),
            os_error=error.strerror,
        ) from error

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
        _enable_wal(connection)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA wal_autocheckpoint=0")
        # SQLite truncates the WAL to this size when it resets it, so a larger file means that a checkpoint is due.
        connection.execute(f"PRAGMA journal_size_limit={_MAX_WAL_BYTES}")
        return connection

    url = sa.URL.create("sqlite", database=str(path))
    return sa.create_engine(url, creator=connect, poolclass=sa.QueuePool, max_overflow=20, hide_parameters=True)


def checkpoint_wal(engine: sa.Engine) -> None:
    """Checkpoint the write-ahead log (WAL) if it exceeds `_MAX_WAL_BYTES`, while holding the write lock.

    SQLite's automatic checkpoints allow concurrent writes. Before 3.51.3, a checkpoint that starts just as a write
    resets the WAL can lose committed transactions: https://sqlite.org/wal.html#walresetbug
    """
    try:
        is_due = Path(f"{engine.url.database}-wal").stat().st_size > _MAX_WAL_BYTES
    except FileNotFoundError:
        return
    if is_due:
        # A connection cannot checkpoint inside its own transaction, so a second one holds the lock. The modes
        # that acquire the lock themselves also wait for every reader, and continue without the lock after a timeout.
        with engine.connect() as lock_holder, engine.connect() as checkpointer:
            lock_holder.exec_driver_sql("BEGIN IMMEDIATE")
            # On a full disk the checkpoint fails without data loss, and a write that frees space may still succeed.
            with suppress(sa.exc.OperationalError):
                checkpointer.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()


def create_inspection_engine(path: Path) -> sa.Engine:
    """Create an engine that reads a SQLite database without modifying its files."""
    # A read-write connection checkpoints an existing WAL when it closes. A read-only one leaves a new WAL file behind.
    uri = f"{path.as_uri()}?mode={'ro' if Path(f'{path}-wal').exists() else 'rw'}"
    return sa.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(uri, timeout=LOCK_TIMEOUT_SECONDS, uri=True), poolclass=sa.NullPool
    )


def create_postgresql_engine(url: sa.URL, max_overflow: int = 10) -> sa.Engine:
    class TimeoutConnection(psycopg.Connection[Any]):
        """A connection that times out if the server accepts packets but does not reply, which TCP cannot detect."""

        reply_timeout = CONNECT_TIMEOUT_SECONDS

        def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
            try:
                return super().wait(gen, interval, timeout or self.reply_timeout)
            except psycopg.OperationalError as error:
                if self.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                    raise
                self.pgconn.finish()
                raise psycopg.OperationalError("timed out waiting for the server's reply") from error

    def connect(_dialect: object, _record: object, args: list[Any], kwargs: dict[str, Any]) -> TimeoutConnection:
        connection = TimeoutConnection.connect(*args, **kwargs)
        try:
            connection.execute(_APPLY_SESSION_DEFAULTS, [list(_SESSION_DEFAULTS), list(_SESSION_DEFAULTS.values())])
            connection.commit()
        except psycopg.Error:
            connection.close()
            raise
        return connection

    engine = sa.create_engine(url, max_overflow=max_overflow, pool_pre_ping=True, hide_parameters=True)
    sa.event.listen(engine, "do_connect", connect)
    # The pool's ping before a checkout has a short timeout. Later statements may have to wait for a lock.
    sa.event.listen(
        engine, "checkout", lambda connection, *_: setattr(connection, "reply_timeout", 1.5 * LOCK_TIMEOUT_SECONDS)
    )
    sa.event.listen(
        engine, "reset", lambda connection, *_: setattr(connection, "reply_timeout", CONNECT_TIMEOUT_SECONDS)
    )
    return engine


def _enable_wal(connection: sqlite3.Connection) -> None:
    """Enable WAL mode, with retries: on a new file this takes a lock to which the busy timeout does not apply."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
