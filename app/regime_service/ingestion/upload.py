"""Planning the write of a whole table: an uploaded file, or a series fetched from a provider."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

from regime_service import calendars
from regime_service.ingestion import sessions
from regime_service.ingestion.changes import (
    HISTORICAL_AGE,
    AuditAction,
    DatasetChangeSet,
    build_dataset,
    check_dependent_models,
    make_future_date_error,
    report_anomalies,
)
from regime_service.ingestion.decisions import exclude_settled_values, update_verdicts
from regime_service.ingestion.diff import MIN_SHARED_ROWS, DatasetDiff, diff_columns
from regime_service.ingestion.jumps import PeerEvidence
from regime_service.ingestion.merge import SeriesMerge, merge_series
from regime_service.ingestion.normalization import (
    MAX_LISTED_COLUMNS,
    align_period_dates,
    get_day_numbers,
    list_series_names,
    table_to_points,
)
from regime_service.ingestion.overwrites import find_overwrite
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.notes import HISTORICAL_HINT
from regime_service.schemas import Dataset
from regime_service.schemas.datasets import IntradayLayout
from regime_service.sources.providers.reconciliation import reconcile_tables
from regime_service.sources.table import RELEASE_COLUMNS, SourceTable
from regime_service.store import datasets
from regime_service.store.datasets import EMPTY_POINTS, Points
from regime_service.store.series import (
    CONFIRMED_VERDICT,
    UNVALIDATED_COLUMNS,
    PointsByColumn,
    drop_missing,
    get_series_columns,
    is_decision_column,
    is_wide,
    merge_points,
    resolve_series_name,
    union_days,
    validate_series,
)
from regimes.constants import SeriesType
from regimes.data.spacing import infer_frequency
from regimes.data.times import to_time, to_time_index
from regimes.errors import Note, RegimesError, Remedy

_CALENDAR_SAMPLE_ROWS = 1100
_STALENESS_GRACE = timedelta(days=1)


@dataclass(frozen=True)
class _TableMerge:
    """The result of merging every series of a file into the stored points."""

    points: dict[str, Points]  # the whole dataset, with the stored points of rejected series
    series_types: dict[str, SeriesType]
    errors: dict[str, RegimesError]
    replaced_series: list[str]
    notes: list[Note]
    needs_confirmation: bool  # some series is accepted only with `confirm`


def plan_upload(
    snapshot: DatasetSnapshot, table: SourceTable, *, confirm: bool = False, replace_all: bool = False
) -> DatasetChangeSet:
    """Plan merging a file into a dataset or, with `replace_all`, replacing it. Earlier revisions keep the old values.

    `confirm` overrides the errors of this file. If there are none, it confirms the anomalies of unchanged series.
    """
    rename_notes: list[Note] = []
    if not replace_all:
        table, rename_notes = _match_single_series(snapshot, align_period_dates(snapshot, table))
    incoming = table_to_points(table, [] if replace_all else snapshot.columns, is_file=True)
    stored = snapshot.load_points(list_series_names(snapshot.columns))
    calendar, last_row_notes = None, list[Note]()
    if not snapshot.is_intraday:
        calendar = _infer_calendar(snapshot, table.frame, {} if replace_all else stored, incoming)
        incoming, last_row_notes = _drop_invalid_last_row(snapshot, incoming, calendar)
    row_count = len(union_days(points[:, 0] for points in incoming.values()))
    received, (incoming, decision_notes) = incoming, _exclude_settled_values(snapshot, stored, incoming)
    merge = _merge_table(snapshot, table, stored, incoming, row_count, confirm=confirm, replace_all=replace_all)
    series_types = merge.series_types
    allows_absent = replace_all or table.is_partial
    absent_errors, absent_notes = ({}, []) if allows_absent else _check_absent_series(snapshot, set(series_types))

    diff = diff_columns(stored, dict.fromkeys(stored, EMPTY_POINTS) | merge.points, replace=True)
    points, reports, peers = dict(merge.points), [], PeerEvidence(lambda: merge.points)
    for series, series_type in series_types.items():
        if series in merge.errors or series in UNVALIDATED_COLUMNS:
            continue
        is_resent = confirm and not merge.needs_confirmation and series in snapshot.columns and series not in diff
        confirmed = validate_series(series, stored, series_type).memory.doubts if is_resent else []
        new_verdicts = {anomaly.through: CONFIRMED_VERDICT for anomaly in confirmed}
        columns = get_series_columns(series)
        if series in merge.replaced_series:
            no_decisions = dict.fromkeys((columns.verdicts, columns.excluded), EMPTY_POINTS)
            points |= no_decisions
            diff |= diff_columns(stored, no_decisions, replace=True)
        else:
            for column in filter(is_decision_column, columns):  # A file has no decisions, but does not withdraw them.
                diff.pop(column, None)
            points[columns.verdicts] = stored.get(columns.verdicts, EMPTY_POINTS)
            new_verdicts |= peers.confirm_shared_jumps(series, series_type, points, diff.get(series))
            points[columns.verdicts], verdict_diff = update_verdicts(series, stored, diff.get(series), new_verdicts)
            diff |= verdict_diff
        is_statistic = series in table.transform_codes  # It has no splits or bad ticks, and can really jump tenfold.
        if not (is_statistic or _is_auxiliary_series(snapshot, series, has_close="close" in series_types)):
            reports.append(report_anomalies(series, points, series_type))

    dataset = _build_replacement_dataset(snapshot, points, calendar)
    transform_codes = {**({} if replace_all else dataset.transform_codes), **table.transform_codes}
    return DatasetChangeSet(
        dataset=dataset.model_copy(update={"transform_codes": transform_codes}),
        diff=diff,
        row_count=row_count,
        notes=[
            *table.notes,
            *rename_notes,
            *last_row_notes,
            *decision_notes,
            *merge.notes,
            *absent_notes,
            *(note for report in reports for note in report.notes),
            *_report_dates(snapshot, dataset, diff, table.frame, list(series_types)),
        ],
        anomalies=[anomaly for report in reports for anomaly in report.unresolved],
        errors=merge.errors | absent_errors,
        replaced_series=merge.replaced_series,
        incoming=received,
        audit_action=AuditAction("upload", {"confirmed": confirm} | ({"replaced": True} if replace_all else {})),
    )


def plan_refresh(snapshot: DatasetSnapshot, table: SourceTable) -> DatasetChangeSet:
    """Plan storing a provider's latest response, or any other table that is known to be complete."""
    stored, frame = snapshot.load_points(snapshot.columns), table.frame.loc[: pd.Timestamp(snapshot.now.date())]
    if snapshot.stored:
        frame = reconcile_tables(datasets.points_to_frame({name: stored[name] for name in snapshot.columns}), frame)
    points, decision_notes = _exclude_settled_values(snapshot, stored, datasets.frame_to_points(frame))
    diff, reports = diff_columns(stored, points, replace=True), []
    for series in list_series_names(points):
        if series not in RELEASE_COLUMNS:
            verdicts = update_verdicts(series, stored, diff.get(series), {})
            points[get_series_columns(series).verdicts] = verdicts.points
            diff |= verdicts.diff
            series_type = snapshot.infer_series_type(series, points[series], [series])
            reports.append(report_anomalies(series, points, series_type))
    return DatasetChangeSet(
        dataset=_build_replacement_dataset(snapshot, points, table.calendar),
        diff=diff,
        row_count=len(frame),
        notes=[*decision_notes, *(note for report in reports for note in report.notes)],
        anomalies=[anomaly for report in reports for anomaly in report.unresolved],
    )


