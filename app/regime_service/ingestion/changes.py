"""The result of planning a write, and the planning steps that every type of write shares."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np

from regime_service.ingestion.diff import DatasetDiff
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.notes import RESOLUTION_HINT, wrap_error
from regime_service.schemas import Dataset
from regime_service.sources.files.options import MAX_COLUMNS, check_limit
from regime_service.store.rejected_bars import RejectedBar
from regime_service.store.series import (
    PointsByColumn,
    drop_missing,
    get_series_columns,
    get_series_name,
    is_decision_column,
    is_variance_column,
    resolve_series_name,
    validate_series,
)
from regimes.constants import SeriesType
from regimes.data.checks import build_data_notes
from regimes.data.spacing import count_elapsed_bars, find_gaps, find_regular_spacing_start, infer_frequency
from regimes.data.times import to_time, to_time_number
from regimes.errors import Note, RegimesError, Remedy
from regimes.results import Anomaly

CONFIRM_REMEDY = Remedy("confirm", "If this is correct")
_RETAINED_FIELDS = ("trading_day", "intraday", "intraday_error", "day_due_at")
HISTORICAL_AGE = timedelta(days=365)  # data that ends earlier than this does not make a dataset live


class AuditAction(NamedTuple):
    name: str
    detail: Mapping[str, object]


@dataclass(frozen=True)
class DatasetChangeSet:
    """What one request changes in a dataset, and what its response reports."""

    dataset: Dataset | None  # the new metadata, apart from the revision; None if a push changes no point
    diff: DatasetDiff
    row_count: int  # dates received
    notes: Sequence[Note] = ()
    anomalies: Sequence[Anomaly] = ()  # stored, but unresolved
    errors: Mapping[str, RegimesError] = field(default_factory=dict)  # by rejected series, which `diff` omits
    rejected_bars: Sequence[RejectedBar] = ()
    resolved_series: Collection[str] = ()  # those whose rejected bar is now resolved
    replaced_series: Collection[str] = ()  # those that become a different series
    restored_origins: Mapping[str, int] = field(default_factory=dict)  # see `store.revisions.get_series_origins`
    incoming: PointsByColumn = field(default_factory=dict)  # the points received
    audit_action: AuditAction | None = None
    rows: DatasetChangeSet | None = None  # the changes to the companion dataset of intraday rows
    counts_rows: bool = False  # whether the response counts those rows rather than days
    is_removal: bool = False  # whether a companion dataset loses all its rows

    @property
    def is_revert(self) -> bool:
        return self.audit_action is not None and self.audit_action.name == "revert"


type Planner = Callable[[DatasetSnapshot], DatasetChangeSet]


class AnomalyReport(NamedTuple):
    notes: list[Note]
    unresolved: list[Anomaly]


def report_anomalies(
    series: str, points: PointsByColumn, series_type: SeriesType, since: float = -np.inf
) -> AnomalyReport:
    """Report the anomalies and gaps of `series` from day number `since` on, and its unresolved anomalies."""
    validation = validate_series(series, points, series_type)
    notes = build_data_notes([anomaly for anomaly in validation.doubts if to_time_number(anomaly.through) >= since])
    if series_type == "price":
        days = drop_missing(points[series])[:, 0].astype(np.int64)
        days = days[find_regular_spacing_start(days) :]
        gaps = find_gaps(days, count_elapsed_bars(days, infer_frequency(days)))
        prefix = "" if series == "close" else f"`{series}`: "
        notes += [
            Note(prefix + note.cause, note.code, note.remedies, **(note.fields | {"series": series}))
            for note in build_data_notes([], [gap for gap in gaps if to_time_number(gap.next_bar) >= since])
        ]
    unresolved = validation.memory.doubts
    if any(anomaly.code != "range" for anomaly in unresolved):
        text = f"Models of `{series}` are not `ok` while its latest values are anomalous. {RESOLUTION_HINT}"
        notes.append(Note(text, "unresolved_anomaly", series=series, needs_resolution=True))
    return AnomalyReport(notes, list(unresolved))


def build_dataset(
    snapshot: DatasetSnapshot, points: PointsByColumn, calendar: str | None, input_calendar: str, *, replace: bool
) -> Dataset:
    """Return the metadata of a dataset that contains `points` and, unless `replace`, its stored points too."""
    stored = None if replace else snapshot.stored
    points = {
        name: rows
        for name, rows in points.items()
        if not (is_decision_column(name) or is_variance_column(name))
        and (len(rows) or get_series_name(name, {"close"}) == name)
    }
    dates = [to_time(day) for day in {rows[end, 0] for rows in points.values() if len(rows) for end in (0, -1)}]
    dates += [stored.first_date, stored.last_date] if stored else []
    series_by_column = {column: get_series_name(column, ()) for column in points}
    value_columns = [column for column, series in series_by_column.items() if column == series]
    series_with_ranges = [
        series for column, series in series_by_column.items() if series != column == get_series_columns(series).high
    ]
    columns = list(dict.fromkeys([*(stored.columns if stored else []), *value_columns]))
    check_limit(len(columns), MAX_COLUMNS, "columns")
    return Dataset(
        name=snapshot.name,
        revision=0,
        columns=columns,
        first_date=min(dates),
        last_date=max(dates),
        calendar=calendar,
        input_calendar=input_calendar,
        updated_at=snapshot.now,
        ranges=list(dict.fromkeys([*(stored.ranges if stored else []), *series_with_ranges])),
        transform_codes=snapshot.stored.transform_codes if snapshot.stored else {},
        publication_lags=snapshot.stored.publication_lags if snapshot.stored else {},
        **{name: getattr(snapshot.stored, name, None) for name in _RETAINED_FIELDS},
    )


def check_dependent_models(snapshot: DatasetSnapshot, dataset: Dataset) -> None:
    """Raise `RegimesError` if a model reads a series that `dataset` lacks."""
    for dependency in snapshot.dependencies:
        try:
            resolve_series_name(dataset.columns, dependency.series)
        except RegimesError as error:
            prefix = f"Model `{dependency.model}` cannot use this data, so `{snapshot.name}` was not changed. "
            raise wrap_error(error, prefix, model=dependency.model) from error


def make_future_date_error(day: date, now: datetime) -> RegimesError:
    """Return the error for a row dated after `now`. No market closes a day before that day begins in UTC."""
    message = f"{day} is in the future: today is {now.date()}. Nothing was stored."
    return RegimesError(message, "future_date", date=day, today=now.date())
