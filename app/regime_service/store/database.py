"""Connections, transactions and migrations.

Write transactions are serialized across all processes, on both PostgreSQL and SQLite. So they need no row-level
locking, and ids become visible in the order in which they were assigned, which event streams rely on.
"""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from regime_service.store import engines, tables
from regime_service.store.engines import LOCK_TIMEOUT_SECONDS
from regimes.errors import FieldValue, RegimesError

Clock = Callable[[], datetime]
# Raises `RegimesError` if the database is not in the state that a request expects.
type Precondition = Callable[[sa.Connection], None]
_MIGRATION_LOCK_ID = 0x726567696D6573
_SCHEMA_REVISION = sa.literal_column("(SELECT version_num FROM alembic_version)", sa.Text)
_INCREMENT_SERIAL = (
    tables.home.update().values(serial=tables.home.c.serial + 1).returning(tables.home.c.serial, _SCHEMA_REVISION)
)


class StoreUnavailableError(RegimesError):
    """The database cannot be reached or written. The same request may succeed later."""

    def __init__(self, detail: str, *, reason: str | None = None, **fields: FieldValue) -> None:
        message = f"The database is unavailable: {detail}. Try again."
        super().__init__(message, "database_unavailable", (), reason=reason, **fields)


@dataclass(frozen=True)
class WriteTransaction:
    """An open write transaction, with its sequence number, its timestamp, and the actor for the audit log."""

    db: sa.Connection
    serial: int
    now: datetime
    actor: str


def get_last_serial(db: sa.Connection) -> int:
    """Return the sequence number of the last committed write transaction."""
    serial: int = db.exec_driver_sql("SELECT serial FROM home").scalar_one()
    return serial


def get_current_time(db: sa.Connection) -> datetime:
    """Return the time on the clock of the `Database` that opened `db`."""
    clock: Clock = db.info["clock"]
    return clock()


def get_utc_now() -> datetime:
    return datetime.now(UTC)


