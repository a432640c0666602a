"""The worker process: it enqueues due work in DBOS, runs workflows, and recovers those of dead workers.

The store determines what is due, and DBOS keeps at most one unfinished workflow for each job or webhook. Work whose
workflow ended early, or was lost with the queue, is therefore enqueued again. Workflow and queue names are stored.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions

from regime_service import logs
from regime_service.jobs.queue import create_queue_engine
from regime_service.jobs.refresh import refresh_datasets
from regime_service.jobs.runner import JobRunner
from regime_service.predictions.updates import update_models_in_reverse_order
from regime_service.settings import Settings
from regime_service.store import engines, invalidations, jobs, webhooks
from regime_service.store.database import StoreUnavailableError, get_utc_now
from regime_service.webhooks.delivery import deliver_pending_events

log = logging.getLogger(__name__)

# A busy worker polls less often, because DBOS already has enough work queued.
_IDLE_POLL_SECONDS = 0.025
_BUSY_POLL_SECONDS = 0.1
_JOB_QUEUE = "jobs"
_REFRESH_QUEUE = "refreshes"
_WEBHOOK_QUEUE = "webhooks"
_UPDATE_QUEUE = "catch-ups"
_MIN_SHARED_INVALIDATIONS = 300  # With fewer, the writer updates the models without the worker.
_PRUNING_INTERVAL_SECONDS = 600
_MAX_MISSED_HEARTBEATS = 5


class Worker:
    """Runs background work. DBOS is a singleton, so a process has at most one worker."""

    def __init__(self, settings: Settings, runner: JobRunner, refresh_cron: str = "* * * * *") -> None:
        self.id, self._refresh_cron = uuid.uuid4().hex, refresh_cron
        self._settings, self._runner, self._database = settings, runner, runner.database
        self._queue_engine = create_queue_engine(self._database)
        self._workflows: dict[str, Callable[[str], None]] = {}
        self._heartbeats: dict[str, tuple[int, int]] = {}  # by worker: its last heartbeat, and the number missed since
        self._running_workflows: list[str | None] = []
        self._idle_workflows: set[str] = set()
        self._next_heartbeat_time = self._next_pruning_time = 0.0

    def run(self, stop: threading.Event) -> None:
        """Run until `stop` is set. Jobs that are then in progress are left for another worker to recover."""
        try:
            self._start_with_retry(stop)
            while not stop.is_set():
                try:
                    self._recover_dead_workers()
                    stop.wait(_BUSY_POLL_SECONDS if self._enqueue_due_work() else _IDLE_POLL_SECONDS)
                except Exception as error:
                    self._pause_after_error(error, stop)
        finally:
            with suppress(StoreUnavailableError), self._database.write() as tx:
                jobs.delete_worker(tx, self.id)
            DBOS.destroy(destroy_registry=True)

    def _start_with_retry(self, stop: threading.Event) -> None:
        """Register this worker and launch DBOS, retrying while the database is unavailable."""
        while not stop.is_set():
            try:
                self._send_heartbeat()
                self._launch_dbos(stop)
                log.info("Worker %s is ready", self.id)
                return
            except StoreUnavailableError as error:
                self._pause_after_error(error, stop)
                DBOS.destroy(destroy_registry=True)

    def _pause_after_error(self, error: Exception, stop: threading.Event) -> None:
        log.warning("The worker is waiting: %s", error, exc_info=not isinstance(error, StoreUnavailableError))
        # No worker can send a heartbeat while the database is unavailable, so missed ones are not counted.
        self._heartbeats.clear()
        stop.wait(1)

    def _launch_dbos(self, stop: threading.Event) -> None:
        DBOS(
            config={
                "name": "regimes",
                "system_database_url": self._queue_engine.url.render_as_string(hide_password=False),
                "system_database_engine": self._queue_engine,
                # The default is a hash of the code, with which no worker would recover a job after a deployment.
                "application_version": "1",
                "executor_id": self.id,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "WARNING",
            }
        )

        @DBOS.workflow(name="job")
        def run_job(job_id: str) -> None:
            with self._track_workflow(job_id):
                self._runner.run_job(job_id)
            # DBOS frees the slot only after this function returns, and would otherwise wait for its next poll.
            threading.Timer(0.01, DBOS.wake_queue, [_JOB_QUEUE]).start()

        @DBOS.workflow(name="refresh")
        def run_refresh(_scheduled: datetime, _context: object) -> None:
            with self._track_workflow(None):
                refresh_datasets(self._database, self._runner.providers)

        @DBOS.workflow(name="delivery")
        def run_delivery(webhook: str) -> None:
            with self._track_workflow(None):
                deliver_pending_events(self._database, webhook, stop)

        @DBOS.workflow(name="catch-up")
        def run_model_updates(_key: str) -> None:
            with self._track_workflow(None):
                update_models_in_reverse_order(self._database)

        self._workflows = {_JOB_QUEUE: run_job, _WEBHOOK_QUEUE: run_delivery, _UPDATE_QUEUE: run_model_updates}
        DBOS.launch()
        DBOS.register_queue(_JOB_QUEUE, worker_concurrency=self._settings.concurrent_fits)
        # With no concurrency limit, neither a fit nor an unresponsive receiver blocks a delivery.
        DBOS.register_queue(_WEBHOOK_QUEUE)
        DBOS.register_queue(_UPDATE_QUEUE)
        DBOS.register_queue(_REFRESH_QUEUE, global_concurrency=1)
        # Due times are in the store, so the first run after any downtime fetches everything that was missed.
        cron = self._refresh_cron
        DBOS.apply_schedules(
            [{"schedule_name": "refresh", "workflow_fn": run_refresh, "schedule": cron, "queue_name": _REFRESH_QUEUE}]
        )
        DBOS.trigger_schedule("refresh")

    @contextmanager
    def _track_workflow(self, job_id: str | None) -> Iterator[None]:
        """Record the current workflow as running, and let it end quietly if the database is unavailable."""
        workflow_id, log_context_token = DBOS.workflow_id, logs.job_id.set(job_id)
        self._running_workflows.append(workflow_id)
        try:
            yield
        except StoreUnavailableError as error:
            log.warning("The workflow will be retried: %s", error)
            time.sleep(1)
        finally:
            self._running_workflows.remove(workflow_id)
            logs.job_id.reset(log_context_token)

    def _enqueue_due_work(self) -> bool:
        """Enqueue a workflow for each due item that has none, and return whether any item is due."""
        with self._database.read() as db:
            due = {
                _JOB_QUEUE: jobs.get_due_job_priorities(db, self._database.clock()),
                _WEBHOOK_QUEUE: dict.fromkeys(webhooks.get_due_webhook_names(db, self._database.clock()), 1),
                _UPDATE_QUEUE: {"all": 1} if invalidations.count_invalidations(db) >= _MIN_SHARED_INVALIDATIONS else {},
            }
        for queue, priorities in due.items():
            if priorities:
                queued = DBOS.list_queued_workflows(queue_name=queue, load_input=False, load_output=False)
                queued_keys = {workflow.deduplication_id for workflow in queued}
                for key in (key for key in priorities if key not in queued_keys):
                    with SetEnqueueOptions(
                        deduplication_id=key, duplication_policy="return-existing", priority=priorities[key]
                    ):
                        DBOS.enqueue_workflow(queue, self._workflows[queue], key)
                DBOS.wake_queue(queue)
        return any(due.values())

    def _recover_dead_workers(self) -> None:
        """Periodically send a heartbeat and recover the workflows of dead workers, which DBOS does not detect."""
        if time.monotonic() < self._next_heartbeat_time:
            return
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        dead = {workflow.executor_id for workflow in pending if workflow.executor_id} - self._send_heartbeat()
        self._next_heartbeat_time = time.monotonic() + self._settings.worker_timeout / _MAX_MISSED_HEARTBEATS
        if dead:
            log.warning("Taking over the jobs of %d stopped worker(s)", len(dead))
            DBOS.recover_workflows(list(dead))
        self._cancel_orphaned_workflows(
            {workflow.workflow_id for workflow in pending if workflow.executor_id == self.id}
        )
        self._prune_workflows()
        if self._database.is_sqlite:
            engines.checkpoint_wal(self._queue_engine)

    def _cancel_orphaned_workflows(self, claimed: set[str]) -> None:
        """Cancel `claimed` workflows that are not running, as when a full disk kept DBOS from recording their end."""
        idle = claimed.difference(self._running_workflows)
        # A workflow is also idle just after it is claimed and just after it returns, but not at two checks in a row.
        if orphaned := idle & self._idle_workflows:
            DBOS.cancel_workflows(list(orphaned))
        self._idle_workflows = idle

    def _send_heartbeat(self) -> set[str]:
        """Record a heartbeat, deregister the workers that have missed too many, and return the live ones.

        Missed heartbeats are counted against this worker's own. Clocks therefore need not agree, and a long write,
        which delays every worker's heartbeat equally, makes none appear dead.
        """
        with self._database.write() as tx:
            heartbeats = jobs.record_heartbeat(tx, self.id)
            previous, self._heartbeats = self._heartbeats, {}
            for worker, heartbeat in heartbeats.items():
                last_heartbeat, missed = previous.get(worker, (None, 0))
                self._heartbeats[worker] = heartbeat, missed + 1 if heartbeat == last_heartbeat else 0
            dead_workers = {
                worker for worker, (_, missed) in self._heartbeats.items() if missed >= _MAX_MISSED_HEARTBEATS
            }
            for worker in dead_workers:
                jobs.delete_worker(tx, worker)
        return heartbeats.keys() - dead_workers

    def _prune_workflows(self) -> None:
        """Periodically delete old finished workflows. DBOS retains all, and the schedule adds one a minute."""
        if time.monotonic() >= self._next_pruning_time:
            self._next_pruning_time = time.monotonic() + _PRUNING_INTERVAL_SECONDS
            ended = DBOS.list_workflows(
                status=["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"],
                completed_before=(get_utc_now() - timedelta(hours=1)).isoformat(),
                limit=5000,
                load_input=False,
                load_output=False,
            )
            DBOS.delete_workflows([workflow.workflow_id for workflow in ended])