def plan_intraday_refresh(snapshot: DatasetSnapshot, table: SourceTable) -> DatasetChangeSet:
    """Plan merging a provider's intraday rows, which cover only recent days, into the stored ones."""
    frame, start = table.frame, to_time(get_day_numbers(table.frame)[0] - 1)
    stored = snapshot.load_points(["close"], start)
    if len(stored["close"]):
        frame = reconcile_tables(datasets.points_to_frame({name: stored[name] for name in snapshot.columns}), frame)
    points, notes = _exclude_settled_values(snapshot, stored, datasets.frame_to_points(frame))
    diff = diff_columns(stored, points, replace=False)
    diff |= update_verdicts("close", stored, diff.get("close"), {}).diff
    dataset = build_dataset(snapshot, points, table.calendar, table.calendar or "weekdays", replace=False)
    layout = IntradayLayout(row_seconds=table.clock.bar_seconds, dated="start", utc_offset=0, timezone=table.clock.zone)
    return DatasetChangeSet(dataset.model_copy(update={"intraday": layout}), diff, len(frame), notes)


def _exclude_settled_values(
    snapshot: DatasetSnapshot, stored: PointsByColumn, incoming: PointsByColumn
) -> tuple[dict[str, Points], list[Note]]:
    points, notes = dict(incoming), []
    for series in list_series_names(incoming, snapshot.columns):
        changed_columns, series_notes = exclude_settled_values(series, stored, incoming)
        points |= changed_columns
        notes += series_notes
    return points, notes


