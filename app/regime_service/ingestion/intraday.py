"""Planning the writes of a dataset that keeps intraday rows beside its daily bars.

The rows are stored as a companion dataset, which the ordinary planners write and intraday models read. Both share one
sequence of revisions. Every other reader gets the daily bars, and the realized variances, of finished trading days.
"""

from collections.abc import Collection
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from regime_service.ingestion.changes import AuditAction, DatasetChangeSet, build_dataset
from regime_service.ingestion.daily_bars import DayAssignment
from regime_service.ingestion.diff import DatasetDiff, diff_columns, is_same_value
from regime_service.ingestion.normalization import list_series_names
from regime_service.ingestion.push import PushOptions, infer_live_calendars, plan_push, stays_historical
from regime_service.ingestion.resolution import plan_resolution
from regime_service.ingestion.revert import plan_revert, plan_row_removal
from regime_service.ingestion.row_layout import convert_rows
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.ingestion.source_metadata import add_source_metadata
from regime_service.ingestion.upload import plan_upload
from regime_service.notes import error_to_note
from regime_service.schemas import AnomalyResolution, Dataset
from regime_service.schemas.datasets import IntradayLayout
from regime_service.sources.files.options import ReadOptions
from regime_service.sources.table import SourceTable
from regime_service.sources.timestamped_rows import TimestampedRows
from regime_service.store import datasets
from regime_service.store.datasets import EMPTY_POINTS, Points
from regime_service.store.series import (
    CONFIRMED_VERDICT,
    UNVALIDATED_COLUMNS,
    PointsByColumn,
    drop_missing,
    get_series_columns,
    get_series_name,
    get_variance_column,
    is_variance_column,
    is_wide,
    lookup_values,
    merge_points,
)
from regimes.arrays import IntArray
from regimes.constants import SECONDS_PER_DAY
from regimes.data.times import has_intraday_rows, to_time, to_time_number
from regimes.data.timestamps import Timestamps
from regimes.data.trading_day import TradingDay
from regimes.errors import RegimesError
from regimes.notes import NoteDetail

_VARIANCE_LOOKBACK = timedelta(days=6)  # includes a whole session, even after a long weekend


def plan_file_upload(
    snapshot: DatasetSnapshot, table: SourceTable, options: ReadOptions, *, confirm: bool, replace_all: bool
) -> DatasetChangeSet:
    """Plan an upload of daily bars, together with the intraday rows from which the reader made them."""
    daily = plan_upload(snapshot, table, confirm=confirm, replace_all=replace_all)
    daily = add_source_metadata(daily, table, replace_all=replace_all)
    assert daily.dataset
    stored = None if replace_all else _get_layout(snapshot)
    is_replaced = replace_all or bool(daily.replaced_series and not is_wide(daily.dataset.columns))
    if stored and stored.utc_offset is None and table.timestamped:
        has_zone = table.timestamped.timestamps.utc_offsets is not None or options.timezone
        stored = None if has_zone else stored
    converted = _convert_or_explain(snapshot, table, stored, options)
    if not isinstance(converted, tuple):
        if is_replaced and snapshot.rows.stored:
            daily = _update_metadata(replace(daily, rows=plan_row_removal(snapshot.rows)), intraday=None)
            daily = replace(daily, diff=daily.diff | _diff_variances(snapshot, {}, replace_all=True))
        return _update_metadata(daily, intraday_error=converted) if converted else daily

    row_table, layout = converted
    is_read = _is_read_as_rows(snapshot, options)
    rows = plan_upload(snapshot.rows, row_table, confirm=confirm, replace_all=stored is None)
    if rows.errors and not is_read:  # Only the daily bars are read, so their checks decide.
        rows = plan_upload(snapshot.rows, row_table, confirm=True, replace_all=stored is None)
    if errors := {**rows.errors, **daily.errors}:
        daily, rows = (_drop_series(changes, errors) for changes in (daily, rows))
        if not (daily.diff or rows.diff):
            return replace(daily, errors=errors)
    assert daily.dataset and rows.dataset
    ends = datasets.get_time_numbers(row_table.frame)
    assignment = _advance_layout(
        daily.dataset, layout.model_copy(update={"closing_seconds": [], "last_end": None}), ends
    )
    last_day = to_time_number(daily.dataset.last_date)
    finish_time = assignment.get_finish_time(int(ends[-1])) if daily.dataset.calendar else None
    is_open = finish_time and finish_time > snapshot.now and assignment.locate(ends[-1:])[0][0] > last_day
    series_names = [name for name in list_series_names(rows.incoming) if name not in (*errors, *UNVALIDATED_COLUMNS)]
    merged = _merge_diff(snapshot.rows.load_points(series_names), rows.diff)
    variances = {name: assignment.compute_variances(merged[name]) for name in series_names}
    variances = {name: points[points[:, 0] <= last_day] for name, points in variances.items()}
    variance_diff = _diff_variances(snapshot, variances, replace_all=replace_all)
    daily = replace(daily, diff=daily.diff | variance_diff, errors=errors)
    daily = _update_metadata(daily, intraday_error=None, day_due_at=finish_time if is_open else None)
    return _combine(daily, rows, assignment.layout, reports_rows=is_read, counts_rows=False)


