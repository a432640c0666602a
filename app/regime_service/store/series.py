"""The layout of a series in a dataset's columns (values, highs, lows and decisions), and operations on its points.

A verdict is a user's resolution of an anomaly on one day: 1 confirms a real move, and any other value is a split ratio.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from regime_service.sources.files import select_series_column
from regime_service.sources.table import RELEASE_COLUMNS
from regime_service.store.datasets import EMPTY_POINTS, VARIANCE_SUFFIX, WITHDRAWN, Points
from regimes.arrays import IntArray, Vector
from regimes.constants import SECONDS_PER_DAY, SeriesType
from regimes.data.checks import CheckedSeries, check_series
from regimes.data.intraday import infer_row_seconds
from regimes.data.market import Bars, check_bars
from regimes.data.spacing import infer_frequency
from regimes.data.times import is_intraday, to_time

BAR_COLUMNS = ("open", "high", "low", "close", "volume")
UNVALIDATED_COLUMNS = ("open", "volume")  # stored with a bar, but not checked for anomalies
RANGE_COLUMNS = ("high", "low")
CONFIRMED_VERDICT = 1.0
_SEPARATOR = "\t"  # never occurs in a user's column name
_VERDICT_SUFFIX, _EXCLUDED_SUFFIX = f"{_SEPARATOR}verdict", f"{_SEPARATOR}excluded"

type PointsByColumn = Mapping[str, Points]


class SeriesColumns(NamedTuple):
    """The names of the stored columns of one series."""

    values: str
    high: str
    low: str
    verdicts: str
    excluded: str  # the decided values that `values` lacks; see `ingestion.decisions`


def get_series_columns(series: str) -> SeriesColumns:
    prefix = "" if series == "close" else series + _SEPARATOR
    return SeriesColumns(series, prefix + "high", prefix + "low", series + _VERDICT_SUFFIX, series + _EXCLUDED_SUFFIX)


def get_series_name(column: str, columns: Container[str]) -> str:
    """Return the series to which `column` belongs, in a dataset with `columns`."""
    return "close" if column in RANGE_COLUMNS and "close" in columns else column.partition(_SEPARATOR)[0]


def is_decision_column(column: str) -> bool:
    return column.endswith((_VERDICT_SUFFIX, _EXCLUDED_SUFFIX))


def get_variance_column(series: str) -> str:
    """Return the column of the realized variances of a daily `series` that was made from intraday rows."""
    return series + VARIANCE_SUFFIX


def is_variance_column(column: str) -> bool:
    return column.endswith(VARIANCE_SUFFIX)


def is_wide(columns: Sequence[str]) -> bool:
    """Return whether a dataset with `columns` contains several series."""
    return len(columns) > 1 + sum(name in columns for name in RELEASE_COLUMNS) and not all(
        name in BAR_COLUMNS for name in columns
    )


def resolve_series_name(columns: Sequence[str], column: str | None) -> str:
    """Return the member of `columns` that a spec's `column` selects. None selects the main series."""
    return column if column and column in columns else select_series_column(columns, column or None)


def union_days(day_arrays: Iterable[Vector]) -> IntArray:
    """Return the sorted, distinct day numbers in `day_arrays`."""
    # Thousands of columns share a few thousand days, so counting is faster than sorting.
    days = np.concatenate([[], *day_arrays]).astype(np.int64)
    if is_intraday(days):
        return np.unique(days)
    first_day = days.min(initial=0)
    distinct_days: IntArray = np.flatnonzero(np.bincount(days - first_day)) + first_day
    return distinct_days


def drop_missing(points: Points) -> Points:
    return points[~np.isnan(points[:, 1])]


def merge_points(old: Points, new: Points) -> Points:
    """Return the union of `old` and `new` without withdrawn points. On a shared day, `new` takes precedence."""
    if not len(old) or not len(new):
        merged = new if len(new) else old
    else:
        merged = np.concatenate([new, old])
        merged = merged[np.unique(merged[:, 0], return_index=True)[1]]
    return np.compress(merged[:, 1] != WITHDRAWN, merged, axis=0)


def reduce_points(points: Points, keys: IntArray, method: str) -> Points:
    """Return a point for each run of equal `keys`, with its `first`, `last`, `max`, `min` or `sum` of values."""
    if not len(points):
        return EMPTY_POINTS
    starts, values = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])), points[:, 1]
    if method in ("first", "last"):
        reduced = values[starts if method == "first" else np.append(starts[1:], len(keys)) - 1]
    else:
        reduced = {"max": np.fmax, "min": np.fmin, "sum": np.add}[method].reduceat(values, starts)
    return np.column_stack([keys[starts], reduced])


def lookup_values(points: Points, days: Vector | IntArray) -> Vector:
    """Return the value of `points` on each of `days`, or NaN where there is no point."""
    if not len(points):
        return np.full(len(days), np.nan)
    nearest = points[np.minimum(np.searchsorted(points[:, 0], days), len(points) - 1)]
    return np.where(nearest[:, 0] == days, nearest[:, 1], np.nan)


def build_bars(series: str, points: PointsByColumn) -> Bars:
    """Return a bar for each day on which `series` has a value."""
    columns = get_series_columns(series)
    days, closes = drop_missing(points.get(series, EMPTY_POINTS)).T
    high, low = (lookup_values(points.get(name, EMPTY_POINTS), days) for name in (columns.high, columns.low))
    return Bars(days.astype(np.int64), closes, high, low)


def get_verdicts(series: str, points: PointsByColumn) -> tuple[list[date], dict[date, float]]:
    """Return the confirmed dates of `series`, and its split ratios by date."""
    verdicts = points.get(get_series_columns(series).verdicts, EMPTY_POINTS).tolist()
    confirmed = [to_time(day) for day, verdict in verdicts if verdict == CONFIRMED_VERDICT]
    splits = {to_time(day): verdict for day, verdict in verdicts if verdict != CONFIRMED_VERDICT}
    return confirmed, splits


def validate_series(series: str, points: PointsByColumn, series_type: SeriesType) -> CheckedSeries:
    """Run the anomaly checks on `series` exactly as a model that reads it does."""
    bars = build_bars(series, points)
    confirmed, splits = get_verdicts(series, points)
    if series_type == "price":
        return check_bars(
            bars, infer_frequency(bars.times), confirmed, splits, name=series, bar_seconds=_get_bar_seconds(bars)
        )
    return check_series(series, bars.times, bars.close, series_type, confirmed=confirmed, splits=splits)


def _get_bar_seconds(bars: Bars) -> int:
    is_timed = is_intraday(bars.times) and len(bars.times) > 1
    return infer_row_seconds(bars.times, SECONDS_PER_DAY) if is_timed else SECONDS_PER_DAY
