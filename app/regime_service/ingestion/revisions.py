"""Storing a change set as a dataset revision, and invalidating the dependent models.

A write is planned on a snapshot, outside the database's write lock, and stored in one short transaction.
"""

import threading
from dataclasses import dataclass, field
from datetime import date, datetime
from weakref import WeakValueDictionary

import numpy as np
import sqlalchemy as sa

from regime_service.ingestion.changes import AuditAction, DatasetChangeSet, Planner, make_future_date_error
from regime_service.ingestion.diff import DatasetDiff
from regime_service.ingestion.snapshot import DatasetSnapshot, group_dependencies
from regime_service.notes import error_to_note
from regime_service.schemas import Cause, Dataset, DatasetRevision, IngestionResult
from regime_service.sources.table import RELEASE_COLUMNS
from regime_service.store import answer_log, audit, datasets, etags, invalidations, models, rejected_bars, revisions
from regime_service.store.database import Database, Precondition, WriteTransaction
from regime_service.store.invalidations import Invalidation
from regime_service.store.models import SeriesDependency
from regime_service.store.series import (
    drop_missing,
    get_series_columns,
    get_variance_column,
    is_decision_column,
    is_variance_column,
    union_days,
)
from regime_service.times import to_sort_key
from regimes.data.times import to_time, to_time_number
from regimes.errors import Note, RegimesError

_FETCH_ACTION = AuditAction("refresh", {})
_ALL_SERIES = "\t"  # a key that is no series' name
_MAX_NOTES = 40
_MAX_LISTED_ERRORS = 10
# Writes to one dataset are serialized within a process, so that they rarely have to be planned twice.
_dataset_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_dataset_locks_guard = threading.Lock()

type _InvalidationsByDependency = dict[tuple[str, str], Invalidation]  # by model and series


@dataclass(frozen=True)
class DatasetWritePlan:
    """A change set, with the dataset and the dependencies for which it was planned."""

    name: str
    stored: Dataset | None
    changes: DatasetChangeSet
    dependencies: list[SeriesDependency]
    invalidations: _InvalidationsByDependency
    rows: DatasetWritePlan | None = None  # of the companion dataset


@dataclass(frozen=True)
class DatasetWriteResult:
    """The result of a write. A rejected write can invalidate models too, by recording a rejected bar."""

    outcome: IngestionResult | RegimesError
    invalidated: dict[str, Invalidation] = field(default_factory=dict)  # the earliest invalidation of each model
    last_answer_id: int = 0  # in the answer log, before this write


def write_dataset(
    database: Database, actor: str, name: str, planner: Planner, precondition: Precondition | None = None
) -> DatasetWriteResult:
    """Store the change set that `planner` returns for the dataset `name`. The caller updates the invalidated models."""
    with _dataset_locks_guard:
        lock = _dataset_locks.setdefault(name, threading.Lock())
    with lock:
        with database.read() as db:
            if precondition:
                precondition(db)
            plan = plan_changes(db, name, database.clock(), planner)
        changes = plan.changes
        has_decisions = any(part.rejected_bars or part.resolved_series for part in (changes, changes.rows) if part)
        if not (_creates_revision(plan.stored, changes) or has_decisions):
            return DatasetWriteResult(_build_outcome(changes, plan.stored, changed=False))
        with database.write(actor, precondition) as tx:
            if datasets.find_dataset(tx.db, name) != plan.stored:  # Another process wrote since the snapshot.
                plan = plan_changes(tx.db, name, tx.now, planner)
            return store_changes(tx, plan)


def preview_write(
    database: Database, name: str, planner: Planner, precondition: Precondition | None = None
) -> IngestionResult:
    """Return or raise what `write_dataset` would, without storing anything or updating any model."""
    with database.read() as db:
        if precondition:
            precondition(db)
        plan = plan_changes(db, name, database.clock(), planner)
        stored, changes = plan.stored, plan.changes
        dataset, is_changed = stored, _creates_revision(stored, changes)
        if is_changed and changes.dataset:
            current_fields = stored.model_dump(include={"revision", "updated_at", "replaced"}) if stored else {}
            dataset = changes.dataset.model_copy(update=current_fields)
        if isinstance(outcome := _build_outcome(changes, dataset, changed=is_changed), RegimesError):
            raise outcome
        overlapping_days = union_days(
            np.intersect1d(drop_missing(points)[:, 0], drop_missing(changes.incoming[column])[:, 0], assume_unique=True)
            for column, points in datasets.load_points(db, name, list(changes.incoming)).items()
        )
        fields = {"dry_run": True, "overlapping": len(overlapping_days), "etag": etags.find_dataset_etag(db, name)}
    return outcome.model_copy(update=fields)