class Database:
    """A connection pool for the database at `url`. `clock` supplies the timestamps of write transactions."""

    def __init__(self, url: str, clock: Clock = get_utc_now) -> None:
        self.url = engines.parse_url(url)
        self.clock = clock
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._sqlite_path = Path(str(self.url.database))
        self._engine = (
            engines.create_sqlite_engine(self._sqlite_path)
            if self.is_sqlite
            else engines.create_postgresql_engine(self.url)
        )
        self._write_lock = threading.Lock()
        self.write_failure_count = 0

    def __reduce__(self) -> tuple[Callable[[str], Database], tuple[str]]:
        """Unpickle as the other process's own connection pool for this database."""
        return _get_process_database, (self.url.render_as_string(hide_password=False),)

    def run_query[T](self, query: Callable[[sa.Connection], T]) -> T:
        """Run `query` on one consistent snapshot."""
        with self.read() as db:
            return query(db)

    def get_free_bytes(self) -> int | None:
        """Return the free space on the disk of an SQLite database, or None for PostgreSQL."""
        return shutil.disk_usage(self._sqlite_path.parent).free if self.is_sqlite else None

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Open a transaction that reads one consistent snapshot."""
        with self._begin_transaction("BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ") as db:
            yield db

    @contextmanager
    def write(self, actor: str = "service", precondition: Precondition | None = None) -> Iterator[WriteTransaction]:
        """Open an exclusive write transaction, which commits on exit and rolls back on an exception."""
        with (
            self._count_write_failure(),
            self._lock_sqlite_writer() if self.is_sqlite else nullcontext(),
            self._begin_transaction("BEGIN IMMEDIATE", None) as db,
        ):
            # On PostgreSQL, the row lock of this update excludes other writers.
            serial, schema_revision = db.execute(_INCREMENT_SERIAL).one()
            if schema_revision not in list_schema_revisions():
                raise StoreUnavailableError(
                    f"a newer release has migrated it to format {schema_revision}, so this process must be upgraded",
                    reason="newer_format",
                    format=schema_revision,
                )
            if precondition:
                precondition(db)
            yield WriteTransaction(db, serial, self.clock(), actor)

    def migrate(self) -> None:
        """Upgrade the schema, exactly once even if processes start concurrently. A newer schema is not modified."""
        inspection_engine = engines.create_inspection_engine(self._sqlite_path) if self.is_sqlite else self._engine
        with _translate_errors(), inspection_engine.begin() as db:
            if _is_up_to_date(db):
                return
        try:
            with self._begin_transaction(
                "BEGIN IMMEDIATE", f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})"
            ) as db:
                if not _is_up_to_date(db):
                    command.upgrade(_build_alembic_config(connection=db), "head")
        except sa.exc.ProgrammingError as error:
            driver_error = engines.format_driver_error(error.orig)
            raise RegimesError(
                f"Cannot create the tables: {driver_error}. Use an empty database that the connecting user owns.",
                "invalid_setting",
                reason="cannot_create_tables",
                driver_error=driver_error,
            ) from error

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _count_write_failure(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailableError:
            self.write_failure_count += 1
            raise

    @contextmanager
    def _lock_sqlite_writer(self) -> Iterator[None]:
        """Serialize this process's writers without SQLite's busy polling, and checkpoint the WAL if it is due."""
        if not self._write_lock.acquire(timeout=LOCK_TIMEOUT_SECONDS):
            raise StoreUnavailableError(
                f"the write lock was not released within {LOCK_TIMEOUT_SECONDS} seconds",
                reason="write_lock_timeout",
                timeout_seconds=LOCK_TIMEOUT_SECONDS,
            )
        try:
            with _translate_errors():
                engines.checkpoint_wal(self._engine)
            yield
        finally:
            self._write_lock.release()

    @contextmanager
    def _begin_transaction(self, sqlite_statement: str, postgresql_statement: str | None) -> Iterator[sa.Connection]:
        first_statement = sqlite_statement if self.is_sqlite else postgresql_statement
        with _translate_errors(), self._engine.begin() as db:
            db.info["clock"] = self.clock
            if first_statement:
                db.exec_driver_sql(first_statement)
            yield db


@cache
def _get_process_database(url: str) -> Database:
    return Database(url)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert driver errors to `RegimesError`, except those that indicate a bug in a statement."""
    try:
        yield
    except sa.exc.IntegrityError, sa.exc.ProgrammingError:
        raise
    except sa.exc.DBAPIError as error:
        driver_error = engines.format_driver_error(error.orig)
        # SQLSTATE class 54 means that a value exceeds a limit of PostgreSQL, so a retry cannot succeed.
        if isinstance(error, sa.exc.DataError) or str(getattr(error.orig, "sqlstate", "")).startswith("54"):
            message = f"The database cannot store one of these values: {driver_error}."
            raise RegimesError(message, reason="unstorable_value", driver_error=driver_error) from error
        raise StoreUnavailableError(driver_error, driver_error=driver_error) from error
    except sa.exc.TimeoutError as error:
        raise StoreUnavailableError("the connection pool is exhausted", reason="connection_pool_exhausted") from error


def _build_alembic_config(**attributes: object) -> Config:
    config = Config(attributes=attributes)
    config.set_main_option("script_location", "regime_service.store:migrations")
    return config


@cache
def list_schema_revisions() -> tuple[str, ...]:
    """Return the Alembic revisions (storage formats) that this release supports, newest first."""
    return tuple(script.revision for script in ScriptDirectory.from_config(_build_alembic_config()).walk_revisions())


def _is_up_to_date(db: sa.Connection) -> bool:
    schema_revision, supported = MigrationContext.configure(db).get_current_revision(), list_schema_revisions()
    if schema_revision is not None and schema_revision not in supported:
        raise RegimesError(
            f"The database is in format {schema_revision}, and this release supports formats up to {supported[0]}. "
            "Nothing was changed. Upgrade regimes, or restore a backup.",
            "newer_format",
            format=schema_revision,
            supported_format=supported[0],
        )
    return schema_revision == supported[0]
