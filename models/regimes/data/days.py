"""Conversions between dates and day numbers (days since 1970-01-01), which the performance-critical code uses."""

from datetime import date, datetime
from functools import cache

import numpy as np
import pandas as pd
lazy from pandas.tseries.holiday import USFederalHolidayCalendar

from regimes.arrays import IntArray
from regimes.errors import RegimesError

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


def parse_date(day: date | str) -> date:
    """Return the calendar date of a date, Timestamp or ISO string."""
    try:
        return datetime.fromisoformat(str(day)).date()
    except ValueError:
        text = str(day)[:40]
        raise RegimesError(
            f"Cannot parse {text!r} as a date. Use the format YYYY-MM-DD.",
            "invalid_dates",
            reason="unparsable_date",
            value=text,
        ) from None


def to_day_number(day: date) -> int:
    return day.toordinal() - _EPOCH_ORDINAL


def to_date(day_number: int | np.integer) -> date:
    return date.fromordinal(int(day_number) + _EPOCH_ORDINAL)


def to_date_index(days: IntArray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(days.astype("datetime64[D]").astype("datetime64[s]"), name="date", copy=False)


def index_to_days(index: pd.Index, subject: str) -> IntArray:
    """Return the day numbers of `index`, which must strictly increase. `subject` names the data in error messages."""
    if len(index) == 0:
        return np.empty(0, np.int64)
    if isinstance(index, pd.PeriodIndex):  # A period's value is known on its last day.
        index = index.to_timestamp(how="end")
    dates = (
        (index if index.tz is None else index.tz_localize(None)).values if isinstance(index, pd.DatetimeIndex) else None
    )
    if dates is None or np.isnat(dates).any():
        raise RegimesError(
            f"Every row of {subject} needs a date: index them by `pd.to_datetime(dates)`, with none missing.",
            "invalid_dates",
            reason="missing_dates",
            subject=subject,
        )
    days = dates.astype("datetime64[D]").view(np.int64)
    if (unordered := np.flatnonzero(days[1:] <= days[:-1])).size:
        previous_date, next_date = map(to_date, days[unordered[0] : unordered[0] + 2])
        raise RegimesError(
            f"In {subject}, {next_date} comes after {previous_date}. Give one row per day, oldest first.",
            "invalid_dates",
            reason="unordered_dates",
            subject=subject,
            date=next_date,
            previous_date=previous_date,
        )
    return days


def get_weekday[Days: (int, IntArray)](days: Days) -> Days:
    """Return the weekday of day numbers, where Monday is 0."""
    return (days + 3) % 7  # 1970-01-01 was a Thursday


def count_weekdays_through(days: IntArray) -> IntArray:
    """Return the cumulative count of Mondays to Fridays up to each day, from a fixed origin."""
    counts: IntArray = 5 * ((days + 3) // 7) + np.minimum(get_weekday(days) + 1, 5)
    return counts


@cache
def get_federal_holidays() -> tuple[date, ...]:
    """Return the US federal holidays, on which the Federal Reserve publishes nothing although stocks may trade.

    Returns
    -------
    tuple of date
        The holidays from 1970 to 2100.
    """
    return tuple(USFederalHolidayCalendar().holidays(date(1970, 1, 1), date(2100, 12, 31)).date)