def _match_single_series(snapshot: DatasetSnapshot, table: SourceTable) -> tuple[SourceTable, list[Note]]:
    """Map the only series of a file to the only series of the dataset, if they share no column name."""
    file_columns = list(table.frame.columns)
    if not snapshot.stored or set(map(str.casefold, file_columns)) & set(map(str.casefold, snapshot.columns)):
        return table, []
    if is_wide(snapshot.columns) or ("close" not in file_columns and len(file_columns) > 1):
        listed = snapshot.columns[:MAX_LISTED_COLUMNS]
        raise RegimesError(
            f"The file has none of the columns of `{snapshot.name}`: {', '.join(listed)}. Nothing was stored. "
            "Upload it as a separate dataset.",
            "unknown_column",
            [Remedy("replace", "To drop those columns")],
            reason="no_shared_columns",
            dataset=snapshot.name,
            columns=listed,
        )
    series, column = resolve_series_name(snapshot.columns, None), resolve_series_name(file_columns, None)
    note = Note(f"`{column}` was stored as the dataset's `{series}`.", "column_renamed", column=column, series=series)
    return replace(table, frame=table.frame.filter([column, "high", "low"]).rename(columns={column: "close"})), [note]


def _infer_calendar(
    snapshot: DatasetSnapshot, frame: pd.DataFrame, stored: PointsByColumn, incoming: PointsByColumn
) -> str | None:
    """Return the dataset's bar calendar, or None if it has never been live and `frame` ends over a year ago."""
    dates, previous = pd.DatetimeIndex(frame.index), snapshot.stored.calendar if snapshot.stored else None
    spacing = pd.Timedelta(dates.to_series().diff().median()) if len(dates) > 1 else timedelta(0)
    if not previous and dates[-1].date() < snapshot.now.date() - HISTORICAL_AGE - spacing:
        return None
    days = union_days(drop_missing(points)[:, 0] for points in incoming.values())
    if len(days):
        stored_columns = stored.keys() & snapshot.columns
        stored_days = union_days(drop_missing(stored[name])[-_CALENDAR_SAMPLE_ROWS:, 0] for name in stored_columns)
        dates = to_time_index(np.append(stored_days[stored_days < days[0]], days))
    inferred = calendars.infer_calendar(dates)
    # Dates with a gap match no exchange, which does not mean that the exchange has changed.
    was_exchange = previous and previous not in calendars.BUILT_IN_CALENDARS
    return previous if inferred == "weekdays" and was_exchange else inferred


def _drop_invalid_last_row(
    snapshot: DatasetSnapshot, incoming: dict[str, Points], calendar: str | None
) -> tuple[dict[str, Points], list[Note]]:
    """Drop the file's last row from each series for which it cannot be a final bar. Return the points and notes."""
    last_day = max(points[-1, 0] for points in incoming.values() if len(points))
    remaining, notes = dict(incoming), []
    for series in list_series_names(incoming, snapshot.columns):
        points = incoming.get(series, EMPTY_POINTS)
        if len(points) < 2 or points[-1, 0] != last_day or series in UNVALIDATED_COLUMNS:
            continue
        if note := _check_last_row(snapshot, series, points, calendar):
            notes.append(note)
            columns = (*get_series_columns(series), *(UNVALIDATED_COLUMNS if series == "close" else ()))
            remaining |= {name: incoming[name][incoming[name][:, 0] < last_day] for name in columns if name in incoming}
    return remaining, notes


