"""Reduces duplicate or intraday rows to one row per ticker and day."""

import numpy as np
import pandas as pd

from regime_service.sources.files.dates import ParsedDates
from regime_service.sources.files.grid import CellGrid, Floats, Integers, Mask
from regime_service.sources.files.options import (
    DUPLICATE_REMEDIES,
    DuplicatePolicy,
)
from regimes.errors import Note, RegimesError, Remedy

_MAX_DATE_GAP = np.timedelta64(50 * 365, "D")
_MIN_FILLED_WEEKEND_ROWS = 8
_KEY_COLUMNS = ["ticker", "date"]
_AGGREGATIONS = {"open": "first", "high": "max", "low": "min"}


def aggregate_daily_rows(
    grid: CellGrid,
    values: dict[int, Floats],
    bar_fields: dict[int, str],
    dates: ParsedDates,
    tickers: Integers,
    repeats: DuplicatePolicy | None,
) -> tuple[pd.DataFrame, list[Note]]:
    """Return one row per `ticker` and `date`, sorted by both, and notes.

    `values` and `bar_fields` are keyed by column position, as are the result's value columns. `bar_fields` gives each
    column's field in a bar, or `side` for another series. `tickers` is each row's ticker index.
    """
    _check_outlier_date(dates, grid.line_numbers)
    timestamps = dates.timestamps
    # Reverse a descending file first, so that the stable sort orders ticks within one second correctly.
    order = np.arange(len(grid))[:: -1 if timestamps[0] > timestamps[-1] else 1]
    order = order[np.argsort((tickers * (np.ptp(timestamps) + 1) + timestamps)[order], kind="stable")]
    key_columns = {
        "ticker": tickers,
        "date": dates.days.astype("datetime64[s]"),
        "timestamp": timestamps,
        "line": grid.line_numbers,
    }
    rows = pd.DataFrame(dict([*key_columns.items(), *values.items()]), copy=False).take(order)
    if (
        starts_new_day := (np.diff(rows["ticker"]) != 0) | (np.diff(rows["date"].to_numpy().view(np.int64)) != 0)
    ).all():
        return rows, []
    aggregations = {position: _AGGREGATIONS.get(field, "last") for position, field in bar_fields.items()}
    volume_columns = [position for position, field in bar_fields.items() if field == "volume"]
    first_times, last_times = (
        rows["timestamp"].to_numpy()[np.insert(starts_new_day, end, True)] for end in (0, len(starts_new_day))
    )
    if np.mean(first_times < last_times) <= 0.5:  # duplicates rather than intraday rows
        close_columns = [position for position, field in bar_fields.items() if field == "close"]
        rows, notes = _resolve_conflicting_rows(rows, close_columns, volume_columns, repeats)
        return rows.groupby(_KEY_COLUMNS).agg(aggregations | dict.fromkeys(volume_columns, "max")).reset_index(), notes
    message = f"{len(rows):,} intraday rows became daily bars, each closing on its day's last value."
    notes = [Note(message, "intraday_rows_aggregated", row_count=len(rows))]
    *earlier_end_times, last_end_time = pd.Series(dates.seconds).groupby(dates.days.view(np.int64)).max()
    if earlier_end_times and last_end_time < min(np.median(earlier_end_times), earlier_end_times[-1]) - 600:
        rows = rows[rows["date"] < dates.days.max()]
        last_date = dates.days.max().item()
        message = f"The last day, {last_date}, ends earlier than the others and was dropped."
        notes.insert(0, Note(message, "incomplete_day_dropped", date=last_date))
    groups = rows.groupby(_KEY_COLUMNS)
    bars = groups.agg(aggregations)
    if volume_columns:
        if not np.diff(rows["timestamp"]).all():  # The volume of a duplicate row counts once.
            groups = rows.drop(columns="line").drop_duplicates().groupby(_KEY_COLUMNS)
        bars[volume_columns] = groups[volume_columns].sum(min_count=1)
    return bars.reset_index(), notes