def plan_row_push(
    snapshot: DatasetSnapshot, table: SourceTable, read_options: ReadOptions, options: PushOptions, *, is_file: bool
) -> DatasetChangeSet:
    """Plan a push of daily bars, or of intraday rows together with the daily bars that they finish or change."""
    converted = _convert_or_explain(snapshot, table, _get_layout(snapshot), read_options)
    if not isinstance(converted, tuple):
        daily = add_source_metadata(plan_push(snapshot, table, options, is_file=is_file), table)
        return _update_metadata(daily, intraday_error=converted) if converted else daily
    row_table, layout = converted
    row_table = replace(row_table, incomplete_columns=table.incomplete_columns)
    rows = plan_push(snapshot.rows, row_table, options, is_file=is_file)
    rule = table.trading_day or TradingDay(timezone=layout.timezone, day_end_zone=layout.timezone)
    daily = _plan_days(snapshot, rows, layout, rule, options)
    is_read = _is_read_as_rows(snapshot, read_options)
    if daily.errors.keys() - rows.errors.keys() and not (is_read or daily.diff):
        return replace(daily, dataset=None, rows=None)  # Only the daily bars are read, and they were rejected.
    daily = replace(daily, notes=[*table.notes, *daily.notes])
    return replace(daily, counts_rows=True) if is_read or not daily.row_count else daily


def plan_any_resolution(snapshot: DatasetSnapshot, resolution: AnomalyResolution) -> DatasetChangeSet:
    """Plan resolving a daily bar or, for a timestamp, the intraday row that closes the bar which ends then."""
    if not isinstance(resolution.date, datetime) or snapshot.is_intraday:
        return plan_resolution(snapshot, resolution)
    if not (layout := _get_layout(snapshot)):
        message = f"`{snapshot.name}` has no intraday rows, so give a date rather than {resolution.date}."
        raise RegimesError(message, "no_values", reason="no_intraday_rows", dataset=snapshot.name)
    rows = plan_resolution(snapshot.rows, resolution)
    return replace(_plan_days(snapshot, rows, layout, TradingDay(), PushOptions(study=True)), counts_rows=True)


def plan_any_revert(snapshot: DatasetSnapshot, revision: int) -> DatasetChangeSet:
    """Plan restoring both the daily bars and the intraday rows of `revision`."""
    daily = plan_revert(snapshot, revision)
    if not daily.dataset or snapshot.is_intraday:
        return daily
    if daily.dataset.intraday:
        return replace(daily, rows=plan_revert(snapshot.rows, revision, daily.dataset))
    return replace(daily, rows=plan_row_removal(snapshot.rows)) if snapshot.rows.stored else daily


