"""The individual checks on the pushed rows of one series, and their errors."""

import numpy as np
import pandas as pd

from regime_service import calendars
from regime_service.ingestion import sessions
from regime_service.ingestion.changes import CONFIRM_REMEDY
from regime_service.ingestion.diff import DatasetDiff
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.store.datasets import EMPTY_POINTS
from regime_service.store.series import PointsByColumn, drop_missing, get_series_columns, lookup_values
from regimes.arrays import Vector
from regimes.data.checks import is_valid_for_any_history
from regimes.data.times import to_time
from regimes.errors import FieldValue, RegimesError, Remedy
from regimes.results import Anomaly

_MAX_LISTED_ANOMALIES = 5
_SPACING_SAMPLE_ROWS = 60
_MAX_FAST_PATH_ROWS, _MAX_FAST_PATH_RATIO = 60, 1.02
_SPLIT_REMEDY = Remedy("split", "If it is a split, such as 4 for a 4-for-1", "RATIO")


def find_conflict(dataset: str, series: str, stored: PointsByColumn, diff: DatasetDiff) -> RegimesError | None:
    """Return an error if `diff` changes a stored value of `series`."""
    for column in get_series_columns(series):
        if column in diff and len(days := diff[column].corrected_days):
            stored_value = float(lookup_values(stored[column], days[:1])[0])
            pushed_value = float(lookup_values(diff[column].points, days[:1])[0])
            column_label, first_date = " ".join(column.split()), to_time(days[0])
            return RegimesError(
                f"`{dataset}` has different values for {len(days)} of these dates: on {first_date}, "
                f"{column_label} is {stored_value!r}, not {pushed_value!r}.",
                "conflicting_rows",
                [Remedy("correction", "To change them")],
                column=column_label,
                date=first_date,
                conflict_count=len(days),
                stored_value=stored_value,
                pushed_value=pushed_value,
            )
    return None


def is_valid_next_bar(
    snapshot: DatasetSnapshot, series: str, calendar: str | None, recent: PointsByColumn, incoming: PointsByColumn
) -> bool:
    """Return whether `incoming` is the next final bar of `series`, and valid regardless of the earlier history.

    This is the fast path, which nearly every push takes. False only means that the full checks are needed.
    """
    if snapshot.is_intraday:
        return _are_valid_next_rows(series, recent, incoming)
    last, new = recent[series][-1:], incoming.get(series, EMPTY_POINTS)
    if len(new) != 1 or not len(last) or new[0, 0] <= last[0, 0]:
        return False
    (last_day, last_value), (day, value) = last[0].tolist(), new[0].tolist()
    columns = get_series_columns(series)
    high, low = (
        incoming[name][0, 1] if len(incoming.get(name, ())) else np.nan for name in (columns.high, columns.low)
    )
    return (
        is_valid_for_any_history(
            int(last_day), last_value, int(day), value, high, low, closed_on_weekends=calendar != "24/7"
        )
        and calendar not in calendars.PERIODIC_CALENDARS
        and not sessions.is_market_closed(calendar, to_time(day))
        and not sessions.get_pending_close(calendar, to_time(day), snapshot.now, is_bar=snapshot.is_bar_series(series))
    )


def _are_valid_next_rows(series: str, recent: PointsByColumn, incoming: PointsByColumn) -> bool:
    """Return whether `incoming` is a few later intraday rows of `series` with small moves. Pauses are normal."""
    last, new = drop_missing(recent[series])[-1:].tolist(), incoming.get(series, EMPTY_POINTS).tolist()
    if not (last and 0 < len(new) <= _MAX_FAST_PATH_ROWS and new[0][0] > last[0][0]):
        return False
    columns = get_series_columns(series)
    highs, lows = (dict(incoming.get(name, EMPTY_POINTS).tolist()) for name in (columns.high, columns.low))
    previous = last[0][1]
    for time, value in new:
        high, low = highs.get(time, value), lows.get(time, value)
        if not (previous / _MAX_FAST_PATH_RATIO < low <= value <= high < previous * _MAX_FAST_PATH_RATIO):
            return False
        previous = value
    return True


def find_date_error(
    snapshot: DatasetSnapshot, series: str, calendar: str | None, stored_days: Vector, new_days: Vector
) -> RegimesError | None:
    """Return an error if the last of `new_days` cannot have a final bar, or if a period would get a second row."""
    if not len(new_days) or new_days[-1] in stored_days:
        return None
    day, is_bar = to_time(new_days[-1]), snapshot.is_bar_series(series)
    if is_bar and sessions.is_market_closed(calendar, day) and sessions.follows_calendar(calendar, stored_days, day):
        message = f"{calendar} is closed on {day}, a {day:%A}."
        return RegimesError(message, "suspect_data", reason="market_closed", calendar=calendar, date=day)
    if close := sessions.get_pending_close(calendar, day, snapshot.now, is_bar=is_bar):
        message = f"The bar for {day} is unfinished until {close:%Y-%m-%d %H:%M} UTC."
        return RegimesError(message, "future_date", reason="unfinished_bar", date=day, closes_at=close)
    if calendar in calendars.PERIODIC_CALENDARS and len(stored_days) > 2:
        added_days = np.setdiff1d(new_days, stored_days)
        nearest_days = stored_days[pd.Index(stored_days).get_indexer(pd.Index(added_days), method="nearest")]
        spacing = np.median(np.diff(stored_days[-_SPACING_SAMPLE_ROWS:]))
        if len(duplicates := np.flatnonzero(np.abs(nearest_days - added_days) < spacing / 2)):
            day, stored_date = to_time(added_days[duplicates[-1]]), to_time(nearest_days[duplicates[-1]])
            message = f"The rows of `{series}` are {calendar}, and {day} is too near {stored_date} to be a new period."
            return RegimesError(
                message, "suspect_data", reason="duplicate_period", calendar=calendar, date=day, stored_date=stored_date
            )
    return None


def make_rejection_error(
    series: str, date_error: RegimesError | None, anomalies: list[Anomaly], non_positive: list[Anomaly]
) -> RegimesError:
    """Combine the causes for rejecting `series`. `non_positive` are those of `anomalies` that cannot be confirmed."""
    listed = (non_positive or anomalies)[:_MAX_LISTED_ANOMALIES]
    message = " ".join([*([date_error.cause] if date_error else []), *(anomaly.message for anomaly in listed)])
    fields: dict[str, FieldValue] = {
        "series": series,
        "anomaly_codes": [anomaly.code for anomaly in listed],
        "anomaly_dates": [anomaly.date for anomaly in listed],
    }
    if non_positive:
        message += " Send the correct value, or null for a day that has none."
        return RegimesError(message, "non_positive_price", (), reason="non_positive_price", **fields)
    remedies = [CONFIRM_REMEDY, *([_SPLIT_REMEDY] if any(anomaly.code == "jump" for anomaly in anomalies) else [])]
    if date_error:
        return RegimesError(message, date_error.code, remedies, reason=date_error.reason, **fields, **date_error.fields)
    return RegimesError(message, "suspect_data", remedies, reason="anomalous_value", **fields)