def _check_last_row(
    snapshot: DatasetSnapshot, series: str, points: Points, dataset_calendar: str | None
) -> Note | None:
    """Return a note if the last of `points` must be dropped. Raise `future_date` for a future date."""
    day, now = to_time(points[-1, 0]), snapshot.now
    calendar, is_bar = snapshot.get_series_calendar(series, dataset_calendar), snapshot.is_bar_series(series)
    if _is_current_period(calendar, to_time(points[-2, 0]), day, now):
        return Note(f"Excluded {day}: that bar is unfinished until then.", "unfinished_bar", date=day)
    if day > now.date():
        raise make_future_date_error(day, now)
    may_be_stored = snapshot.stored and day <= snapshot.stored.last_date
    if may_be_stored and points[-1, 0] in snapshot.load_points([series], day - timedelta(1))[series][:, 0]:
        return None
    is_closed = is_bar and sessions.is_market_closed(calendar, day)
    if is_closed and sessions.follows_calendar(calendar, drop_missing(points)[:, 0], day):
        return Note(f"Excluded {day}: {calendar} is closed on that day.", "market_closed", date=day, calendar=calendar)
    if close := sessions.get_pending_close(calendar, day, now, is_bar=is_bar):
        text = f"Excluded {day}: that bar is unfinished until {close:%Y-%m-%d %H:%M} UTC."
        return Note(text, "unfinished_bar", date=day, closes_at=close)
    return None


def _is_current_period(calendar: str | None, previous: date, day: date, now: datetime) -> bool:
    """Return whether `day` labels the week or month in progress by its end date, as pandas does."""
    return (
        calendar in calendars.PERIODIC_CALENDARS
        and previous <= now.date() < day <= calendars.next_close(calendar, previous).date()
    )


def _merge_table(
    snapshot: DatasetSnapshot,
    table: SourceTable,
    stored: PointsByColumn,
    incoming: PointsByColumn,
    row_count: int,
    *,
    confirm: bool,
    replace_all: bool,
) -> _TableMerge:
    """Merge each series of `incoming`, which has `row_count` of the dates of `table`, into `stored`."""
    frame = table.frame
    # Each FRED-MD file is a new vintage, which may revise or rebase a series' whole history.
    revised_series = table.transform_codes.keys() & (snapshot.stored.transform_codes if snapshot.stored else {})
    series_names = list_series_names(incoming, snapshot.columns)
    has_close, dependencies = "close" in series_names, snapshot.dependencies_by_series
    starts_within_dataset = (
        snapshot.stored is not None and to_time(get_day_numbers(frame)[0]) <= snapshot.stored.last_date
    )
    file_overlaps = starts_within_dataset and row_count >= MIN_SHARED_ROWS
    merges, series_types = dict[str, SeriesMerge](), dict[str, SeriesType]()
    for series in series_names:
        columns = get_series_columns(series)
        old = {column: stored.get(column, EMPTY_POINTS) for column in columns}
        new = {series: EMPTY_POINTS} | {column: incoming[column] for column in columns if column in incoming}
        if not len(drop_missing(new[series])) and len(old[series]) and not replace_all:
            # One NaN records where the file starts, so that a blank column is checked for dropped rows.
            new[series] = np.column_stack([get_day_numbers(frame)[:1], [np.nan]])
        _check_spacing(snapshot, series, old[series], new[series])
        type_sample = new[series] if len(new[series]) > 1 else old[series]
        series_types[series] = snapshot.infer_series_type(series, type_sample, series_names)
        is_checked = (series not in UNVALIDATED_COLUMNS or series in dependencies) and series not in revised_series
        allows_rescaling = snapshot.allows_rescaling(series, old[series])
        overwrite = find_overwrite(series, old, new, allows_rescaling=allows_rescaling) if is_checked else None
        if _is_auxiliary_series(snapshot, series, has_close=has_close):
            merge = SeriesMerge(
                {series: merge_points(old[series], new[series])}, overwrite.error if overwrite else None
            )
        else:
            is_price = series_types[series] == "price"
            merge = merge_series(series, old, new, overwrite, is_price=is_price, file_overlaps=file_overlaps)
        if replace_all:
            merge = SeriesMerge(new, is_different_series=merge.is_different_series)
        merges[series] = merge

    errors = {series: merge.error for series, merge in merges.items() if merge.error and not confirm}
    accepted = {series: merge for series, merge in merges.items() if series not in errors}
    points = {} if replace_all else dict(stored)
    for merge in accepted.values():
        points |= merge.points
    if "close" in errors:
        points |= {name: stored.get(name, EMPTY_POINTS) for name in series_names if name not in dependencies}
    return _TableMerge(
        points=points,
        series_types=series_types,
        errors=errors,
        replaced_series=[series for series, merge in accepted.items() if merge.is_different_series],
        notes=[note for merge in accepted.values() for note in merge.notes],
        needs_confirmation=any(merge.error for merge in merges.values()),
    )


