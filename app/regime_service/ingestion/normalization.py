"""Conversion of a source table to points, with the column names and period dates that its dataset uses."""

from collections.abc import Collection
from datetime import date

import numpy as np
import pandas as pd

from regime_service import calendars
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.sources.files.vocabulary import CLOSE_ROLES, get_column_role
from regime_service.sources.periods import align_to_stored_periods
from regime_service.sources.table import SourceTable
from regime_service.store import datasets
from regime_service.store.datasets import Points
from regime_service.store.series import (
    BAR_COLUMNS,
    RANGE_COLUMNS,
    drop_missing,
    get_series_columns,
    get_series_name,
    is_wide,
    union_days,
)
from regimes.arrays import Vector
from regimes.errors import RegimesError

MAX_LISTED_COLUMNS = 20  # in an error message
_DAYS_PER_YEAR = 366


def align_period_dates(snapshot: DatasetSnapshot, table: SourceTable) -> SourceTable:
    """Move weekly or monthly rows that are dated at the period's start to the dataset's period-end dates."""
    names = list(table.frame.columns)
    if snapshot.is_intraday:
        return table
    if snapshot.stored and snapshot.stored.input_calendar in calendars.PERIODIC_CALENDARS:
        names = snapshot.columns
        stored = snapshot.load_points(names)
    elif len(names) == 1 and names[0] != "close" and names[0] in snapshot.columns and is_wide(snapshot.columns):
        # One series of a wide dataset may be monthly while the others are daily.
        year_before = date.fromordinal(max(table.frame.index[0].toordinal() - _DAYS_PER_YEAR, 1))
        stored = snapshot.load_points(names, year_before)
    else:
        return table
    return align_to_stored_periods(table, union_days(drop_missing(stored[name])[:, 0] for name in names))


def table_to_points(table: SourceTable, stored_columns: list[str], *, is_file: bool) -> dict[str, Points]:
    """Return the points of each column of `table`, under its stored name.

    In a wide file, a series' trailing blanks mean that it has not been updated yet. They are dropped, since a stored
    NaN states that the day has no value.
    """
    frame = table.frame if table.ranges is None else pd.concat([table.frame, table.ranges], axis="columns", sort=True)
    names = _map_column_names(list(frame.columns), stored_columns)
    points = dict(zip(names, datasets.frame_to_points(frame).values(), strict=True))
    for name, column in zip(names, frame.columns, strict=True):
        if column in table.incomplete_columns:
            points[name] = points[name][: np.flatnonzero(~np.isnan(points[name][:, 1])).max(initial=-1) + 1]
    if not (is_file and is_wide(names)):
        return points
    nonblank_rows = np.append(np.flatnonzero(frame.notna().any(axis="columns")), len(frame))

    def trim_trailing_blanks(rows: Points) -> Points:
        last_value_row = np.flatnonzero(~np.isnan(rows[:, 1])).max(initial=-1)
        return rows[: nonblank_rows[np.searchsorted(nonblank_rows, last_value_row, side="right")]]

    return {name: trim_trailing_blanks(rows) for name, rows in points.items()}


def get_day_numbers(frame: pd.DataFrame) -> Vector:
    return datasets.get_time_numbers(frame).astype(np.float64)


def list_series_names(columns: Collection[str], stored_columns: Collection[str] = ()) -> list[str]:
    """Return the distinct series to which `columns` belong, in a dataset that also has `stored_columns`."""
    all_columns = {*columns, *stored_columns}
    return list(dict.fromkeys(get_series_name(column, all_columns) for column in columns))


def _map_column_names(names: list[str], stored_columns: list[str]) -> list[str]:
    """Return the stored column name for each of `names`, matching case-insensitively and by role."""
    is_single_series = names == ["value"] or ("close" in names and not is_wide(names))
    if is_single_series and len(stored_columns) == 1 and stored_columns[0] not in (*names, "close"):
        columns = get_series_columns(stored_columns[0])
        renames = {"close": columns.values, "value": columns.values, "high": columns.high, "low": columns.low}
        return [renames.get(name, name) for name in names]
    has_close = "close" in stored_columns or (not stored_columns and "close" in map(str.casefold, names))
    bar_columns = BAR_COLUMNS if has_close else ()
    canonical_names = {name.casefold(): name for name in [*names, *bar_columns, *stored_columns]}
    if "close" in stored_columns and not is_wide(stored_columns):
        close_aliases = (name for name in names if name == "value" or get_column_role(name) in CLOSE_ROLES)
        canonical_names |= {name.casefold(): "close" for name in close_aliases}
    exact_names = set(stored_columns or names) - {name for name in names if name.casefold() in bar_columns}

    def map_name(name: str) -> str:
        ticker, _, suffix = name.casefold().rpartition(" ")
        if suffix in RANGE_COLUMNS and ticker in canonical_names and (name not in exact_names or not stored_columns):
            columns = get_series_columns(canonical_names[ticker])
            return columns.high if suffix == "high" else columns.low
        return name if name in exact_names else canonical_names[name.casefold()].replace("\t", " ")

    mapped_names = [map_name(name) for name in names]
    if len(set(mapped_names)) < len(mapped_names):
        listed = names[:MAX_LISTED_COLUMNS]
        message = f"The rows name one column twice: {', '.join(listed)}."
        raise RegimesError(message, "unknown_column", reason="duplicate_column", columns=listed)
    return mapped_names