def plan_due_day(snapshot: DatasetSnapshot) -> DatasetChangeSet:
    """Plan storing the daily bars of a day that has finished without a last row."""
    no_changes = DatasetChangeSet(None, {}, 0)
    due_at, layout = snapshot.stored and snapshot.stored.day_due_at, _get_layout(snapshot)
    if not (layout and due_at and due_at <= snapshot.now):
        return no_changes
    rows = replace(no_changes, dataset=snapshot.rows.stored, audit_action=AuditAction("close", {}))
    return _plan_days(snapshot, rows, layout, TradingDay(), PushOptions(study=True))


def plan_localization(snapshot: DatasetSnapshot, timezone: str) -> DatasetChangeSet:
    """Plan converting rows that were stored without a zone to instants, given that they are in `timezone`."""
    dataset, layout, name = snapshot.stored, _get_layout(snapshot), snapshot.rows.name
    assert dataset and layout and dataset.trading_day
    stored = datasets.load_points(snapshot.db, name, datasets.list_stored_columns(snapshot.db, name))
    shift = (layout.dated != "end") * layout.row_seconds
    written = np.unique(np.concatenate([points[:, 0] for points in stored.values()])).astype(np.int64) - shift
    row_numbers = np.arange(1, len(written) + 1)
    timestamped = TimestampedRows(pd.DataFrame(index=row_numbers), Timestamps(written), row_numbers, row_numbers)
    ends = timestamped.convert_times(timezone) + shift
    points = {
        column: np.column_stack([ends[np.searchsorted(written + shift, rows[:, 0])], rows[:, 1]])
        for column, rows in stored.items()
    }
    row_dataset = build_dataset(snapshot.rows, points, dataset.calendar, dataset.input_calendar, replace=True)
    rows = DatasetChangeSet(row_dataset, diff_columns(stored, points, replace=True), len(ends))
    zones = {"timezone": timezone, "day_end_zone": dataset.trading_day.day_end_zone or timezone}
    dataset = dataset.model_copy(update={"trading_day": dataset.trading_day.model_copy(update=zones)})
    changes = {"timezone": timezone, "utc_offset": int(written[-1] + shift - ends[-1]), "last_end": to_time(ends[-1])}
    daily = DatasetChangeSet(dataset, {}, 0, audit_action=AuditAction("localize", {"timezone": timezone}))
    return _combine(daily, rows, layout.model_copy(update=changes), reports_rows=False, counts_rows=False)


def _get_layout(snapshot: DatasetSnapshot) -> IntradayLayout | None:
    return snapshot.stored.intraday if snapshot.stored else None


def _is_read_as_rows(snapshot: DatasetSnapshot, options: ReadOptions) -> bool:
    """Return whether the request or a model shows that the user wants intraday bars."""
    return options.is_intraday or bool(_get_layout(snapshot) and snapshot.rows.dependencies)


def _convert_or_explain(
    snapshot: DatasetSnapshot, table: SourceTable, stored: IntradayLayout | None, options: ReadOptions
) -> tuple[SourceTable, IntradayLayout] | NoteDetail | None:
    """Return the converted rows of `table`, or None if they are daily bars.

    Invalid timestamps fail a write only if its rows are read. Otherwise the error is returned, for a later model.
    """
    if (rows := table.timestamped) is None:
        return None
    written, is_read = np.unique(rows.timestamps.written), _is_read_as_rows(snapshot, options)
    is_intraday = has_intraday_rows(pd.DatetimeIndex(written.astype("datetime64[s]")))
    has_time_of_day = bool((written % SECONDS_PER_DAY).any())
    is_next_row = stored and len(written) <= 2 and (has_time_of_day or (is_read and len(written) == 1))
    is_only_rows = not isinstance(table.frame.index, pd.DatetimeIndex)
    if not (is_intraday or is_next_row or is_only_rows or options.is_intraday):
        return None
    try:
        return convert_rows(rows, stored, options, snapshot.now)
    except RegimesError as error:
        if is_read or is_only_rows:
            raise
        return NoteDetail.from_note(error_to_note(error))


