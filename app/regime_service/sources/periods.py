"""Moves weekly and lower-frequency rows from the start of their period to its end, when their values are known."""

import calendar
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from regime_service.sources import PeriodAnchor
from regime_service.sources.table import SourceTable
from regimes.arrays import IntArray, Vector
from regimes.data import periods
from regimes.data.days import get_weekday, index_to_days, to_date_index
from regimes.errors import Note, RegimesError, Remedy, format_names

_ONE_DAY = pd.Timedelta(days=1)
_MAX_HOLIDAY_DAYS = 3  # how far a period's last trading day can precede its end


def infer_index_spacing(days: pd.Index) -> str:
    return periods.classify_spacing(index_to_days(days, "the rows"))


def redate_to_period_ends(
    frame: pd.DataFrame,
    dated: PeriodAnchor | None = None,
    bar: dict[str, Vector] | None = None,
    weeks_start_on_sunday: bool = False,
) -> tuple[pd.DataFrame, list[Note]]:
    """Return `frame` with start-dated rows moved to the end of their period, and notes.

    `dated` states which end the dates refer to, and is inferred if None. `bar` has one series' prices by field, in date
    order, from which the last day of its trading week is inferred.
    """
    if dated == "end":
        return frame, []
    days, value_masks = index_to_days(frame.index, "the rows"), frame.notna().to_numpy().T
    reference_days = days[value_masks[value_masks.sum(axis=1).argmax()]]
    # Columns may have different periods, such as daily and monthly. The one with the most values is the reference.
    reference_period = periods.detect_start_dated_period(reference_days) or ""
    reference_gap = _compute_median_gap(reference_days)

    @cache  # Most columns of a wide file have values on the same days.
    def classify_column(mask: bytes) -> str:
        column_days = days[np.frombuffer(mask, bool)]
        return periods.detect_start_dated_period(column_days) or (
            "finer" if 2 * _compute_median_gap(column_days) < reference_gap < np.inf else reference_period
        )

    column_periods = np.array([classify_column(mask.tobytes()) for mask in value_masks])
    if (column_periods == reference_period).all():
        return _move_to_period_ends(frame, reference_days, dated, bar or {}, weeks_start_on_sunday)
    redated, notes = _move_to_period_ends(
        frame.loc[:, column_periods == reference_period], reference_days, dated, bar or {}, weeks_start_on_sunday
    )
    last_date = max(frame.index[-1], redated.index[-1])
    for period in dict.fromkeys(column_periods[column_periods != reference_period].tolist()):
        period_frame = frame.loc[:, column_periods == period].dropna(how="all")
        period_frame, column_notes = (period_frame, []) if period == "finer" else redate_to_period_ends(period_frame)
        redated = pd.concat([redated, period_frame[:last_date]], axis="columns", sort=True)
        names = [name[:200] for name in period_frame.columns]
        notes += [
            Note(f"{format_names(names)}: {note.cause}", note.code, note.remedies, columns=names, **note.fields)
            for note in column_notes
        ]
    return redated[frame.columns], notes


def redate_last_months_to_quarter_starts(frame: pd.DataFrame) -> pd.DataFrame:
    """Move rows that are all dated on the 1st of a quarter's last month, as in FRED-QD, to that quarter's start."""
    days = pd.DatetimeIndex(frame.index)
    is_last_month = len(days) > 1 and ((days.day == 1) & (days.month % 3 == 0)).all()
    return frame.set_axis(days - pd.DateOffset(months=2)) if is_last_month else frame


def align_to_stored_periods(table: SourceTable, stored_days: IntArray) -> SourceTable:
    """Date new rows of a weekly or lower-frequency dataset by the convention of its `stored_days`.

    This also handles tables with too few rows for `redate_to_period_ends` to detect their period.
    """
    spacing, days = periods.classify_spacing(stored_days), index_to_days(table.frame.index, "the rows")
    if (
        table.dated == "end"
        or spacing not in ("weekly", *periods.MONTHS_PER_PERIOD)
        or periods.are_period_starts(stored_days, spacing)
    ):
        return table
    if spacing == "weekly":
        end_weekday = int(np.bincount(get_weekday(stored_days)).argmax())
        is_start_dated = table.dated == "start" or (
            end_weekday >= calendar.FRIDAY and (get_weekday(days) <= calendar.TUESDAY).all()
        )
        period_ends = days + (end_weekday - get_weekday(days) - 1) % 7 + 1
        if table.is_redated:  # A few bars may not show whether a week ends on Friday or on Sunday.
            period_ends = (
                days + end_weekday - get_weekday(days)
                if min(end_weekday, int(get_weekday(days).min())) >= calendar.FRIDAY
                else days
            )
    else:
        is_stored_at_month_ends = bool(
            np.median(periods.compute_period_ends(stored_days, "monthly") - stored_days) <= _MAX_HOLIDAY_DAYS
        )
        is_start_dated = is_stored_at_month_ends and periods.are_period_starts(days, spacing)
        period_ends = periods.compute_period_ends(days, spacing) if is_start_dated else days
    if (
        not (is_start_dated or table.is_redated)
        or periods.classify_spacing(days) not in (spacing, "unknown")
        or not np.diff(period_ends).all()
    ):
        return table
    nearest = stored_days[pd.Index(stored_days).get_indexer(pd.Index(period_ends), method="nearest")]
    index = to_date_index(np.where(np.abs(nearest - period_ends) <= _MAX_HOLIDAY_DAYS, nearest, period_ends))
    notes = () if table.is_redated else (_make_redating_note(spacing, table.frame.index, index),)
    ranges = None if table.ranges is None else table.ranges.set_axis(index)
    return replace(table, frame=table.frame.set_axis(index), ranges=ranges, notes=table.notes + notes)


