"""Planning a push: rows that are added to a dataset or correct it. Each series is accepted or rejected as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

import numpy as np
import pandas as pd

from regime_service import calendars, limits
from regime_service.ingestion import sessions
from regime_service.ingestion.changes import (
    HISTORICAL_AGE,
    AuditAction,
    DatasetChangeSet,
    build_dataset,
    make_future_date_error,
    report_anomalies,
)
from regime_service.ingestion.decisions import exclude_settled_values, update_verdicts
from regime_service.ingestion.diff import DatasetDiff, diff_columns
from regime_service.ingestion.jumps import PeerEvidence, load_pushed_columns, prepend_rejected_jumps
from regime_service.ingestion.normalization import (
    MAX_LISTED_COLUMNS,
    align_period_dates,
    get_day_numbers,
    list_series_names,
    table_to_points,
)
from regime_service.ingestion.overwrites import MAX_CHANGED_COUNT, find_overwrite
from regime_service.ingestion.push_checks import (
    find_conflict,
    find_date_error,
    is_valid_next_bar,
    make_rejection_error,
)
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.sources.periods import redate_to_period_ends
from regime_service.sources.table import SourceTable
from regime_service.store import datasets
from regime_service.store.datasets import EMPTY_POINTS, Points
from regime_service.store.rejected_bars import RejectedBar
from regime_service.store.series import (
    BAR_COLUMNS,
    CONFIRMED_VERDICT,
    RANGE_COLUMNS,
    UNVALIDATED_COLUMNS,
    PointsByColumn,
    drop_missing,
    get_series_columns,
    is_wide,
    merge_points,
    validate_series,
)
from regime_service.times import to_sort_key
from regimes.data.checks import find_split_mismatch
from regimes.data.times import to_time, to_time_number
from regimes.errors import Note, RegimesError
from regimes.results import Anomaly

_LOOKBACK_ROWS = 8  # of stored points, loaded to find the bar before the pushed ones
# The anomaly checks on intraday rows read this many and a long weekend, so that their cost does not grow with history.
_INTRADAY_HISTORY_ROWS, _LONG_WEEKEND = 500, timedelta(days=4)
_CALENDAR_INFERENCE_DAYS = 730  # the calendar of a dataset that is longer than this is final


@dataclass(frozen=True)
class PushOptions:
    """The options of a push request."""

    correction: bool = False  # allow a different value for a stored date
    confirm: bool = False  # accept anomalous values and dates as real, and changes to many stored values
    split: float | None = None  # the rows follow a split with this many new shares for each old one
    study: bool = False  # keep a historical dataset historical, if the rows are old too


@dataclass(frozen=True)
class _SeriesValidation:
    """The result of validating the pushed rows of one series. With an `error`, none of them is stored."""

    error: RegimesError | None = None
    rejected_bar: RejectedBar | None = None
    verdict_diff: DatasetDiff = field(default_factory=dict)
    notes: Sequence[Note] = ()
    anomalies: Sequence[Anomaly] = ()
    is_different_series: bool = False


def plan_push(
    snapshot: DatasetSnapshot, table: SourceTable, options: PushOptions, *, is_file: bool = False
) -> DatasetChangeSet:
    """Plan adding the rows of `table` to a dataset. Rows that are already stored change nothing."""
    table = _normalize_dates(snapshot, table, is_file=is_file)
    incoming = table_to_points(table, snapshot.columns, is_file=is_file)
    series_names = list_series_names(incoming, snapshot.columns)
    _check_series_names(snapshot, series_names, options)
    stored, (first_date, last_date) = snapshot.stored, map(to_time, datasets.get_time_numbers(table.frame)[[0, -1]])
    calendar, input_calendar = None, "weekdays"  # Intraday rows take the calendars of their daily bars.
    if not snapshot.is_intraday:
        live_calendar, input_calendar = infer_live_calendars(snapshot, table.frame)
        calendar = None if stays_historical(snapshot, options, last_date) else live_calendar

    start_date = min(first_date, stored.last_date) if stored else first_date
    lookback_date = _step_back(snapshot, start_date, _LOOKBACK_ROWS)
    recent = snapshot.load_points(series_names, lookback_date)
    received, notes = dict(incoming), list(table.notes)
    for series in series_names:
        changed_columns, decision_notes = exclude_settled_values(series, recent, received)
        incoming |= changed_columns
        notes += decision_notes
    incoming |= (continued := prepend_rejected_jumps(snapshot, recent, incoming))
    diff = diff_columns(recent, incoming, replace=False)
    peers = PeerEvidence(lambda: load_pushed_columns(snapshot, incoming, lookback_date))
    if diff and not snapshot.is_intraday and last_date > snapshot.now.date():
        raise make_future_date_error(last_date, snapshot.now)
    validations = {
        series: validation
        for series in series_names
        if (validation := _validate_pushed_series(snapshot, series, calendar, recent, incoming, diff, options, peers))
    }
    diff = _apply_validations(diff, validations)

    notes += [note for result in validations.values() for note in result.notes]
    dataset = None
    if diff:
        changed_points = {column: column_diff.points for column, column_diff in diff.items()}
        dataset = build_dataset(snapshot, changed_points, calendar, input_calendar, replace=False)
    if dataset and stored:
        new_columns = dataset.columns[len(stored.columns) :]
        notes += [Note(f"`{column}` is a new column.", "new_column", column=column) for column in new_columns]
        if first_date > stored.last_date and not continued and any(map(snapshot.is_bar_series, series_names)):
            days = np.append(to_time_number(start_date), get_day_numbers(table.frame))
            notes += sessions.report_missing_sessions(calendar, days, -np.inf)
    is_correction = any(len(column_diff.corrected_days) for column_diff in diff.values())
    audit_detail = {"confirmed": options.confirm, **({"split": options.split} if options.split else {})}
    return DatasetChangeSet(
        dataset=dataset,
        diff=diff,
        row_count=len(table.frame),
        notes=notes,
        anomalies=[anomaly for result in validations.values() for anomaly in result.anomalies],
        errors={series: result.error for series, result in validations.items() if result.error},
        rejected_bars=[result.rejected_bar for result in validations.values() if result.rejected_bar],
        replaced_series=[series for series, result in validations.items() if result.is_different_series],
        incoming=received,
        audit_action=AuditAction("correct" if is_correction else "push", audit_detail),
    )


def stays_historical(snapshot: DatasetSnapshot, options: PushOptions, last_date: date) -> bool:
    """Return whether a push whose rows end on `last_date` leaves a historical dataset historical."""
    is_historical = snapshot.stored is not None and not snapshot.stored.calendar
    return options.study and is_historical and last_date < snapshot.now.date() - HISTORICAL_AGE


def _step_back(snapshot: DatasetSnapshot, time: date, row_count: int) -> date:
    """Return the time that is `row_count` days, or intraday rows, before `time`."""
    if snapshot.is_intraday:
        layout = snapshot.stored and snapshot.stored.intraday
        return time - timedelta(seconds=row_count * layout.row_seconds if layout else 1)
    return date.fromordinal(max(time.toordinal() - row_count, 1))


def _load_history(snapshot: DatasetSnapshot, series: str, incoming: PointsByColumn) -> dict[str, Points]:
    """Load the points against which the `incoming` ones of `series` are validated."""
    if not (snapshot.is_intraday and snapshot.stored and len(incoming.get(series, ()))):
        return snapshot.load_points([series])
    last_time = datasets.get_last_date(snapshot.db, snapshot.name, series)
    if last_time == date.min:
        return snapshot.load_points([series])
    start = min(to_time(incoming[series][0, 0]), last_time) - _LONG_WEEKEND
    return snapshot.load_points([series], _step_back(snapshot, start, _INTRADAY_HISTORY_ROWS))


def _normalize_dates(snapshot: DatasetSnapshot, table: SourceTable, *, is_file: bool) -> SourceTable:
    """Check the row limit, and date weekly or monthly rows at the ends of their periods."""
    if (row_count := len(table.frame)) > (limit := limits.MAX_PUSHED_ROWS):
        message = f"{row_count:,} rows were pushed; the limit is {limit:,}."
        raise RegimesError(message, "too_large", reason="too_many_rows", row_count=row_count, limit=limit)
    if not (is_file or snapshot.stored or snapshot.is_intraday):
        bar = {str(name): values.to_numpy() for name, values in table.frame.filter(["close", *RANGE_COLUMNS]).items()}
        frame, notes = redate_to_period_ends(table.frame, table.dated, bar if "close" in bar else None)
        table = replace(table, frame=frame, notes=tuple(notes))
    return align_period_dates(snapshot, table)


def _check_series_names(snapshot: DatasetSnapshot, series_names: list[str], options: PushOptions) -> None:
    """Reject a new series unless the dataset is wide, and a split of more than one series."""
    columns = snapshot.columns
    known_columns = {*columns, *(BAR_COLUMNS if "close" in columns else ())}
    accepts_new_series = is_wide(columns) and "close" not in columns
    for name in series_names if snapshot.stored else ():
        if name not in known_columns and (not accepts_new_series or name.casefold() in (*BAR_COLUMNS, "value")):
            listed = columns[:MAX_LISTED_COLUMNS]
            message = f"`{snapshot.name}` has no column `{name}`. Its columns are {', '.join(listed)}."
            raise RegimesError(message, "unknown_column", dataset=snapshot.name, column=name, columns=listed)
    if options.split and len(validated := [name for name in series_names if name not in UNVALIDATED_COLUMNS]) > 1:
        listed = validated[:MAX_LISTED_COLUMNS]
        message = f"A split applies to one series, but these rows have {', '.join(listed)}. Push that series alone."
        raise RegimesError(message, reason="split_of_several_series", columns=listed)


def infer_live_calendars(snapshot: DatasetSnapshot, frame: pd.DataFrame) -> tuple[str, str]:
    """Return the bar calendar and the input calendar of the live dataset that includes `frame`."""
    stored = snapshot.stored
    if stored and stored.calendar and (stored.last_date - stored.first_date).days > _CALENDAR_INFERENCE_DAYS:
        return stored.calendar, stored.input_calendar
    stored_frame = datasets.load_frame(snapshot.db, snapshot.name, stored.columns) if stored else frame[:0]
    all_dates = stored_frame.index.union(frame.index)
    bar_dates = stored_frame.dropna(how="all").index.union(frame.dropna(how="all").index)
    return (
        calendars.infer_calendar(pd.DatetimeIndex(bar_dates if len(bar_dates) else all_dates)),
        calendars.infer_input_calendar(pd.DatetimeIndex(all_dates)),
    )


def _apply_validations(diff: DatasetDiff, validations: dict[str, _SeriesValidation]) -> DatasetDiff:
    """Return `diff` without the columns of rejected series, and with the changed verdicts of the others."""
    rejected_series = [series for series, result in validations.items() if result.error]
    rejected_columns = {column for series in rejected_series for column in get_series_columns(series)}
    if "close" in rejected_series:
        rejected_columns.update(UNVALIDATED_COLUMNS)
    accepted = {column: column_diff for column, column_diff in diff.items() if column not in rejected_columns}
    return accepted | {
        column: value for result in validations.values() for column, value in result.verdict_diff.items()
    }


def _validate_pushed_series(
    snapshot: DatasetSnapshot,
    series: str,
    dataset_calendar: str | None,
    recent: PointsByColumn,
    incoming: PointsByColumn,
    diff: DatasetDiff,
    options: PushOptions,
    peers: PeerEvidence,
) -> _SeriesValidation | None:
    """Validate the pushed rows of `series`. Return None if they are accepted without loading its history."""
    if not options.correction and (error := find_conflict(snapshot.name, series, recent, diff)):
        return _SeriesValidation(error)
    if series in UNVALIDATED_COLUMNS:
        return None
    calendar = snapshot.get_series_calendar(series, dataset_calendar)
    if not (options.confirm or options.split):
        is_changed = any(column in diff for column in get_series_columns(series))
        has_decisions = len(recent[get_series_columns(series).excluded])
        if not is_changed or (not has_decisions and is_valid_next_bar(snapshot, series, calendar, recent, incoming)):
            return None
    overwrite = None
    if any(len(diff[name].corrected_days) > MAX_CHANGED_COUNT for name in get_series_columns(series) if name in diff):
        stored = snapshot.load_points([series])
        allows_rescaling = snapshot.allows_rescaling(series, stored[series])
        overwrite = find_overwrite(series, stored, incoming, allows_rescaling=allows_rescaling)
    if overwrite and not options.confirm:
        return _SeriesValidation(overwrite.error)
    validation = _validate_against_history(snapshot, series, calendar, incoming, diff, options, peers)
    if overwrite and overwrite.changes_most_values and not validation.error:
        return replace(validation, is_different_series=True)
    return validation


def _validate_against_history(
    snapshot: DatasetSnapshot,
    series: str,
    calendar: str | None,
    incoming: PointsByColumn,
    diff: DatasetDiff,
    options: PushOptions,
    peers: PeerEvidence,
) -> _SeriesValidation:
    """Run the anomaly checks on the whole of `series`, and reject its new rows or apply `confirm` and `split`."""
    columns, stored = get_series_columns(series), _load_history(snapshot, series, incoming)
    changed = {column: diff[column].points for column in columns if column in diff}
    merged = {column: merge_points(stored[column], changed.get(column, EMPTY_POINTS)) for column in columns}
    changed_days = drop_missing(changed.get(series, EMPTY_POINTS))[:, 0]
    pushed_dates = set(map(to_time, drop_missing(incoming.get(series, EMPTY_POINTS))[:, 0]))
    type_sample = stored[series] if len(stored[series]) else merged[series]
    series_type = snapshot.infer_series_type(series, type_sample, [*snapshot.columns, *incoming])

    splits: dict[date, float] = {}
    if options.split and pushed_dates:
        unadjusted = validate_series(series, merged, series_type).doubts
        jump_dates = pushed_dates.intersection(anomaly.date for anomaly in unadjusted if anomaly.code == "jump")
        splits[min(jump_dates or set(map(to_time, changed_days)) or pushed_dates)] = options.split
    new_verdicts = peers.confirm_shared_jumps(series, series_type, merged, diff.get(series)) | splits
    verdicts = update_verdicts(series, stored, diff.get(series), new_verdicts)

    before = validate_series(series, stored, series_type)
    after = validate_series(series, merged | {columns.verdicts: verdicts.points}, series_type)
    existing = {(anomaly.code, anomaly.through, anomaly.value) for anomaly in before.doubts}
    # Repeated values are stored, so that the models of a frozen feed report why they are stale.
    anomalies = [
        anomaly
        for anomaly in after.doubts
        if (anomaly.code, anomaly.through, anomaly.value) not in existing and anomaly.code != "repeated"
    ]
    has_dependents = series in snapshot.dependencies_by_series
    non_positive = [anomaly for anomaly in anomalies if anomaly.code == "not_positive" and has_dependents]
    stored_days = drop_missing(stored[series])[:, 0]
    date_error = find_date_error(snapshot, series, calendar, stored_days, changed_days)
    split_error = find_split_mismatch(after.doubts, splits)
    if split_error or non_positive or ((anomalies or date_error) and not options.confirm):
        last_stored_date = to_time(int(stored_days.max(initial=-1e5)))
        return _SeriesValidation(
            split_error or make_rejection_error(series, date_error, anomalies, non_positive),
            None if date_error else _build_rejected_bar(series, anomalies, last_stored_date, changed),
        )

    if options.confirm:
        resent = [
            anomaly
            for anomaly in before.memory.doubts
            if not pushed_dates.isdisjoint(_list_anomaly_dates(anomaly, merged[series]))
        ]
        confirmed_dates = [
            day for anomaly in anomalies + resent for day in _list_anomaly_dates(anomaly, merged[series])
        ]
        new_verdicts = dict.fromkeys(confirmed_dates, CONFIRMED_VERDICT) | new_verdicts
        verdicts = update_verdicts(series, stored, diff.get(series), new_verdicts)
    since = changed_days.min(initial=np.inf)
    report = report_anomalies(series, merged | {columns.verdicts: verdicts.points}, series_type, since)
    return _SeriesValidation(verdict_diff=verdicts.diff, notes=report.notes, anomalies=report.unresolved)


def _build_rejected_bar(
    series: str, anomalies: list[Anomaly], last_stored_date: date, points: dict[str, Points]
) -> RejectedBar | None:
    """Return the first anomalous bar after `last_stored_date`, if any. It makes the current answers stale."""
    for anomaly in anomalies:
        if to_sort_key(anomaly.date) > to_sort_key(last_stored_date) and anomaly.code != "weekend":
            text = f"A new bar was rejected. {anomaly.message}"
            reason = Note(
                text, "rejected_bar", series=series, date=anomaly.date, anomaly=anomaly.code, value=anomaly.value
            )
            return RejectedBar(series, anomaly.date, reason, points)
    return None


def _list_anomaly_dates(anomaly: Anomaly, points: Points) -> list[date]:
    days = points[:, 0]
    return list(map(to_time, days[(days >= to_time_number(anomaly.date)) & (days <= to_time_number(anomaly.through))]))
