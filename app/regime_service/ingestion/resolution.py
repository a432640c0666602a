"""Planning the resolution of an anomalous value, stored or rejected, as a real move, a split or a missing value."""

import numpy as np

from regime_service.ingestion.changes import (
    AuditAction,
    DatasetChangeSet,
    build_dataset,
    report_anomalies,
)
from regime_service.ingestion.decisions import update_verdicts
from regime_service.ingestion.diff import diff_columns
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.schemas import AnomalyResolution
from regime_service.store import datasets, rejected_bars
from regime_service.store.datasets import EMPTY_POINTS, Points
from regime_service.store.series import (
    CONFIRMED_VERDICT,
    drop_missing,
    get_series_columns,
    merge_points,
    resolve_series_name,
    validate_series,
)
from regimes.data.checks import find_split_mismatch
from regimes.data.times import to_time, to_time_number
from regimes.errors import RegimesError

_MAX_SHORTFALL_SECONDS = 1800


def plan_resolution(snapshot: DatasetSnapshot, resolution: AnomalyResolution) -> DatasetChangeSet:
    """Plan storing the verdict of `resolution`, together with any rows that were rejected because of that value."""
    dataset = datasets.get_dataset(snapshot.db, snapshot.name)
    series = resolve_series_name(dataset.columns, resolution.column)
    columns, stored = get_series_columns(series), snapshot.load_points([series])
    rejected_bar = rejected_bars.get_rejected_bars(snapshot.db, snapshot.name).get(series)
    if snapshot.is_intraday and not (rejected_bar and rejected_bar.day == resolution.date):
        resolution = _select_closing_row(
            resolution, merge_points(stored[columns.excluded], drop_missing(stored[series]))
        )
    day = to_time_number(resolution.date)
    rejected_points = rejected_bar.rows if rejected_bar and rejected_bar.day == resolution.date else {}
    points = {name: merge_points(stored[name], rejected_points.get(name, EMPTY_POINTS)) for name in columns[:3]}
    if day not in drop_missing(points[series])[:, 0]:  # An earlier decision may have excluded the value.
        excluded = stored[columns.excluded]
        points[series] = merge_points(points[series], excluded[excluded[:, 0] == day])
    days, values = drop_missing(points[series]).T
    if day not in days:
        message = f"`{series}` has no value on {resolution.date} in `{snapshot.name}`, stored or rejected."
        raise RegimesError(message, "no_values", reason="no_value_on_date", series=series, date=resolution.date)
    series_type = snapshot.infer_series_type(series, stored[series], dataset.columns)
    if resolution.verdict == "missing":
        blank = np.array([[day, np.nan]])
        points = {name: merge_points(rows, blank) if day in rows[:, 0] else rows for name, rows in points.items()}
    elif series_type != "rate" and values[days == day] <= 0:
        message = (
            f"`{series}` is not positive on {resolution.date}, so it has no log return. "
            "Correct the value, or settle it as missing."
        )
        raise RegimesError(message, "non_positive_price", series=series, date=resolution.date)

    diff = diff_columns(stored, points, replace=True)
    new_verdicts = {} if resolution.verdict == "missing" else {resolution.date: resolution.ratio or CONFIRMED_VERDICT}
    missing_values = {} if new_verdicts else {resolution.date: float(values[days == day][0])}
    verdicts = update_verdicts(series, stored, diff.get(series), new_verdicts, missing_values)
    points[columns.verdicts] = verdicts.points
    if resolution.ratio and (
        error := find_split_mismatch(validate_series(series, points, series_type).doubts, new_verdicts)
    ):
        raise error
    report = report_anomalies(series, points, series_type, since=day)
    return DatasetChangeSet(
        dataset=build_dataset(snapshot, points, dataset.calendar, dataset.input_calendar, replace=False),
        diff=diff | verdicts.diff,
        row_count=1,
        notes=report.notes,
        anomalies=report.unresolved,
        resolved_series=[series] if rejected_points else [],
        audit_action=AuditAction("settle", resolution.model_dump(mode="json", exclude_none=True)),
    )


def _select_closing_row(resolution: AnomalyResolution, points: Points) -> AnomalyResolution:
    """Return `resolution` for the last of the intraday `points` in a bar that may lack a row at its end."""
    end = to_time_number(resolution.date)
    ends = points[(points[:, 0] <= end) & (points[:, 0] > end - _MAX_SHORTFALL_SECONDS), 0]
    return resolution.model_copy(update={"date": to_time(ends[-1])}) if len(ends) else resolution
