"""Jobs and worker heartbeats.

A job is a row inserted by the transaction that requests it, so an acknowledged job cannot be lost. Workers submit
these rows to DBOS, which queues and runs them.
"""

import uuid
from datetime import date, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from regime_service import limits
from regime_service.schemas import Job, JobKind
from regime_service.store import models
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import jobs, workers
from regimes.errors import RegimesError
from regimes.fitting import Fit

_IS_ACTIVE = jobs.c.state.in_(["queued", "running"])
# The second phase of a first fit, and credible intervals, have low priority, so that every model gets its first answer
# before any gets those. A replay repairs a history that is being served, so it does not wait for the queued fits.
_IS_REPLAY = jobs.c.kind == "replay"
_IS_LOW_PRIORITY = jobs.c.version.is_not(None) & ~_IS_REPLAY
_MAX_LOW_PRIORITY_WAIT = timedelta(minutes=5)
_SELECT_QUEUED = sa.select(jobs.c.id, _IS_LOW_PRIORITY).where(jobs.c.state == "queued")
_SELECT_OLDEST = _SELECT_QUEUED.with_only_columns(jobs.c.id, sa.false()).order_by(jobs.c.number).limit(1)
_SELECT_DUE: sa.Executable = sa.union_all(
    sa.select(jobs.c.id, _IS_LOW_PRIORITY).where(jobs.c.state == "running"),
    *(
        query.subquery().select()
        for query in (
            _SELECT_QUEUED.order_by(_IS_LOW_PRIORITY, jobs.c.number).limit(10),
            _SELECT_OLDEST.where(_IS_REPLAY),
            _SELECT_OLDEST.where(_IS_LOW_PRIORITY, jobs.c.created_at < sa.bindparam("overdue_before")),
        )
    ),
)
_SELECT_ACTIVE_BY_MODEL = jobs.select().where(_IS_ACTIVE, jobs.c.model == sa.bindparam("model"))


def enqueue_job(
    tx: WriteTransaction,
    kind: JobKind,
    model: str,
    *,
    through: date | None = None,
    version: int | None = None,
    fit_key: str | None = None,
) -> Job:
    job = Job(
        id=str(uuid.uuid4()),
        kind=kind,
        model=model,
        state="queued",
        requested_by=tx.actor,
        through=through,
        fit_key=fit_key,
        version=version,
        created_at=tx.now,
    )
    tx.db.execute(jobs.insert(), dict(job))
    # API processes need no reload for a replay job, which readers do not see. A correction can enqueue thousands.
    if kind != "replay":
        models.update_model(tx, model)
    return job


def ensure_job_queued(tx: WriteTransaction, kind: JobKind, model: str, *, version: int | None = None) -> Job:
    """Return an identical queued job if there is one, or else enqueue a new job."""
    for job in list_active_jobs(tx.db, model):
        if (job.kind, job.state, job.version, job.through) == (kind, "queued", version, None):
            return job
    return enqueue_job(tx, kind, model, version=version)


def count_active_jobs(db: sa.Connection) -> int:
    return db.execute(sa.select(sa.func.count()).where(_IS_ACTIVE)).scalar_one()


def check_queue_capacity(db: sa.Connection, new_job_count: int = 1) -> None:
    """Raise `RegimesError` with code ``too_busy`` if `new_job_count` more jobs would exceed the queue limit."""
    if (active_count := count_active_jobs(db)) + new_job_count > limits.MAX_QUEUED_JOBS:
        raise RegimesError(
            f"{active_count} jobs are queued or running, and {new_job_count} more would exceed the limit of "
            f"{limits.MAX_QUEUED_JOBS}. Wait for them to finish, or add workers.",
            "too_busy",
            reason="job_queue_full",
            active_job_count=active_count,
            new_job_count=new_job_count,
            maximum=limits.MAX_QUEUED_JOBS,
        )