def _is_auxiliary_series(snapshot: DatasetSnapshot, series: str, *, has_close: bool) -> bool:
    """Return whether `series` accompanies a close and no model reads it, such as a bar's volume."""
    return has_close and series != "close" and series not in snapshot.dependencies_by_series


def _check_spacing(snapshot: DatasetSnapshot, series: str, old: Points, new: Points) -> None:
    """Reject bars whose frequency differs by more than a factor of two from the one that a model reads."""
    dependencies = snapshot.dependencies_by_series.get(series)
    if snapshot.is_intraday or not (dependencies and snapshot.is_bar_series(series)):
        return
    old_days, new_days = (drop_missing(points)[:, 0].astype(np.int64) for points in (old, new))
    if min(len(old_days), len(new_days)) <= 3:
        return
    stored_frequency, file_frequency = infer_frequency(old_days), infer_frequency(new_days)
    if max(stored_frequency, file_frequency) > 2 * min(stored_frequency, file_frequency):
        raise RegimesError(
            f"Model `{dependencies[0].model}` reads {stored_frequency:g} bars a year of `{series}`, but these rows "
            f"have about {file_frequency:g}. Upload them as a separate dataset.",
            "spacing_mismatch",
            model=dependencies[0].model,
            series=series,
            stored_frequency=stored_frequency,
            file_frequency=file_frequency,
        )


def _check_absent_series(
    snapshot: DatasetSnapshot, file_series: set[str]
) -> tuple[dict[str, RegimesError], list[Note]]:
    """For each stored series that the file lacks, return an error if a model reads it, and otherwise a note."""
    errors, notes = {}, []
    for series in list_series_names(snapshot.columns):
        if series in file_series or series in UNVALIDATED_COLUMNS:
            continue
        if dependencies := snapshot.dependencies_by_series.get(series):
            model = dependencies[0].model
            message = f"Model `{model}` reads `{series}`, and the file has no such column."
            errors[series] = RegimesError(
                message, "unknown_column", reason="missing_column", model=model, series=series
            )
        else:
            notes.append(Note(f"Kept `{series}`, which the file lacks.", "series_retained", series=series))
    return errors, notes


def _build_replacement_dataset(snapshot: DatasetSnapshot, points: PointsByColumn, calendar: str | None) -> Dataset:
    """Return the metadata of a dataset of `points`, after checking that every dependent model can still read it."""
    if not any(map(len, points.values())):
        raise RegimesError("The file has no finished row.", "no_values", reason="no_finished_rows")
    days = union_days(rows[:, 0] for column, rows in points.items() if not is_decision_column(column))
    input_calendar = (
        (calendar or "weekdays") if snapshot.is_intraday else calendars.infer_input_calendar(to_time_index(days))
    )
    dataset = build_dataset(snapshot, points, calendar, input_calendar, replace=True)
    check_dependent_models(snapshot, dataset)
    return dataset


def _report_dates(
    snapshot: DatasetSnapshot, dataset: Dataset, diff: DatasetDiff, frame: pd.DataFrame, series_names: list[str]
) -> list[Note]:
    """Return notes on a live dataset whose next bar is overdue, and on sessions missing among the added rows."""
    notes, calendar, last_date = [], dataset.calendar, dataset.last_date
    has_bars = any(map(snapshot.is_bar_series, series_names))
    is_statistic = calendar in calendars.PERIODIC_CALENDARS and not has_bars  # It is due only after its lag.
    if calendar and not is_statistic and calendars.next_close(calendar, last_date) + _STALENESS_GRACE < snapshot.now:
        text = f"The rows end on {last_date}, so their models are stale. {HISTORICAL_HINT}"
        notes.append(Note(text, "stale_dataset", last_date=last_date))
    first_added_days = [column_diff.added_days[0] for column_diff in diff.values() if len(column_diff.added_days)]
    if first_added_days and has_bars:
        notes += sessions.report_missing_sessions(calendar, get_day_numbers(frame), min(first_added_days))
    return notes
