"""Bar frequency: its inference from dates, gaps in the bars, and conversions from trading days to bars."""

from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from regimes.arrays import IntArray
from regimes.constants import SECONDS_PER_DAY
from regimes.data.days import count_weekdays_through
from regimes.data.times import index_to_times, is_intraday, to_time
from regimes.errors import Note

TRADING_DAYS, MAX_DAILY_PERIODS_PER_YEAR = 252.0, 365.0
MAX_HORIZON_BARS = 2_000  # over a day of one-minute bars
MAX_HOLIDAY_GAP_DAYS = 5  # calendar days between daily bars: Thursday to Tuesday over Easter

# Frequency class k has intervals of at most _MAX_INTERVAL_DAYS[k] calendar days, and _PERIODS_PER_YEAR[k] bars a year.
_MAX_INTERVAL_DAYS = np.array([MAX_HOLIDAY_GAP_DAYS, 10, 20, 45, 135])
_PERIODS_PER_YEAR = (TRADING_DAYS, 52.0, 26.0, 12.0, 4.0, 1.0)
_RECENT_INTERVAL_COUNT, _RECENT_INTRADAY_SECONDS = 250, 64 * SECONDS_PER_DAY
_MIN_CHANGE_RUN_LENGTH, _CHANGE_SIGNIFICANCE = 5, 1e-6
MAX_HOLIDAY_WEEKDAYS = 2  # consecutive weekdays without a bar, as over Easter
_SIX_DAY_PERIODS_PER_YEAR, _MIN_SIX_DAY_INTERVALS = 312.0, 30  # currencies often have a bar for Sunday evening


def infer_periods_per_year(dates: pd.DatetimeIndex) -> float:
    """Infer the number of bars per year from the most recent dates.

    Parameters
    ----------
    dates : pandas.DatetimeIndex
        The dates of the bars, strictly increasing.

    Returns
    -------
    float
        252, 312 or 365 for five, six or seven bars a week; otherwise 52, 26, 12, 4 or 1. For intraday bars
        with a time zone, 252 or 365 times the bars in a typical day.
    """
    return infer_frequency(index_to_times(dates, "the prices"))


def infer_frequency(times: IntArray) -> float:
    """Infer the number of bars per year from time numbers. See `infer_periods_per_year`."""
    if is_intraday(times):
        return _infer_intraday_frequency(times)
    intervals = np.diff(times[-_RECENT_INTERVAL_COUNT - 1 :])
    if len(intervals) >= 7 and np.mean(intervals == 1) > 0.92:  # a six-day week gives 0.83
        return 365.0
    if len(intervals) >= _MIN_SIX_DAY_INTERVALS and np.mean(intervals == 1) > 0.5:
        weekday_counts = np.bincount(times[-len(intervals) :] % 7)
        if np.count_nonzero(weekday_counts > 0.6 * weekday_counts.max()) == 6:
            return _SIX_DAY_PERIODS_PER_YEAR
    return _PERIODS_PER_YEAR[_find_modal_frequency_class(intervals)]


def _infer_intraday_frequency(instants: IntArray) -> float:
    days = (instants[np.searchsorted(instants, instants[-1] - _RECENT_INTRADAY_SECONDS) :] - 1) // SECONDS_PER_DAY
    counts = np.bincount(days - days[0])
    counts = counts[1:-1] if counts[1:-1].any() else counts.max(keepdims=True)  # The outer days may be incomplete.
    bars_per_day = float(np.quantile(counts[counts > 0], 0.6, method="higher"))
    full_counts = counts[counts > bars_per_day / 2]
    if np.mean(full_counts == bars_per_day) < 0.3:
        # Features are computed once for each frequency, so that of a thinly traded market must take few values.
        bars_per_day = round(2 ** (round(4 * np.log2(full_counts.mean())) / 4))
    return bars_per_day * (365.0 if len(counts) > 5 and len(full_counts) > 0.87 * len(counts) else TRADING_DAYS)


def _find_modal_frequency_class(intervals: IntArray) -> int:
    return int(np.bincount(np.searchsorted(_MAX_INTERVAL_DAYS, intervals), minlength=1).argmax())