def _resolve_conflicting_rows(
    rows: pd.DataFrame, close_columns: list[int], volume_columns: list[int], repeats: DuplicatePolicy | None
) -> tuple[pd.DataFrame, list[Note]]:
    """Where a date has different closes, keep the row that `repeats` or the volume selects, or raise."""
    groups = rows.groupby(_KEY_COLUMNS)
    is_conflicting = groups[close_columns].transform("max") > groups[close_columns].transform("min")
    conflicts, notes = rows[is_conflicting.any(axis="columns")].sort_values("line"), []
    conflict_count, duplicate_count = len(conflicts.drop_duplicates(_KEY_COLUMNS)), len(rows) - groups.ngroups
    if repeats:
        is_dropped = conflicts.duplicated(_KEY_COLUMNS, keep=repeats)
        resolution = f"the {repeats} row in the file was kept"
    else:
        # Occasional low-volume rows are odd lots or block trades. Two instruments would conflict on most days.
        can_use_volume = len(volume_columns) == 1 and conflict_count <= max(groups.ngroups / 10, 1)
        is_dropped = (
            conflicts[volume_columns]
            .mul(100)
            .lt(conflicts.groupby(_KEY_COLUMNS)[volume_columns].transform("max"))
            .any(axis="columns")
            & can_use_volume
        )
        resolution = "rows with under a hundredth of the volume were dropped"
    if len(
        unresolved := conflicts.loc[~is_dropped].loc[lambda remaining: remaining.duplicated(_KEY_COLUMNS, keep=False)]
    ):
        example = unresolved[(unresolved[_KEY_COLUMNS] == unresolved[_KEY_COLUMNS].iloc[0]).all(axis="columns")]
        cells = example.set_index("line")[is_conflicting.loc[example.index[0]].idxmax()].dropna().drop_duplicates()[:2]
        date_count, example_date = len(unresolved.drop_duplicates(_KEY_COLUMNS)), example["date"].iloc[0].date()
        conflict = " and ".join(f"{value} on line {line}" for line, value in cells.items())
        raise RegimesError(
            f"The file has conflicting values for {date_count:,} of its dates, such as {example_date} ({conflict}). "
            "Remove the wrong rows or, if they belong to several instruments, name the column that identifies them "
            "`ticker`.",
            "conflicting_dates",
            DUPLICATE_REMEDIES,
            date_count=date_count,
            date=example_date,
            lines=cells.index.tolist(),
            values=cells.tolist(),
        )
    if conflict_count:
        first_date = conflicts["date"].min().date()
        message = f"Rows conflict on {conflict_count:,} of the dates, first on {first_date}: {resolution}."
        policy = repeats or "volume"
        notes.append(
            Note(message, "conflicting_dates_resolved", date_count=conflict_count, date=first_date, policy=policy)
        )
    if (row_count := int(duplicate_count - is_dropped.sum())) > 0:
        notes.append(Note(f"{row_count:,} duplicate rows were merged.", "duplicate_rows_merged", row_count=row_count))
    return rows.drop(conflicts.index[is_dropped]), notes


def drop_filled_weekends(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[Note]]:
    """Drop Saturdays and Sundays that have no volume, or repeat Friday's close as in a forward-filled download.

    Repeated closes are dropped only before the first weekend price change, so that the result does not depend on much
    later prices.
    """
    close_rows = np.flatnonzero(frame["close"].notna())
    has_changed = np.diff(frame["close"].to_numpy()[close_rows]) != 0
    is_weekend = ~np.is_busday(frame.index.to_numpy().astype("datetime64[D]"))
    weekend_rows = np.flatnonzero(is_weekend[close_rows[1:]])
    filled_rows = weekend_rows[np.cumsum(has_changed[weekend_rows]) == 0]
    if len(weekend_rows) and _is_weekday_volume(frame, is_weekend):
        message = f"{is_weekend.sum():,} weekend rows with a volume of 0 were dropped."
        return frame[~is_weekend], [Note(message, "filled_weekends_dropped", row_count=int(is_weekend.sum()))]
    if (
        len(filled_rows) < _MIN_FILLED_WEEKEND_ROWS
        or has_changed[: filled_rows[_MIN_FILLED_WEEKEND_ROWS - 1]].sum() < _MIN_FILLED_WEEKEND_ROWS
    ):
        return frame, []
    message = f"{len(filled_rows):,} weekend rows that only repeat the last close were dropped."
    note = Note(message, "filled_weekends_dropped", row_count=len(filled_rows))
    return frame.drop(frame.index[close_rows[filled_rows + 1]]), [note]


def _is_weekday_volume(frame: pd.DataFrame, is_weekend: Mask) -> bool:
    """Return whether daily bars have a volume of 0 on every weekend row, and a positive one on most others."""
    if "volume" not in frame or is_weekend.all() or np.median(np.diff(frame.index)) > np.timedelta64(1, "D"):
        return False
    volume = frame["volume"].to_numpy()
    return bool((volume[is_weekend] == 0).all() and np.mean(volume[~is_weekend] > 0) > 0.9)


def _check_outlier_date(dates: ParsedDates, line_numbers: Integers) -> None:
    """Raise if dates are over 50 years apart: a mistyped year, such as 2204, would become the latest price."""
    days = np.sort(pd.unique(dates.days))
    if len(gaps := np.flatnonzero(np.diff(days) > _MAX_DATE_GAP)):
        day = days[gaps[0] if gaps[0] + 1 < len(days) / 2 else gaps[0] + 1]
        line = int(line_numbers[dates.days == day][0])
        raise RegimesError(
            f"The date {day} on line {line} is more than 50 years from the others. Correct it, or write years in full.",
            "unreadable_date",
            [Remedy("date_order", "If year, month and day were read in the wrong order", "ORDER")],
            reason="outlier_date",
            date=str(day),
            line=line,
        )
