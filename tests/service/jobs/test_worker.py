"""Real workers on DBOS, with jobs that only record that they ran."""

import os
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from dbos import DBOS

from regime_service import processes
from regime_service.jobs import worker
from regime_service.logs import configure_logging
from regime_service.spec import ModelSpec
from regime_service.store import invalidations, jobs, models
from regime_service.store.database import Database, StoreUnavailableError
from tests.service.cluster import Cluster, kill_process
from tests.service.subprocesses import wait_until


def append_record(path, line):
    with path.open("a") as file:
        print(line, file=file)


def read_records(path):
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


@dataclass
class RecordingRunner:
    """A job blocks while the file `hold` exists, and fails once if the file `fail` exists."""

    database: Database
    home: Path
    providers: None = None

    def run_job(self, job_id):
        with self.database.read() as db:
            if jobs.get_job(db, job_id).finished_at:
                return
        append_record(self.home / "runs", f"{job_id} {os.getpid()}")
        wait_until(lambda: not (self.home / "hold").exists())
        if (self.home / "fail").exists():
            (self.home / "fail").unlink()
            raise StoreUnavailableError("injected failure")
        with self.database.write() as tx:
            jobs.update_active_job(tx, job_id, state="succeeded", finished_at=tx.now)


def run_recording_worker(settings):
    configure_logging()
    worker.refresh_datasets = lambda *_: append_record(settings.home / "ticks", DBOS.workflow_id)
    runner = RecordingRunner(processes.open_database(settings), settings.home)
    worker.Worker(settings, runner, refresh_cron="* * * * * *").run(threading.Event())


@pytest.fixture
def cluster(tmp_path, database_url):
    with Cluster(tmp_path, database_url, worker_timeout=1) as started:
        yield started


def start_workers(cluster, count, **settings):
    started = [cluster.start_process(run_recording_worker, **settings) for _ in range(count)]
    wait_until(lambda: cluster.log.exists() and cluster.log.read_text().count("is ready") == count)
    return {str(process.pid): process for process in started}


def enqueue_jobs(cluster, count=1):
    with cluster.database.write() as tx:
        return [jobs.enqueue_job(tx, "retrain", "desk").id for _ in range(count)]


@pytest.mark.long
def test_concurrent_workers_share_the_jobs_and_run_each_scheduled_refresh_once(cluster, tmp_path):
    workers = start_workers(cluster, 3, worker_timeout=30)
    (tmp_path / "hold").touch()
    queued = enqueue_jobs(cluster, 12)
    wait_until(lambda: len(read_records(tmp_path / "runs")) == 3)
    assert {pid for _, pid in read_records(tmp_path / "runs")} == set(workers)
    (tmp_path / "hold").unlink()
    cluster.wait_for_jobs()
    assert sorted(job for job, _ in read_records(tmp_path / "runs")) == sorted(queued)

    def count_scheduled_runs():
        return Counter(tick for (tick,) in read_records(tmp_path / "ticks") if "trigger" not in tick)

    wait_until(lambda: len(count_scheduled_runs()) >= 2)
    assert set(count_scheduled_runs().values()) == {1}
    assert [line for line in cluster.read_log_records() if line["level"] == "error"] == []


def test_job_of_a_dead_worker_is_recovered(cluster, tmp_path):
    workers = start_workers(cluster, 2)
    (tmp_path / "hold").touch()
    (job,) = enqueue_jobs(cluster)
    kill_process(workers.pop(wait_until(lambda: read_records(tmp_path / "runs"))[0][1]))
    (tmp_path / "hold").unlink()
    cluster.wait_for_jobs()
    assert read_records(tmp_path / "runs")[-1] == (job, *workers)


def test_job_that_could_not_commit_is_retried(cluster, tmp_path):
    start_workers(cluster, 1)
    (tmp_path / "fail").touch()
    (job,) = enqueue_jobs(cluster)
    cluster.wait_for_jobs()
    assert [job_id for job_id, _ in read_records(tmp_path / "runs")][:2] == [job, job]


@pytest.mark.long
def test_orphaned_refresh_workflow_does_not_block_later_ones(tmp_path):
    with Cluster(tmp_path, worker_timeout=1) as cluster:
        start_workers(cluster, 1)
        with closing(sqlite3.connect(tmp_path / "regimes.db-queue", timeout=60, isolation_level=None)) as queue:
            # This is the state that a full disk leaves.
            unrecorded = "UPDATE workflow_status SET status = 'PENDING' WHERE status = 'SUCCESS'"
            wait_until(lambda: queue.execute(unrecorded).rowcount)
        before = len(read_records(tmp_path / "ticks"))
        wait_until(lambda: len(read_records(tmp_path / "ticks")) > before + 1)


def test_worker_updates_models_when_many_are_invalidated(cluster):
    def list_pending_models():
        with cluster.database.read() as db:
            return invalidations.list_invalidated_models(db)

    start_workers(cluster, 1)
    with cluster.database.write() as tx:
        for name in (names := [f"m{number}" for number in range(300)]):
            models.create_model(tx, name, ModelSpec(prices="dataset:desk"))
        invalidations.add_invalidations(tx, {(name, ""): invalidations.Invalidation() for name in names})
    wait_until(lambda: not list_pending_models())


def test_long_write_makes_no_worker_appear_dead(cluster):
    cluster.database.migrate()
    observer, peer = (worker.Worker(cluster.settings, RecordingRunner(cluster.database, None)) for _ in range(2))
    observer._send_heartbeat(), peer._send_heartbeat(), observer._send_heartbeat()
    time.sleep(1.1 * cluster.settings.worker_timeout)
    assert [peer.id in observer._send_heartbeat() for _ in range(5)] == [True, True, True, True, False]


def run_paused_worker(call, settings):
    """Run a worker that blocks before the DBOS method `call` until the file `go` exists."""
    original = getattr(DBOS, call)

    def call_after_pause(*arguments, **options):
        (settings.home / "paused").touch()
        wait_until((settings.home / "go").exists)
        return original(*arguments, **options)

    setattr(DBOS, call, call_after_pause)
    run_recording_worker(settings)


@pytest.mark.parametrize("call", ["launch", "register_queue", "enqueue_workflow", "list_workflows"])
@pytest.mark.long
def test_worker_recovers_from_a_database_outage_during_startup(tmp_path, postgres, call):
    with Cluster(tmp_path, postgres.create_database(), worker_timeout=1).skip_sample_models() as cluster:
        (job,) = enqueue_jobs(cluster)
        started = cluster.start_process(partial(run_paused_worker, call))
        wait_until((tmp_path / "paused").exists)
        with postgres.stop_temporarily():
            (tmp_path / "go").touch()
            wait_until(lambda: "The worker is waiting" in cluster.log.read_text() or not started.is_alive())
        assert started.is_alive()
        cluster.wait_for_jobs()
        assert set(read_records(tmp_path / "runs")) == {(job, str(started.pid))}


def test_sigterm_stops_a_worker_while_the_database_is_unavailable(tmp_path, postgres):
    with Cluster(tmp_path, postgres.create_database()) as cluster:
        started = cluster.start_worker()
        wait_until(lambda: cluster.log.exists() and "is ready" in cluster.log.read_text())
        with postgres.stop_temporarily():
            wait_until(lambda: "The worker is waiting" in cluster.log.read_text())
            started.terminate()
            started.join(60)
    assert started.exitcode == 0