def _update_metadata(changes: DatasetChangeSet, **fields: Any) -> DatasetChangeSet:
    return replace(changes, dataset=changes.dataset and changes.dataset.model_copy(update=fields))


def _drop_series(changes: DatasetChangeSet, series_names: Collection[str]) -> DatasetChangeSet:
    dropped = {*series_names, *(UNVALIDATED_COLUMNS if "close" in series_names else ())}
    diff = {column: diff for column, diff in changes.diff.items() if get_series_name(column, {"close"}) not in dropped}
    return replace(changes, diff=diff, replaced_series=[*set(changes.replaced_series) - dropped])


def _merge_diff(stored: PointsByColumn, diff: DatasetDiff) -> dict[str, Points]:
    return {name: merge_points(rows, diff[name].points) if name in diff else rows for name, rows in stored.items()}


def _advance_layout(dataset: Dataset, layout: IntradayLayout, ends: IntArray) -> DayAssignment:
    """Return the assignment of days whose layout includes the rows that end at `ends`."""
    assignment = DayAssignment(layout, dataset.trading_day or TradingDay(), dataset.calendar)
    if layout.last_end:
        ends = np.append(last_end := to_time_number(layout.last_end), ends[ends > last_end])
    changes = {"closing_seconds": assignment.extend_closing_seconds(ends), "last_end": to_time(ends[-1])}
    return replace(assignment, layout=layout.model_copy(update=changes))


def _diff_variances(snapshot: DatasetSnapshot, variances: PointsByColumn, *, replace_all: bool) -> DatasetDiff:
    """Return the diff that makes `variances`, by series, each one's whole history. `replace_all` removes the others."""
    points = {get_variance_column(series): rows for series, rows in variances.items()}
    if replace_all:
        stored_columns = filter(is_variance_column, datasets.list_stored_columns(snapshot.db, snapshot.name))
        points = dict.fromkeys(stored_columns, EMPTY_POINTS) | points
    return diff_columns(datasets.load_points(snapshot.db, snapshot.name, list(points)), points, replace=True)


def _combine(
    daily: DatasetChangeSet, rows: DatasetChangeSet, layout: IntradayLayout, *, reports_rows: bool, counts_rows: bool
) -> DatasetChangeSet:
    """Attach `rows` to `daily`, with the same calendars and layout."""
    if daily.dataset:
        daily = _update_metadata(daily, intraday=layout)
        rows = _update_metadata(rows, **_get_shared_fields(daily))
    if reports_rows:
        notes = [note for note in daily.notes if note.code != "incomplete_day_dropped"]
        daily = replace(daily, notes=[*notes, *rows.notes], anomalies=[*daily.anomalies, *rows.anomalies])
    return replace(daily, rows=rows, counts_rows=counts_rows, errors={**daily.errors, **rows.errors})


def _get_shared_fields(daily: DatasetChangeSet) -> dict[str, Any]:
    return {name: getattr(daily.dataset, name) for name in ("calendar", "input_calendar", "trading_day", "intraday")}