def get_job(db: sa.Connection, job_id: str) -> Job:
    if row := db.execute(jobs.select().filter_by(id=job_id)).first():
        return Job(**row._mapping)
    raise RegimesError(f"There is no job `{job_id}`.", "unknown_job", job=job_id)


def find_registered_fit(db: sa.Connection, job_id: str) -> Fit | None:
    """Return the fit that the job registers, if it is of an earlier algorithm and so cannot be recomputed."""
    body = db.scalar(sa.select(jobs.c.fit).filter_by(id=job_id))
    return Fit.model_validate_json(body) if body else None


def list_jobs(db: sa.Connection, limit: int, **filters: object) -> list[Job]:
    """Return the newest `limit` jobs whose columns equal `filters`. A filter of None is ignored."""
    query = jobs.select().filter_by(**{name: value for name, value in filters.items() if value is not None})
    return [Job(**row._mapping) for row in db.execute(query.order_by(jobs.c.number.desc()).limit(limit))]


def find_latest_job(db: sa.Connection, kind: JobKind, model: str, *, version: int | None = None) -> Job | None:
    return next(iter(list_jobs(db, 1, kind=kind, model=model, version=version)), None)


def find_stopped_replay_job(db: sa.Connection, model: str, version: int) -> Job | None:
    """Return the last walk-forward job of `version`, if it failed or was cancelled and no other is active."""
    conditions = jobs.c.model == model, jobs.c.kind.in_(["retrain", "replay"]), _IS_ACTIVE | (jobs.c.version == version)
    row = db.execute(
        jobs.select().where(*conditions).order_by(_IS_ACTIVE.desc(), jobs.c.number.desc()).limit(1)
    ).first()
    return Job(**row._mapping) if row and row.state in ("failed", "cancelled") else None


def update_active_job(tx: WriteTransaction, job_id: str, **values: Any) -> bool:
    """Update a job and return True, unless it has ended, for example because another worker finished it."""
    return bool(tx.db.execute(jobs.update().where(jobs.c.id == job_id, _IS_ACTIVE).values(values)).rowcount)


def cancel_job(tx: WriteTransaction, job: Job) -> bool:
    """Cancel `job` and return True, unless it has ended. Its worker stops at its next write and stores nothing."""
    models.update_model(tx, job.model)
    return update_active_job(tx, job.id, state="cancelled", finished_at=tx.now)


def list_active_jobs(db: sa.Connection, model: str) -> list[Job]:
    return [Job(**row._mapping) for row in db.execute(_SELECT_ACTIVE_BY_MODEL, {"model": model})]


def get_due_job_priorities(db: sa.Connection, now: datetime) -> dict[str, int]:
    """Return the priority, by id, of each running job and of the next queued jobs. Lower values run first.

    The oldest replay and the oldest overdue low-priority job are always included, so a stream of fits starves neither.
    """
    rows = db.execute(_SELECT_DUE, {"overdue_before": now - _MAX_LOW_PRIORITY_WAIT})
    return {job_id: 1 + is_low_priority for job_id, is_low_priority in rows}


def count_jobs_by_kind_and_state(db: sa.Connection) -> dict[tuple[str, str], int]:
    query = sa.select(jobs.c.kind, jobs.c.state, sa.func.count()).group_by(jobs.c.kind, jobs.c.state)
    return {(kind, state): count for kind, state, count in db.execute(query)}


def record_heartbeat(tx: WriteTransaction, worker_id: str) -> dict[str, int]:
    """Record a heartbeat of `worker_id`, and return the write serial of every worker's last heartbeat."""
    delete_worker(tx, worker_id)
    tx.db.execute(workers.insert(), {"id": worker_id, "beat": tx.serial})
    return {row.id: row.beat for row in tx.db.execute(workers.select())}


def delete_worker(tx: WriteTransaction, worker_id: str) -> None:
    tx.db.execute(workers.delete().filter_by(id=worker_id))