def plan_changes(db: sa.Connection, name: str, now: datetime, planner: Planner) -> DatasetWritePlan:
    """Run `planner` on the dataset `name`, and determine which models its change set invalidates."""
    snapshot = DatasetSnapshot.load(db, name, now)
    return _build_plan(snapshot, planner(snapshot))


def _build_plan(snapshot: DatasetSnapshot, changes: DatasetChangeSet) -> DatasetWritePlan:
    if not snapshot.is_intraday:
        _reject_future_points(changes.diff, snapshot.now)
    planned = _compute_invalidations(snapshot.name, snapshot.stored, changes, snapshot.dependencies)
    rows = _build_plan(snapshot.rows, changes.rows) if changes.rows else None
    return DatasetWritePlan(snapshot.name, snapshot.stored, changes, snapshot.dependencies, planned, rows)


def store_changes(tx: WriteTransaction, plan: DatasetWritePlan) -> DatasetWriteResult:
    """Store the revision, audit entry, rejected bars and invalidations of `plan`."""
    revision = plan.stored.revision + 1 if plan.stored else 1
    outcome, invalidated = _store_dataset(tx, plan, revision)
    by_model = _store_dataset(tx, plan.rows, revision, is_companion=True)[1] if plan.rows else {}
    return DatasetWriteResult(outcome, invalidated | by_model, answer_log.get_last_answer_id(tx.db))


def _store_dataset(
    tx: WriteTransaction, plan: DatasetWritePlan, revision: int, *, is_companion: bool = False
) -> tuple[IngestionResult | RegimesError, dict[str, Invalidation]]:
    """Store one dataset's part of `revision`. Return its response, and the earliest invalidation of each model."""
    name, stored, changes = plan.name, plan.stored, plan.changes
    dataset, is_changed = stored, _creates_revision(stored, changes)
    previous_bars = rejected_bars.get_rejected_bars(tx.db, name)
    origins = dict.fromkeys(changes.replaced_series, revision) | dict(changes.restored_origins)
    if is_changed and changes.dataset:
        replaced = (stored.replaced if stored else {}) | dict.fromkeys(origins, revision)
        dataset = changes.dataset.model_copy(update={"revision": revision, "updated_at": tx.now, "replaced": replaced})
        datasets.save_revision(tx, dataset, {column: diff.points for column, diff in changes.diff.items()})
    outcome = _build_outcome(changes, dataset, changed=is_changed)
    if is_changed and dataset and isinstance(outcome, IngestionResult):
        kind, detail = changes.audit_action or _FETCH_ACTION
        counts = outcome.model_dump(include={"revision", "added", "corrected", "removed"})
        if changes.audit_action and not is_companion:
            audit.record_action(tx, kind, name, **detail, **counts)
        entry = DatasetRevision(at=tx.now, actor=tx.actor, kind=kind, detail=dict(detail), **counts)
        revisions.record_revision(tx, entry, stored, dataset, origins, previous_bars)

    if changes.is_removal:
        datasets.delete_metadata(tx, name)
    superseded_series = {
        series
        for series, bar in previous_bars.items()
        if series in changes.diff and changes.diff[series].points[-1, 0] >= to_time_number(bar.day)
    }
    rejected_bars.update_rejected_bars(tx, name, changes.rejected_bars, {*changes.resolved_series, *superseded_series})

    invalidated = plan.invalidations
    if (dependencies := models.list_dependencies(tx.db, name)) != plan.dependencies:
        invalidated = _compute_invalidations(name, stored, changes, dependencies)
    invalidations.add_invalidations(tx, invalidated)
    earliest_last = sorted(invalidated.items(), key=lambda item: to_sort_key(item[1].returns_since), reverse=True)
    return outcome, {model: invalidation for (model, _), invalidation in earliest_last}


def _reject_future_points(diff: DatasetDiff, now: datetime) -> None:
    """Raise `future_date` if `diff` adds a row or sets a value after the date of `now`. It may remove one."""
    today = to_time_number(now.date())
    for column, column_diff in diff.items():
        if column_diff.points[-1, 0] > today and not is_decision_column(column):
            days, values = column_diff.points.T
            last_day = days[np.isfinite(values) | np.isin(days, column_diff.added_days)].max(initial=today)
            if last_day > today:
                raise make_future_date_error(to_time(last_day), now)