def find_regular_spacing_start(times: IntArray) -> int:
    """Return the index of the first bar after the last change of frequency. Some indices began as monthly series.

    A change is a run of irregular intervals that is improbably long, given the rate of irregular intervals in short
    runs.
    """
    if is_intraday(times):
        return 0
    intervals = np.diff(times)
    current_class = _find_modal_frequency_class(intervals[-_RECENT_INTERVAL_COUNT:])
    regular = np.flatnonzero(np.searchsorted(_MAX_INTERVAL_DAYS, intervals) == current_class)
    run_lengths = np.diff(regular, prepend=-1) - 1
    isolated_count = run_lengths[run_lengths < _MIN_CHANGE_RUN_LENGTH].sum()
    run_probabilities = (isolated_count / max(isolated_count + len(regular), 1)) ** run_lengths
    change_points = regular[(run_lengths >= _MIN_CHANGE_RUN_LENGTH) & (run_probabilities < _CHANGE_SIGNIFICANCE)]
    return int(change_points[-1]) if change_points.size else 0


class Gap(NamedTuple):
    """A run of `missing` absent bars between the bars dated `last_bar` and `next_bar`."""

    last_bar: date
    next_bar: date
    missing: int

    def to_note(self) -> Note:
        margin = timedelta(0 if isinstance(self.last_bar, datetime) else 1)
        start, end = self.last_bar + margin, self.next_bar - margin
        return Note(
            f"{self.missing:,} {'bar is' if self.missing == 1 else 'bars are'} missing from {start} to {end}. "
            f"The move from {self.last_bar} to {self.next_bar} is treated as spanning {self.missing + 1:,} bars.",
            "missing_bars",
            missing_count=self.missing,
            last_bar=self.last_bar,
            next_bar=self.next_bar,
        )


def count_elapsed_bars(times: IntArray, periods_per_year: float) -> IntArray:
    """Return the bars elapsed between consecutive `times`: 1, unless bars are missing.

    No exchange calendar is used, so that the library and the service agree. One or two weekdays without a bar are
    assumed to be holidays. The outages of intraday bars depend on their sessions: see `build_timeline`.
    """
    if is_intraday(times):
        return np.ones(len(times) - 1, np.int64)
    if TRADING_DAYS <= periods_per_year < 365:
        weekdays = np.diff(count_weekdays_through(times))
        bars_per_weekday = max(periods_per_year / 260, 1)
        return np.where(weekdays > MAX_HOLIDAY_WEEKDAYS + 1, np.rint(weekdays * bars_per_weekday), 1).astype(np.int64)
    periods: IntArray = np.maximum(np.diff(times) * (periods_per_year / 365) + 0.35, 1).astype(np.int64)
    return periods


def find_gaps(times: IntArray, elapsed_bars: IntArray) -> list[Gap]:
    """Return the gaps in `times`, given their `count_elapsed_bars`."""
    return [
        Gap(to_time(times[t]), to_time(times[t + 1]), int(elapsed_bars[t]) - 1)
        for t in np.flatnonzero(elapsed_bars > 1)
    ]


def estimate_next_bar_date(day: date, periods_per_year: float) -> date:
    """Estimate the date of the bar after `day`, without an exchange calendar."""
    if periods_per_year < TRADING_DAYS:
        return day + timedelta(round(365 / periods_per_year))
    return day + timedelta(7 - day.weekday() if periods_per_year < 365 and day.weekday() >= 4 else 1)


def compute_max_gap_days(periods_per_year: float) -> float:
    """Return the age, in calendar days, beyond which an observation is stale."""
    return max(20.0, 3.5 * 365 / periods_per_year)


def convert_days_to_bars(trading_days: int, periods_per_year: float) -> int:
    """Return the number of bars, at least one, that span `trading_days`."""
    return max(1, round(trading_days * periods_per_year / TRADING_DAYS))


def scale_days_to_bars(trading_days: int, periods_per_year: float) -> int:
    """Like `convert_days_to_bars`, but for intraday bars scaled as a half-life is, since their regimes are shorter."""
    if periods_per_year <= MAX_DAILY_PERIODS_PER_YEAR:
        return convert_days_to_bars(trading_days, periods_per_year)
    return round(trading_days * compute_half_life_scale(periods_per_year))


def select_horizon_bars(trading_days: int, periods_per_year: float) -> int:
    """Return a default horizon in bars: `trading_days`, or one trading day for intraday bars."""
    return convert_days_to_bars(1 if periods_per_year > MAX_DAILY_PERIODS_PER_YEAR else trading_days, periods_per_year)


def compute_max_horizon(periods_per_year: float) -> int:
    """Return the longest forecast horizon in bars: one year, or fewer intraday bars."""
    return min(round(periods_per_year), MAX_HORIZON_BARS)


def compute_half_life_scale(periods_per_year: float) -> float:
    """Return the factor that converts a half-life from trading days to bars.

    It is the geometric mean of keeping the duration, which leaves too few monthly bars to average, and keeping the
    number of bars.
    """
    return float((periods_per_year / TRADING_DAYS) ** 0.5)