def _plan_days(
    snapshot: DatasetSnapshot, rows: DatasetChangeSet, layout: IntradayLayout, rule: TradingDay, options: PushOptions
) -> DatasetChangeSet:
    """Return `rows` within a change set of the daily bars that they finish or change. `rule` is for a new dataset."""
    if rows.dataset is None:
        return _combine(DatasetChangeSet(None, {}, 0), rows, layout, reports_rows=True, counts_rows=False)
    dataset = _extend_dataset(snapshot, rows.dataset, rule, options)
    changed_ends = np.unique(np.concatenate([[], *(diff.points[:, 0] for diff in rows.diff.values())])).astype(np.int64)
    assignment = _advance_layout(dataset, layout, changed_ends)
    last_end = to_time_number(assignment.layout.last_end or date.min)
    previous_end = to_time_number(layout.last_end) if layout.last_end else changed_ends[0]
    previous_day, last_day, *changed_days = assignment.locate(np.r_[previous_end, last_end, changed_ends])[0].tolist()
    finish_time = assignment.get_finish_time(last_end)
    is_finished = finish_time is not None and finish_time <= snapshot.now
    daily = DatasetChangeSet(dataset, {}, 0)
    # Each series can have its own feed, so the arrival of one's last row does not finish the day of the others.
    changes_finished_day = is_finished or min(changed_days, default=last_day) < last_day
    series_names = list_series_names(rows.diff if changes_finished_day else (), rows.dataset.columns)
    if previous_day < last_day or (is_finished and not rows.diff):
        stored = snapshot.load_points(all_names := list_series_names(rows.dataset.columns), to_time(previous_day - 1))
        series_names = [name for name in all_names if name in series_names or not len(stored[name])]
    if series_names:
        start = assignment.get_lookback_start(min([previous_end, *changed_ends[:1]]))
        days = _FinishedDays(snapshot, assignment, series_names, start, min([previous_day, *changed_days]), last_day)
        daily = days.plan_changes(dataset, rows.diff, changed_days, options)
    if is_finished and rows.diff and is_wide(dataset.columns):  # A series without a last row is finished a bit later.
        finish_time, is_finished = assignment.get_finish_time(last_end - 1), False
    due_at = None if is_finished or not dataset.calendar else finish_time
    daily = _update_metadata(replace(daily, audit_action=rows.audit_action), day_due_at=due_at)
    return _combine(daily, rows, assignment.layout, reports_rows=True, counts_rows=False)


def _extend_dataset(snapshot: DatasetSnapshot, rows: Dataset, rule: TradingDay, options: PushOptions) -> Dataset:
    """Return the dataset's metadata after a push of `rows` that finishes no day."""
    assert isinstance(rows.first_date, datetime) and isinstance(rows.last_date, datetime)
    first_date = rows.first_date.date()
    blank = {"name": snapshot.name, "first_date": first_date, "last_date": first_date, "calendar": None}
    dataset = snapshot.stored or rows.model_copy(update=blank)
    fields: dict[str, Any] = {"columns": list(dict.fromkeys([*dataset.columns, *rows.columns]))}
    if not (dataset.trading_day and dataset.trading_day.intraday):
        fields["trading_day"] = rule
    if not dataset.calendar and not stays_historical(snapshot, options, rows.last_date.date()):
        no_bars = datasets.points_to_frame({"close": EMPTY_POINTS})
        fields["calendar"], fields["input_calendar"] = infer_live_calendars(snapshot, no_bars)
    return dataset.model_copy(update=fields)


