"""Converts a caller's intraday rows to finished bars: intraday bars stamped at their end, or daily bars."""

import time
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Mask, Vector
from regimes.constants import SECONDS_PER_DAY
from regimes.data.clock import DAILY_CLOCK, TIMEZONE_REMEDY, BarClock, format_bar, parse_bar
from regimes.data.day_end_inference import assign_days, find_active_rows, infer_rule
from regimes.data.days import to_date_index
from regimes.data.times import MIN_INSTANT, has_intraday_rows, to_time_index, to_unix_seconds
from regimes.data.timestamps import Timestamps
from regimes.data.trading_day import TradingDay, parse_day_end, validate_timezone
from regimes.errors import RegimesError, Remedy

type RowAnchor = Literal["start", "end"] | None

REALIZED_VARIANCE_COLUMN = "realized_variance"
_MIN_SESSION_SHARE, _RECENT_SESSION_COUNT = 0.85, 11
_REALIZED_SAMPLING_SECONDS = 300  # Finer returns are dominated by the bid-ask bounce.
_MIN_REALIZED_RETURNS = 6
_MIN_ROWS_TO_JUDGE_SPACING = 20
_RECENT_BAR_COUNT = 20  # of the same time of day, which show when such a bar's last row is due


def create_clock(index: pd.Index, bar: str | None, timezone: str | None, day_end: str | None) -> BarClock:
    """Return the clock of the options of `Market`. The exchange's zone defaults to that of `index`."""
    if bar is None or (bar_seconds := parse_bar(bar)) == SECONDS_PER_DAY:
        return DAILY_CLOCK
    end_seconds, end_zone = parse_day_end(day_end or "24:00")
    zone = end_zone or (timezone and validate_timezone(timezone)) or _get_zone_name(index)
    return BarClock(bar_seconds, zone or "UTC", end_seconds)


def _get_zone_name(index: pd.Index) -> str | None:
    """Return the IANA name of the zone of `index`, which is `key` in `zoneinfo` and `zone` in pytz."""
    zone = getattr(index, "tz", None)
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def localize_index(index: pd.Index, timezone: str | None, subject: str) -> pd.DatetimeIndex:
    """Return `index` as increasing instants. Naive timestamps are in `timezone`. `subject` names the rows in errors."""
    if not isinstance(index, pd.DatetimeIndex) or index.hasnans:
        raise RegimesError(
            f"Every row of {subject} needs a timestamp: index them by `pd.to_datetime(times)`, with none missing.",
            "invalid_dates",
            reason="missing_dates",
            subject=subject,
        )
    zoned = index if index.tz else localize_timestamps(index, timezone, subject)
    intervals, reject_first = (
        np.diff(np.asarray(zoned.array, f"datetime64[{zoned.unit}]").view(np.int64)),
        _RowCheck(index, subject).reject_first,
    )
    if (intervals > 0).all() and (to_unix_seconds(zoned)[:1] >= MIN_INSTANT).all():
        return zoned
    problem = "repeats the previous row's time. Keep one of the two, as the file option `repeats` does."
    reject_first(np.append(False, intervals == 0), "repeated_timestamp", problem)
    reject_first(np.append(False, intervals < 0), "unordered_dates", "precedes the previous row. Sort oldest first.")
    reject_first(to_unix_seconds(zoned[:1]) < MIN_INSTANT, "timestamp_out_of_range", "is before March 1970.")
    return zoned


