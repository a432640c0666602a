"""Planning a revert: a write that restores an earlier revision of a dataset."""

from regime_service.ingestion.changes import AuditAction, DatasetChangeSet, build_dataset, check_dependent_models
from regime_service.ingestion.diff import diff_columns
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.schemas import MAX_INT32, Dataset
from regime_service.store import datasets, rejected_bars, revisions
from regime_service.store.datasets import EMPTY_POINTS
from regime_service.store.series import is_decision_column, union_days
from regimes.errors import RegimesError


def plan_revert(snapshot: DatasetSnapshot, revision: int, parent: Dataset | None = None) -> DatasetChangeSet:
    """Plan restoring the points, decisions, layout and rejected bars as they were until `revision` was superseded.

    `parent` is the restored dataset of a companion's daily bars.
    """
    db, name = snapshot.db, snapshot.name
    current = parent.model_copy(update={"revision": MAX_INT32}) if parent else datasets.get_dataset(db, name)
    if revision > current.revision:
        message = f"`{name}` has no revision {revision}. Its latest is {current.revision}."
        raise RegimesError(message, "unknown_revision", dataset=name, revision=revision, latest=current.revision)
    if revision == current.revision:
        return DatasetChangeSet(dataset=None, diff={}, row_count=0)
    columns = list(dict.fromkeys([*current.columns, *datasets.list_stored_columns(db, name)]))
    restored = datasets.load_points(db, name, columns, revision=revision)
    values = {column: points for column, points in restored.items() if len(points) and not is_decision_column(column)}
    dataset = current  # A dataset whose first day is unfinished has only intraday rows.
    if values:
        dataset = build_dataset(snapshot, values, current.calendar, current.input_calendar, replace=True)
    dataset = dataset.model_validate(dict(dataset) | revisions.get_layout(db, name, revision))
    check_dependent_models(snapshot, dataset)
    if parent and dataset.intraday and dataset.intraday.utc_offset is None:
        _reject_readers(snapshot)
    old_origins, origins = (revisions.get_series_origins(db, name, number) for number in (revision, current.revision))
    return DatasetChangeSet(
        dataset=dataset,
        diff=diff_columns(datasets.load_points(db, name, columns), restored, replace=True),
        row_count=len(union_days(points[:, 0] for points in values.values())),
        rejected_bars=revisions.get_rejected_bars_before(db, name, revision + 1),
        resolved_series=list(rejected_bars.get_rejected_bars(db, name)),
        restored_origins={
            series: old_origins.get(series, 0) for series in origins if origins[series] != old_origins.get(series, 0)
        },
        audit_action=AuditAction("revert", {"reverted_to": revision}),
    )


def plan_row_removal(rows: DatasetSnapshot) -> DatasetChangeSet:
    """Plan withdrawing every intraday row of a companion dataset that no model reads."""
    _reject_readers(rows)
    stored = datasets.load_points(rows.db, rows.name, datasets.list_stored_columns(rows.db, rows.name))
    diff = diff_columns(stored, dict.fromkeys(stored, EMPTY_POINTS), replace=True)
    resolved_series = list(rejected_bars.get_rejected_bars(rows.db, rows.name))
    return DatasetChangeSet(rows.stored, diff, 0, resolved_series=resolved_series, is_removal=True)


def _reject_readers(rows: DatasetSnapshot) -> None:
    if rows.dependencies:
        model = rows.dependencies[0].model
        message = f"Model `{model}` reads intraday rows, which this would remove. Nothing was changed."
        raise RegimesError(message, "spacing_mismatch", reason="intraday_rows_in_use", model=model)