def _creates_revision(stored: Dataset | None, changes: DatasetChangeSet) -> bool:
    has_new_codes = bool(stored and changes.dataset and stored.transform_codes != changes.dataset.transform_codes)
    has_new_metadata = has_new_codes or _becomes_live(stored, changes)
    is_day_closed = changes.audit_action is not None and changes.audit_action.name == "close"
    has_new_points = bool(changes.diff or (changes.rows and (changes.rows.diff or is_day_closed)))
    return has_new_points or changes.is_revert or (has_new_metadata and not changes.errors)


def _becomes_live(stored: Dataset | None, changes: DatasetChangeSet) -> bool:
    return bool(changes.dataset and changes.dataset.calendar and not (stored and stored.calendar))


def _compute_invalidations(
    name: str, stored: Dataset | None, changes: DatasetChangeSet, dependencies: list[SeriesDependency]
) -> _InvalidationsByDependency:
    dataset = changes.dataset if _creates_revision(stored, changes) else stored
    affected_series = {
        *changes.resolved_series,
        *changes.restored_origins,
        *(bar.series for bar in changes.rejected_bars),
    }
    becomes_live, result = _becomes_live(stored, changes), {}
    for series, dependents in group_dependencies(dependencies, dataset.columns if dataset else []).items():
        columns = (*get_series_columns(series)[:4], get_variance_column(series), *RELEASE_COLUMNS)
        series_diff = {column: changes.diff[column] for column in columns if column in changes.diff}
        if series_diff or series in affected_series or becomes_live:
            summary = _summarize_diff(series_diff)
            for dependent in dependents:
                result[dependent.model, dependent.series] = Invalidation(name, dependent.series, *summary)
    if changes.is_revert and stored and dataset and stored.calendar != dataset.calendar:
        full_recomputation = Invalidation(cause="correction")
        result = {(dependency.model, _ALL_SERIES): full_recomputation for dependency in dependencies} | result
    return result


def _summarize_diff(series_diff: DatasetDiff) -> tuple[Cause, date, date, bool]:
    """Return the `cause`, `since`, `returns_since` and `appends` fields of an `Invalidation` for one series."""
    diffs = series_diff.values()
    value_diffs = [diff for column, diff in series_diff.items() if not is_decision_column(column)]
    first_day = min((diff.points[0, 0] for diff in diffs), default=None)
    first_material_day = min((diff.material_days.min() for diff in diffs if len(diff.material_days)), default=None)
    return (
        "market" if not diffs or any(len(diff.added_days) for diff in value_diffs) else "correction",
        date.max if first_day is None else to_time(int(first_day)),
        date.max if first_material_day is None else to_time(int(first_material_day)),
        len(value_diffs) == len(diffs) and all(diff.is_append_only for diff in value_diffs),
    )


def _build_outcome(
    changes: DatasetChangeSet, dataset: Dataset | None, *, changed: bool
) -> IngestionResult | RegimesError:
    """Return the response to a write. Rejected series fail the request only if nothing else changed."""
    if changes.errors and not changed:
        return _combine_errors(list(changes.errors.values()))
    assert dataset, "the first write to a dataset either stores a revision or is rejected"
    counted = changes.rows if changes.rows and changes.counts_rows else changes
    days_by_column = [
        diff.classify_days()
        for column, diff in counted.diff.items()
        if not (is_decision_column(column) or is_variance_column(column))
    ]
    added, corrected, removed = (len(union_days(days[index] for days in days_by_column)) for index in range(3))
    notes = list(dict.fromkeys(changes.notes))
    if (omitted_count := len(notes) - _MAX_NOTES) > 0:
        notes[_MAX_NOTES:] = [Note(f"{omitted_count:,} more notes are omitted.", "notes_omitted", count=omitted_count)]
    return IngestionResult(
        **dict(dataset),
        changed=changed,
        rows=counted.row_count,
        added=added,
        corrected=corrected,
        removed=removed,
        held_back={series: error_to_note(error) for series, error in changes.errors.items()},
        doubts=list(changes.anomalies),
        notes=notes,
    )


def _combine_errors(errors: list[RegimesError]) -> RegimesError:
    """Return one error with the causes and remedies of all `errors`, and the code, reason and fields of the first."""
    causes = list(dict.fromkeys(error.cause for error in errors))
    if (omitted_count := len(causes) - _MAX_LISTED_ERRORS) > 0:
        causes[_MAX_LISTED_ERRORS:] = [f"{omitted_count:,} more series were rejected."]
    remedies = {remedy.option: remedy for error in errors for remedy in error.remedies}.values()
    first = errors[0]
    return RegimesError(
        " ".join([*causes, "Nothing was stored."]),
        first.code,
        remedies,
        reason=first.reason,
        **(first.fields | {"rejected_series_count": len(errors)}),
    )