def localize_timestamps(
    index: pd.DatetimeIndex, timezone: str | None, subject: str, line_numbers: IntArray | None = None
) -> pd.DatetimeIndex:
    """Return the naive `index` in `timezone`, or raise for the first timestamp that is not exactly one instant."""
    reject_first = _RowCheck(index, subject, line_numbers).reject_first
    reject_first(np.full(len(index), not timezone), "naive_timestamps", "has no time zone.", TIMEZONE_REMEDY)
    zone = validate_timezone(timezone or "UTC")
    if (zoned := index.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")).hasnans:
        is_skipped = index.tz_localize(zone, np.zeros(len(index), np.bool_), "NaT").isna()
        problem = f"does not exist in {zone}, whose clocks skip that time."
        reject_first(is_skipped, "nonexistent_timestamp", problem, TIMEZONE_REMEDY)
        problem = f"occurs twice in {zone}, whose clocks repeat that time. Write the timestamps with UTC offsets."
        reject_first(zoned.isna(), "ambiguous_timestamp", problem, TIMEZONE_REMEDY)
    return zoned


class _RowCheck(NamedTuple):
    """Names a row of `timestamps` in an error: by its entry in `line_numbers`, or else by its number from 1."""

    timestamps: pd.DatetimeIndex
    subject: str
    line_numbers: IntArray | None = None

    def reject_first(self, is_invalid: Mask | pd.Index, reason: str, problem: str, *remedies: Remedy) -> None:
        if not is_invalid.any():
            return
        index, subject = int(is_invalid.argmax()), self.subject
        row = index + 1 if self.line_numbers is None else int(self.line_numbers[index])
        message = f"Row {row:,} of {subject}, {(timestamp := str(self.timestamps[index]))}, {problem}"
        raise RegimesError(
            message, "invalid_dates", remedies, reason=reason, row=row, subject=subject, timestamp=timestamp
        )


def convert_rows(
    rows: pd.DataFrame, clock: BarClock, timezone: str | None, day_end: str | None, dated: RowAnchor, subject: str
) -> pd.DataFrame:
    """Return the bars of `clock` for a caller's `rows`. Daily and longer rows are returned unchanged."""
    if clock.is_intraday:
        index = localize_index(rows.index, timezone, subject)
        return aggregate_rows(rows if index is rows.index else rows.set_axis(index), clock, dated)
    return _aggregate_days(rows, timezone, day_end, dated, subject) if has_intraday_rows(rows.index) else rows


def infer_row_seconds(instants: IntArray, bar_seconds: int) -> int:
    """Return the length of the rows at `instants`, or `bar_seconds` unless they are finer."""
    intervals = np.diff(instants)
    for sample in (intervals, intervals[-100:]):  # A long history of bars may continue with finer rows.
        if np.count_nonzero(sample < bar_seconds) > (len(sample) > 2):
            lengths, counts = np.unique(sample, return_counts=True)
            mode = max(int(lengths[counts.argmax()]), 1)
            if mode < bar_seconds and (bar_seconds % mode == 0 or np.mean(sample < bar_seconds) > 0.55):
                return mode
    return bar_seconds


def aggregate_rows(rows: pd.DataFrame, clock: BarClock, dated: RowAnchor) -> pd.DataFrame:
    """Return the finished intraday bars of `rows`, whose index has a zone, stamped at their end.

    Rows of the bar's length keep their phase, as hours that start at 09:30 do. Finer rows fall on a grid of local time
    that includes the day's end. A column holds its bar's last value, unless it is `open`, `high`, `low` or `volume`.
    """
    stamps, bar_seconds = to_unix_seconds(rows.index), clock.bar_seconds
    row_seconds = infer_row_seconds(stamps, bar_seconds)
    ends = stamps + (dated != "end") * row_seconds
    is_finished = np.ones(len(stamps), np.bool_)
    if row_seconds < bar_seconds:
        bar_ends = round_up_to_grid(ends, clock)
        is_last_row = np.diff(bar_ends, append=bar_ends[-1] + 1) > 0
        rows, ends, last_row_ends = _reduce_rows(rows, bar_ends), bar_ends[is_last_row], ends[is_last_row]
        slots, is_finished = clock.compute_slots(ends), np.ones(len(ends), np.bool_)
        is_finished[-1] = _is_last_bar_complete((ends - last_row_ends)[slots == slots[-1]])
    elif len(stamps) > 2:
        _reject_coarser_rows(intervals := np.diff(stamps), bar_seconds)
        # Yahoo appends a live quote to the running bar.
        if dated != "end" and intervals[-1] < bar_seconds <= intervals[:-1].min():
            is_finished[-2:] = False
    if len(ends) and ends[-1] - bar_seconds <= (now := time.time()):
        is_finished &= ends <= now
    if dated == "end" and row_seconds == bar_seconds and str(getattr(rows.index, "tz", None)) == clock.zone:
        bars = rows.copy(deep=False)  # Building an index would take a tenth of the time to filter a new bar.
    else:
        bars = rows.set_axis(to_time_index(ends, clock.zone).rename(rows.index.name))
    return bars if is_finished.all() else bars[is_finished]


def _reject_coarser_rows(intervals: IntArray, bar_seconds: int) -> None:
    """Raise if rows are longer than a bar: their closes would be dated before they are known."""
    shortest = int(intervals.min())
    is_regular = (
        len(intervals) >= _MIN_ROWS_TO_JUDGE_SPACING and np.mean(intervals == shortest) > 0.5
    )  # unlike thin trading
    if is_regular and shortest > bar_seconds:
        raise RegimesError(
            f"`bar` is {format_bar(bar_seconds)}, but the rows are at least {shortest / 60:,g} minutes apart. Give "
            "finer rows, or a longer `bar`.",
            "spacing_mismatch",
            reason="rows_longer_than_bar",
            bar=format_bar(bar_seconds),
            row_seconds=shortest,
        )


def round_up_to_grid(instants: IntArray, clock: BarClock) -> IntArray:
    """Return the end of the bar in which each row that ends at the increasing `instants` falls."""
    local_times = clock.to_local(instants - 1) + 1
    remainders = (clock.day_end_seconds - local_times) % clock.bar_seconds
    if 3600 % clock.bar_seconds == 0:  # A clock change does not move this grid.
        return instants + remainders
    local_ends = local_times + remainders
    has_same_offset = clock.to_local(instants + remainders - 1) + 1 == local_ends
    ends: IntArray = np.maximum.accumulate(
        np.where(has_same_offset, instants + remainders, clock.to_instants(local_ends))
    )
    return ends


def _is_last_bar_complete(shortfalls: IntArray) -> bool:
    """Return whether the last bar has its last row, given the seconds from each similar bar's last row to its end.

    A session can close within a bar, as at 17:30 within an hour.
    """
    earlier = shortfalls[-_RECENT_BAR_COUNT - 1 : -1]
    return bool(shortfalls[-1] <= (np.quantile(earlier, 0.25, method="lower") if len(earlier) else 0))


def _reduce_rows(rows: pd.DataFrame, keys: IntArray) -> pd.DataFrame:
    """Return a row for each of the sorted `keys`. A column such as `SPY high` is reduced as `high` is."""
    methods = {"open": "first", "high": "max", "low": "min", "volume": "sum"}
    groups = rows.set_axis(range(rows.shape[1]), axis="columns").groupby(keys)
    names = (str(name).rpartition(" ")[2] for name in rows.columns)
    reduced = groups.agg({index: methods.get(name, "last") for index, name in enumerate(names)})
    return reduced.set_axis(rows.columns, axis="columns")


def _aggregate_days(
    rows: pd.DataFrame, timezone: str | None, day_end: str | None, dated: RowAnchor, subject: str
) -> pd.DataFrame:
    """Return a bar for each finished trading day of the intraday `rows`, with a market's realized variance."""
    is_naive = getattr(rows.index, "tz", None) is None
    timezone = (timezone and validate_timezone(timezone)) or _get_zone_name(rows.index)
    index = localize_index(rows.index, timezone or "UTC", subject)
    if not (has_value := rows.notna().any(axis="columns").to_numpy()).any():
        return rows.iloc[:0]
    rows, index = rows[has_value], index[has_value]
    instants, written = to_unix_seconds(index), to_unix_seconds(index.tz_localize(None))
    timestamps = Timestamps(written, None if is_naive else written - instants)
    closes = rows[["close"]] if "close" in rows else rows
    bars = [{"close": column.to_numpy()} for _, column in closes.apply(pd.to_numeric, errors="coerce").items()]
    is_active = find_active_rows(bars, np.arange(len(rows)), np.arange(len(rows)) == 0, is_intraday=True)
    rule = infer_rule(timestamps, is_active, True, timezone, day_end, dated) or TradingDay()
    dates, seconds = assign_days(timestamps, rule, is_active)
    has_day = ~np.isnat(dates)
    days, seconds, rows = dates[has_day].view(np.int64), seconds[has_day], rows[has_day]
    daily = _reduce_rows(rows, days)
    if "close" in rows:
        daily[REALIZED_VARIANCE_COLUMN] = compute_realized_variances(days, seconds, bars[0]["close"][has_day])
    row_seconds = 1 if rule.includes_end else infer_row_seconds(instants, SECONDS_PER_DAY)
    shortfalls = np.maximum(SECONDS_PER_DAY - pd.Series(seconds).groupby(days).max().to_numpy() - row_seconds, 0)
    is_running = not (is_naive and not timezone) and instants[-1] <= time.time() < instants[-1] + row_seconds - 1
    daily = daily.set_axis(to_date_index(daily.index.to_numpy()).rename(rows.index.name))
    return daily if _is_last_bar_complete(shortfalls) and not is_running else daily.iloc[:-1]


def compute_realized_variances(days: IntArray, seconds: IntArray, closes: Vector) -> pd.Series:
    """Return, by day number, the sum of squared log returns between five-minute closes within each day.

    The rows are in order of time, and `seconds` is their time within their day. The overnight return is excluded.
    A day that is much shorter than those before it, as with an early close or an outage, gets NaN. A day's duration
    excludes its longest interval between rows.
    """
    is_valid = closes > 0
    days, cells = days[is_valid], seconds[is_valid] // _REALIZED_SAMPLING_SECONDS
    intervals = pd.Series(cells).groupby(days).diff().fillna(0).groupby(days)
    durations = intervals.sum() - intervals.max()
    is_partial = durations < _MIN_SESSION_SHARE * durations.rolling(_RECENT_SESSION_COUNT, min_periods=1).median()
    is_sampled = (np.diff(cells, append=-1) != 0) | (np.diff(days, append=days[-1:] + 1) != 0)
    days, squares = days[is_sampled], np.diff(np.log(closes[is_valid][is_sampled])) ** 2
    squares[np.diff(days) != 0] = np.nan
    return pd.Series(squares).groupby(days[1:]).sum(min_count=_MIN_REALIZED_RETURNS).where(~is_partial)
