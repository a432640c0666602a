"""The dates of a panel's bars.

A weekly or slower panel has one bar for each calendar period, dated on the day by which three quarters of the series
of that frequency have published the period. The other series count on a later bar. A bar's date depends only on what
was known by that date, so appending data never moves it.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from regimes.arrays import IntArray, Vector
from regimes.constants import MAX_LAG
from regimes.data.days import count_weekdays_through
from regimes.data.spacing import TRADING_DAYS
from regimes.errors import RegimesError

Frequency = Literal["daily", "weekly", "monthly", "quarterly"]
PERIODS_PER_YEAR: dict[Frequency, float] = {"daily": TRADING_DAYS, "weekly": 52.0, "monthly": 12.0, "quarterly": 4.0}

_ON_TIME_SHARE = 0.75
_DELAY_SAMPLE_SIZE = 36  # the earliest observations, so that later data cannot change the delay
_RELEASE_DELAY_QUANTILE = 0.9  # Actual releases are occasionally postponed.


class KnownSeries(NamedTuple):
    """The observations of one series, with the day on which each became known."""

    days: IntArray  # as in the input's index
    period_ends: IntArray  # `days`, or the end of their period if they date its start
    known_days: IntArray
    values: Vector
    periods_per_year: float
    row_days: IntArray  # of all rows, including those without a value
    has_release_dates: bool


def select_frequency(series: Sequence[KnownSeries]) -> Frequency:
    """Return the frequency of the first series, or monthly if that one is slower and another is monthly."""
    frequencies = [classify_frequency(item.periods_per_year) for item in series]
    return "monthly" if frequencies[0] == "quarterly" and "monthly" in frequencies else frequencies[0]


def classify_frequency(periods_per_year: float) -> Frequency:
    return next((name for name, count in PERIODS_PER_YEAR.items() if periods_per_year >= count), "quarterly")


def compute_bar_days(series: Sequence[KnownSeries], frequency: Frequency) -> IntArray:
    """Return the bars from the first value of any series through the latest period of the series at `frequency`."""
    clock_series = [
        item
        for item in series
        if classify_frequency(item.periods_per_year) == frequency and not is_faster(item, frequency)
    ]
    if not clock_series:
        return _compute_aggregated_bar_days(series, frequency)
    delays = [_measure_delay(item, frequency) for item in clock_series]
    if frequency == "daily":
        earliest = (item for item, delay in zip(clock_series, delays, strict=True) if delay == min(delays))
        return np.unique(np.concatenate([item.known_days for item in earliest]))

    delay = int(np.quantile(delays, _ON_TIME_SHARE, method="inverted_cdf"))
    first_period = _to_periods(min(item.period_ends[0] for item in series), frequency)
    last_periods = [_to_periods(item.period_ends[-1], frequency) for item in clock_series]
    periods = np.arange(int(first_period), int(max(last_periods)) + 1)
    due_days = add_weekdays(_get_period_ends(periods, frequency), delay)
    complete_days = np.full(len(periods), np.iinfo(np.int64).min)
    for item, item_delay in zip(clock_series, delays, strict=True):
        if item_delay <= delay:
            is_listed = np.zeros(len(periods) + 1, bool)  # The last element collects the rows outside `periods`.
            is_listed[np.clip(_to_periods(item.row_days, frequency) - first_period, -1, len(periods))] = True
            np.maximum(complete_days, due_days, out=complete_days, where=~is_listed[:-1])
            np.maximum.at(complete_days, _to_periods(item.period_ends, frequency) - first_period, item.known_days)
    return np.unique(np.where(complete_days == np.iinfo(np.int64).min, due_days, np.minimum(complete_days, due_days)))


def is_faster(series: KnownSeries, frequency: Frequency) -> bool:
    """Return whether `series` has several values in each period of `frequency`."""
    return series.periods_per_year > 1.5 * PERIODS_PER_YEAR[frequency]


def _compute_aggregated_bar_days(series: Sequence[KnownSeries], frequency: Frequency) -> IntArray:
    """Return the ends of the periods that the series faster than `frequency` have completed."""
    if not (faster := [item for item in series if is_faster(item, frequency)]):
        raise RegimesError(
            f"`frequency` is {frequency}, but every series is slower. Leave it out.",
            reason="frequency_faster_than_series",
            frequency=frequency,
        )
    first_day, last_day = min(item.known_days[0] for item in series), max(item.known_days[-1] for item in faster)
    first_period, last_period = _to_periods(np.array([first_day, last_day]), frequency)
    days = _get_period_ends(np.arange(first_period, last_period + 1), frequency)
    is_complete = count_weekdays_through(days) <= count_weekdays_through(last_day)
    has_weekends = any(item.periods_per_year > TRADING_DAYS for item in faster)
    return days[days <= last_day if has_weekends else is_complete]


def _measure_delay(series: KnownSeries, frequency: Frequency) -> int:
    """Return the weekdays from the end of a period until `series` has normally published it."""
    period_ends = _get_period_ends(_to_periods(series.period_ends, frequency), frequency)
    delays = np.maximum(count_weekdays_through(series.known_days) - count_weekdays_through(period_ends), 0)
    # History that predates a source's first vintage has that vintage's date, which is not a publication delay.
    sample = np.append(delays[delays <= MAX_LAG][:_DELAY_SAMPLE_SIZE], 0)
    if series.has_release_dates:
        return int(np.quantile(sample, _RELEASE_DELAY_QUANTILE, method="higher"))
    return int(sample.max())


def add_weekdays(days: IntArray, count: int) -> IntArray:
    """Return the day that is `count` weekdays after each of `days`."""
    shifted: IntArray = np.busday_offset(days.astype("datetime64[D]"), count, "backward").view(np.int64)
    return np.maximum(shifted, days)


def _to_periods(days: IntArray, frequency: Frequency) -> IntArray:
    """Return the ordinal of the calendar period of each of `days`. Weeks end on Sunday."""
    if frequency in ("daily", "weekly"):
        return days if frequency == "daily" else (days + 3) // 7
    months: IntArray = days.astype("datetime64[D]").astype("datetime64[M]").view(np.int64)
    return months // 3 if frequency == "quarterly" else months


def _get_period_ends(periods: IntArray, frequency: Frequency) -> IntArray:
    if frequency in ("daily", "weekly"):
        return periods if frequency == "daily" else 7 * periods + 3
    next_months = (periods + 1) * (3 if frequency == "quarterly" else 1)
    ends: IntArray = next_months.astype("datetime64[M]").astype("datetime64[D]").view(np.int64) - 1
    return ends