def _compute_median_gap(days: IntArray) -> float:
    return float(np.median(np.diff(days))) if len(days) >= periods.MIN_PERIOD_ROWS else np.inf


def _move_to_period_ends(
    frame: pd.DataFrame,
    reference_days: IntArray,
    dated: PeriodAnchor | None,
    bar: dict[str, Vector],
    weeks_start_on_sunday: bool,
) -> tuple[pd.DataFrame, list[Note]]:
    days, spacing = pd.DatetimeIndex(frame.index), periods.classify_spacing(reference_days)
    if spacing not in ("weekly", *periods.MONTHS_PER_PERIOD) or (
        len(reference_days) < periods.MIN_PERIOD_ROWS and not dated
    ):
        return frame, []
    if spacing == "weekly":
        period_ends = _compute_week_ends(
            days, int(np.bincount(get_weekday(reference_days)).argmax()), bool(dated), bar, weeks_start_on_sunday
        )
    elif periods.are_period_starts(reference_days, spacing):
        period_ends = to_date_index(periods.compute_period_ends(index_to_days(days, "the rows"), spacing)).as_unit(
            days.unit
        )
    else:
        period_ends = (
            days + _ONE_DAY + pd.DateOffset(months=periods.MONTHS_PER_PERIOD[spacing]) - _ONE_DAY if dated else None
        )
    if period_ends is None:
        return frame, []
    has_values = frame.notna().any(axis="columns").to_numpy()
    is_finished = period_ends <= pd.Timestamp.now("UTC").tz_localize(None)
    if periods.has_live_row(reference_days, spacing):
        previous_row, live_row = map(int, days.searchsorted(to_date_index(reference_days[-2:])))
        is_finished[previous_row if days[live_row] <= period_ends[previous_row] else live_row :] = False
    notes = [_make_redating_note(spacing, days, period_ends)]
    if not (is_finished & has_values).any():
        is_finished[:] = True
    if (has_values & ~is_finished).any():
        notes.insert(0, _make_unfinished_note(spacing, days[has_values & ~is_finished][0]))
    groups = frame[is_finished].groupby(period_ends[is_finished].rename("date"))
    merged = groups.last()
    for field, aggregation in (("high", "max"), ("low", "min"), ("volume", "sum")):
        names = [name for name in frame.columns if name.rpartition(" ")[2] == field]
        merged[names] = getattr(groups[names], aggregation)(min_count=1)
    return merged, notes


def _make_unfinished_note(spacing: str, day: pd.Timestamp) -> Note:
    return Note(
        f"The {spacing} period of the row dated {day.date()} is unfinished, and was dropped.",
        "unfinished_period_dropped",
        spacing=spacing,
        date=day.date(),
    )


def _make_redating_note(spacing: str, days: pd.Index, period_ends: pd.Index) -> Note:
    original_date, new_date = days[0].date(), period_ends[0].date()
    return Note(
        f"The {spacing} rows are dated at the start of their period, and were moved to its end, when their values are "
        f"known: {original_date} became {new_date}.",
        "redated_to_period_end",
        [Remedy("dated", "To keep the dates", "end")],
        spacing=spacing,
        original_date=original_date,
        new_date=new_date,
    )


def _compute_week_ends(
    days: pd.DatetimeIndex,
    modal_weekday: int,
    is_start_dated: bool,
    bar: dict[str, Vector],
    weeks_start_on_sunday: bool,
) -> pd.DatetimeIndex | None:
    """Return the end of each row's week, or None if the rows are already dated at the end.

    Mondays start a week. Other weekdays end one, as in pandas, but are ambiguous for OHLC bars, whose sources differ.
    """
    if not (
        is_start_dated
        or modal_weekday == calendar.MONDAY
        or (modal_weekday == calendar.SUNDAY and weeks_start_on_sunday)
    ):
        if "open" not in bar or modal_weekday in (calendar.FRIDAY, calendar.SATURDAY):
            return None
        raise RegimesError(
            f"The weekly bars are dated on {calendar.day_name[modal_weekday]}s, which could start or end their week.",
            "ambiguous_period",
            [Remedy("dated", "If that day starts the week", "start"), Remedy("dated", "If it ends the week", "end")],
            weekday=calendar.day_name[modal_weekday],
        )
    end_weekday = (
        calendar.FRIDAY
        if modal_weekday in (calendar.SUNDAY, calendar.MONDAY) and _has_weekend_gaps(bar)
        else modal_weekday - 1
    )
    return days + pd.to_timedelta((end_weekday - days.day_of_week - 1) % 7 + 1, unit="D")


def _has_weekend_gaps(bar: dict[str, Vector]) -> bool:
    """Return whether weeks open away from the previous close, which a market that trades every day does not."""
    bar = {field: values[~np.isnan(bar["close"])] for field, values in bar.items()}
    if "open" in bar:
        close, opening = bar["close"][-53:], bar["open"][-53:]
        return bool(np.sum(np.abs(opening[1:] - close[:-1]) > 0.02 * np.abs(np.diff(close))) > len(close) / 2)
    if "high" in bar and "low" in bar:
        previous_close = bar["close"][:-1]
        return bool(
            np.sum((previous_close > bar["high"][1:]) | (previous_close < bar["low"][1:]))
            > 2 + 0.05 * len(previous_close)
        )
    return False
