"""Behaviour that depends on the SQLite version or on the PostgreSQL connection options."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from regime_service import processes
from regime_service.jobs.queue import create_queue_engine
from regime_service.settings import Settings
from regime_service.store.database import Database
from tests.errors import raises_error
from tests.service.cluster import Cluster
from tests.service.harness import FAST_SPEC, assert_success, make_price_frame

MIB = 2**20


def read_session_setting(url, name):
    with closing(Database(url)) as database:
        # Roll back first, to check that a rollback does not reset the setting.
        with pytest.raises(ZeroDivisionError), database.read():
            raise ZeroDivisionError
        with database.read() as db:
            return db.exec_driver_sql(f"SHOW {name}").scalar()


@pytest.mark.long
def test_the_service_starts_and_fits_behind_a_default_pgbouncer(tmp_path, pooled_url):
    with Cluster(tmp_path, pooled_url).skip_sample_models() as cluster:
        cluster.start_worker()
        admin = cluster.start_api().wait_until_ready().admin
        assert_success(admin.put("/v1/admin/datasets/desk", content=make_price_frame().to_csv()))
        job = assert_success(admin.put("/v1/admin/models/desk", json={"prices": "dataset:desk", **FAST_SPEC}))["job"]
        cluster.wait_for_jobs()
        assert assert_success(admin.get(f"/v1/admin/jobs/{job['id']}"))["promoted"]
        assert [line for line in cluster.read_log_records() if line["level"] == "error"] == []
    assert read_session_setting(pooled_url, "lock_timeout") == "1min"


def test_url_options_override_session_defaults(postgres):
    url = postgres.create_database() + "?options=-c%20lock_timeout%3D7s"
    assert [read_session_setting(url, name) for name in ("lock_timeout", "idle_in_transaction_session_timeout")] == [
        "7s",
        "2min",
    ]


def test_old_sqlite_is_rejected_before_any_file_is_created(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with raises_error("sqlite_too_old", version="3.34.1", minimum="3.35"):
        processes.open_database(Settings(home=tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_wal_size_is_bounded_and_checkpoints_hold_the_write_lock(tmp_path):
    """SQLite's WAL-reset bug occurs only if a write is concurrent with a checkpoint."""
    database_path, could_write = tmp_path / "regimes.db", []

    def try_to_write(_connection, _cursor, statement, *_):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(database_path, timeout=0)) as other:
                try:
                    could_write.append(bool(other.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_write.append(False)

    with closing(processes.open_database(Settings(home=tmp_path))) as database:
        with database.write() as tx:
            tx.db.exec_driver_sql("CREATE TABLE filler (content blob)")
            sa.event.listen(tx.db.engine, "before_cursor_execute", try_to_write)
        for _ in range(20):
            with database.write() as tx:
                size, checkpoint_count = database_path.stat().st_size, len(could_write)
                tx.db.exec_driver_sql(f"INSERT INTO filler VALUES (zeroblob({MIB}))")
            # The commit did not trigger an automatic checkpoint.
            assert (database_path.stat().st_size, len(could_write)) == (size, checkpoint_count)
            assert (tmp_path / "regimes.db-wal").stat().st_size < 6 * MIB
        assert 3 <= len(could_write) <= 5 and not any(could_write)
        with create_queue_engine(database).connect() as queue:
            assert queue.exec_driver_sql("PRAGMA wal_autocheckpoint").scalar() == 0
