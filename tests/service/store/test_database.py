"""Migrations, transactions and connection errors."""

import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from regime_service import processes
from regime_service.settings import Settings
from regime_service.store import audit, engines, jobs, tables
from regime_service.store.database import Database, StoreUnavailableError, get_last_serial
from tests.errors import raises_error
from tests.service.cluster import Cluster, serve_api

SET_NEWER_FORMAT = "UPDATE alembic_version SET version_num = '9999'"


@pytest.fixture
def database(tmp_path, database_url):
    with closing(processes.open_database(Settings(home=tmp_path, database_url=database_url))) as database:
        yield database


def list_audit_actions(database):
    with database.read() as db:
        return [entry.action for entry in audit.list_entries(db, None, 1000)]


def test_the_migrations_build_exactly_the_declared_tables(database):
    with database.read() as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def migrate_when_signalled(settings):
    while not (settings.home / "go").exists():
        time.sleep(0.001)
    with processes.open_database(settings).write():
        pass


def test_concurrent_processes_migrate_once(tmp_path, database_url):
    with Cluster(tmp_path, database_url) as cluster:
        children = [cluster.start_process(migrate_when_signalled) for _ in range(3)]
        (tmp_path / "go").touch()
        for process in children:
            process.join()
        assert [process.exitcode for process in children] == [0] * 3, cluster.log.read_text()
        with cluster.database.read() as db:
            assert db.execute(sa.select(tables.home.c.serial)).all() == [(3,)]


def test_write_transactions_are_serialized(database, tmp_path, database_url):
    def increment_count(writer):
        with writer.write() as tx:
            count = len(audit.list_entries(tx.db, None, 1000))
            audit.record_action(tx, str(count), "count")

    other = Database(Settings(home=tmp_path, database_url=database_url).url)
    with closing(other), ThreadPoolExecutor(6) as threads:
        list(threads.map(increment_count, [database, other] * 20))
    assert list_audit_actions(database) == [str(count) for count in reversed(range(40))]


def test_failed_write_rolls_back_and_read_sees_one_snapshot(database):
    with pytest.raises(ZeroDivisionError), database.write() as tx:
        audit.record_action(tx, "rolled_back", "-")
        raise ZeroDivisionError
    with database.read() as db:
        before = get_last_serial(db)
        with database.write() as tx:
            audit.record_action(tx, "committed", "-")
        assert (get_last_serial(db), audit.list_entries(db, None, 10)) == (before, [])
    assert list_audit_actions(database) == ["committed"]


def test_newer_format_rejects_writes_and_startup(database):
    with database.write() as tx:
        tx.db.exec_driver_sql(SET_NEWER_FORMAT)
    with raises_error("newer_format", format="9999") as raised, database.write():
        pass
    assert raised.type is StoreUnavailableError
    with raises_error("newer_format", format="9999"):
        database.migrate()


@pytest.mark.parametrize("state", ["closed", "a backup", "killed"])
def test_files_of_a_newer_format_are_not_modified(tmp_path, state):
    source, home = tmp_path / "source", tmp_path / "home"
    processes.open_database(Settings(home=source)).close()
    home.mkdir()
    with closing(sqlite3.connect(source / "regimes.db", isolation_level=None)) as db:
        db.execute(SET_NEWER_FORMAT)
        if state == "a backup":
            db.execute("VACUUM INTO ?", [str(home / "regimes.db")])
        if state == "killed":
            shutil.copytree(source, home, dirs_exist_ok=True)
    if state == "closed":
        shutil.copytree(source, home, dirs_exist_ok=True)

    def read_home_files():
        # The -shm file is SQLite's index of the WAL, which any reader rebuilds.
        return {path.name: path.read_bytes() for path in home.glob("regimes*") if not path.name.endswith("-shm")}

    before = read_home_files()
    with Cluster(home, port=0, admin_key=None) as cluster:
        for target in (serve_api, processes.run_worker):
            cluster.start_process(target).join()
    assert cluster.log.read_text().count("format 9999") == 2
    assert read_home_files() == before and not (home / "admin.key").exists()


def test_non_database_file_is_reported_and_not_modified(tmp_path):
    (tmp_path / "regimes.db").write_text("date,close\n" * 100)
    with raises_error("database_unavailable", driver_error="file is not a database"):
        processes.open_database(Settings(home=tmp_path))
    assert (tmp_path / "regimes.db").read_text() == "date,close\n" * 100


@pytest.mark.parametrize("name", ["my data", "what?", "100%41", "a#b", "é@x:y"])
def test_home_path_may_have_special_characters_and_database_is_owner_only(tmp_path, name):
    for _ in range(2):
        processes.open_database(Settings(home=tmp_path / name)).close()
    assert [path.relative_to(tmp_path).parts for path in tmp_path.rglob("*")] == [(name,), (name, "regimes.db")]
    assert (tmp_path / name / "regimes.db").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "url", ["hunter2", "mysql://me:hunter2@localhost/x", "postgresql://me:a@hunter2@localhost/x", "sqlite://"]
)
def test_invalid_url_is_rejected_without_leaking_it(url):
    with raises_error("invalid_database_url", setting="REGIMES_DATABASE_URL") as raised:
        Database(url)
    assert "hunter2" not in str(raised.value)


def test_postgresql_requires_an_explicit_admin_key(postgres, tmp_path):
    with Cluster(tmp_path, postgres.create_database(), admin_key=" ", port=0) as cluster:
        cluster.start_process(serve_api).join()
        assert "REGIMES_ADMIN_KEY" in cluster.log.read_text()


def test_database_with_conflicting_tables_is_rejected(postgres):
    with closing(Database(postgres.create_database())) as database:
        with database.read() as db:
            db.exec_driver_sql("CREATE TABLE jobs (title text)")
        with raises_error("cannot_create_tables", driver_error='relation "jobs" already exists'):
            database.migrate()


@pytest.mark.parametrize("name", ["a\0b", Random(0).randbytes(4000).hex()], ids=["NUL", "long"])
def test_value_that_postgresql_cannot_store_is_invalid_input_not_an_outage(postgres, name):
    with closing(Database(postgres.create_database())) as database:
        database.migrate()
        with raises_error("unstorable_value"), database.write() as tx:
            jobs.record_heartbeat(tx, name)


def test_write_to_an_unresponsive_postgresql_times_out(postgres, monkeypatch):
    monkeypatch.setattr(engines, "CONNECT_TIMEOUT_SECONDS", 1)
    with closing(Database(postgres.create_database() + "?connect_timeout=2")) as database:
        database.migrate()
        with postgres.suspend_temporarily(), pytest.raises(StoreUnavailableError), database.write():
            pass
        assert list_audit_actions(database) == []