class _FinishedDays:
    """The finished trading days of `series_names` from the day number `first_day`, whose rows all follow `start`."""

    def __init__(
        self,
        snapshot: DatasetSnapshot,
        assignment: DayAssignment,
        series_names: list[str],
        start: date,
        first_day: int,
        last_day: int,
    ) -> None:
        self._snapshot, self._assignment, self._series_names = snapshot, assignment, series_names
        self._first_day, self._last_day = first_day, last_day
        self._cut_day = assignment.locate(np.array([to_time_number(start)]))[0][0]  # whose first rows are not loaded
        self._start, self._rows = start, snapshot.rows.load_points(series_names, start)
        self._reference_rows: Points | None = None
        variance_columns = list(map(get_variance_column, series_names))
        self._stored = snapshot.load_points(series_names, to_time(first_day - 1))
        self._stored |= datasets.load_points(snapshot.db, snapshot.name, variance_columns, to_time(first_day - 1))

    def plan_changes(
        self, dataset: Dataset, row_diff: DatasetDiff, changed_days: list[int], options: PushOptions
    ) -> DatasetChangeSet:
        """Plan storing the days after `row_diff`. Only a correction changes a bar from another source."""
        rows, assignment = _merge_diff(self._rows, row_diff), self._assignment
        old, new = (assignment.aggregate_days(self._series_names, points) for points in (self._rows, rows))
        points, variances, verdicts = dict[str, Points](), {}, []
        for series in self._series_names:
            columns, days = get_series_columns(series), self._list_finished_days(series, rows)
            stored_values = lookup_values(self._stored[series], days)
            is_writable = is_same_value(stored_values, lookup_values(old[series], days))
            is_writable |= ~np.isin(days, self._stored[series][:, 0]) | (
                options.correction & np.isin(days, changed_days)
            )
            points |= {column: new[column][np.isin(new[column][:, 0], days[is_writable])] for column in columns[:3]}
            if series not in UNVALIDATED_COLUMNS:
                variances[series] = self._compute_variances(series, rows[series], days)
            decided = rows[columns.verdicts]
            verdicts += decided[np.isin(assignment.locate(decided[:, 0])[0], days), 1].tolist()
        daily = DatasetChangeSet(dataset, {}, 0)
        if points := {column.replace("\t", " "): values for column, values in points.items() if len(values)}:
            splits = [verdict for verdict in verdicts if verdict != CONFIRMED_VERDICT]
            # A decision on a row also settles its day's close.
            split = splits[-1] if splits and len(variances) == 1 else None
            options = replace(options, correction=True, confirm=options.confirm or bool(verdicts), split=split)
            table = SourceTable(datasets.points_to_frame(points), dated="end", incomplete_columns=frozenset(points))
            daily = plan_push(self._snapshot, table, options)
            stored_metadata = {name: getattr(dataset, name) for name in ("trading_day", "columns")}
            daily = _update_metadata(daily, **stored_metadata) if daily.dataset else replace(daily, dataset=dataset)
        accepted = {get_variance_column(name): values for name, values in variances.items() if name not in daily.errors}
        return replace(daily, diff=daily.diff | diff_columns(self._stored, accepted, replace=False))

    def _compute_variances(self, series: str, points: Points, days: IntArray) -> Points:
        """Return the realized variances of `days`. Earlier days show whether a day is too short to have one.

        The series of a wide dataset share the earlier rows of one, and load their own only if a day has no variance.
        """
        points = points[self._assignment.locate(points[:, 0])[0] > self._cut_day]

        def compute_after(earlier_rows: Points) -> Points:
            variances = self._assignment.compute_variances(np.concatenate((earlier_rows, points)))
            return variances[np.isin(variances[:, 0], days)]

        if self._reference_rows is not None and len(variances := compute_after(self._reference_rows)) == len(days):
            return variances
        start = self._start - _VARIANCE_LOOKBACK
        rows = datasets.load_points(self._snapshot.db, self._snapshot.rows.name, [series], start)[series]
        start_day = self._assignment.locate(np.array([to_time_number(start)]))[0][0]
        row_days = self._assignment.locate(rows[:, 0])[0]
        rows = drop_missing(rows[(row_days > start_day) & (row_days <= self._cut_day)])
        if len(rows) > (0 if self._reference_rows is None else len(self._reference_rows)):
            self._reference_rows = rows
        return compute_after(rows)

    def _list_finished_days(self, series: str, rows: PointsByColumn) -> IntArray:
        ends = drop_missing(rows["close" if series in UNVALIDATED_COLUMNS and "close" in rows else series])[:, 0]
        days = np.unique(self._assignment.locate(ends)[0])
        finish_time = self._assignment.get_finish_time(int(ends[-1])) if len(ends) else None
        is_last_finished = finish_time is not None and finish_time <= self._snapshot.now
        return days[(days >= self._first_day) & ((days < self._last_day) | is_last_finished)]
