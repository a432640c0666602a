"""Detection of weekly and slower rows that are dated at the start of their period but hold its last value."""

import numpy as np

from regimes.arrays import IntArray
from regimes.data.days import get_weekday

MONTHS_PER_PERIOD = {"monthly": 1, "quarterly": 3, "yearly": 12}
MIN_PERIOD_ROWS = 4
_INTERVAL_DAYS = {"daily": (1, 4), "weekly": (5, 9), "monthly": (26, 35), "quarterly": (85, 95), "yearly": (360, 370)}
_MIN_START_SHARE = 0.7  # below 1 because holidays move some dates


def classify_spacing(days: IntArray) -> str:
    """Return the name of the period that matches the median interval of `days`, or `irregular` or `unknown`."""
    if len(days) < 2:
        return "unknown"
    interval = np.median(np.diff(days))
    return next((period for period, (low, high) in _INTERVAL_DAYS.items() if low <= interval <= high), "irregular")


def are_period_starts(days: IntArray, period: str) -> bool:
    """Return whether most `days` are Mondays (for a weekly `period`) or among the first four days of a month."""
    if period == "weekly":
        return bool(np.mean(get_weekday(days) == 0) >= _MIN_START_SHARE)
    return period in MONTHS_PER_PERIOD and bool(np.mean(days - _get_month_starts(days, 0) < 4) >= _MIN_START_SHARE)


def detect_start_dated_period(days: IntArray) -> str | None:
    """Return the period of which `days` are the start dates, or None."""
    return (
        period if len(days) >= MIN_PERIOD_ROWS and are_period_starts(days, period := classify_spacing(days)) else None
    )


def has_live_row(days: IntArray, period: str) -> bool:
    """Return whether the last of the start-dated `days` lies within a `period`, as Yahoo's live quote does."""
    if len(days) < 3:
        return False
    if period == "weekly":
        offsets = (days - np.bincount(days % 7).argmax() + 1) % 7  # A clock change can date a week one day early.
        return bool(days[-1] - days[-2] < 5 or offsets[-1] > offsets[:-1].max())
    offsets = days - _get_month_starts(days, 0)
    is_in_previous_period = days[-1] <= compute_period_ends(days[-2:], period)[0]
    return bool(is_in_previous_period or offsets[-1] > max(offsets[:-1].max(), 3 if offsets[:-1].any() else 0))


def compute_period_ends(days: IntArray, period: str | None) -> IntArray:
    """Return the last day of the `period` that starts on each of `days`, or `days` itself if `period` is None."""
    if period is None:
        return days
    return (
        days + 6 - get_weekday(days) if period == "weekly" else _get_month_starts(days, MONTHS_PER_PERIOD[period]) - 1
    )


def _get_month_starts(days: IntArray, month_offset: int) -> IntArray:
    """Return the first day of the month that is `month_offset` months after each of `days`."""
    months = days.astype("datetime64[D]").astype("datetime64[M]") + np.timedelta64(month_offset, "M")
    starts: IntArray = months.astype("datetime64[D]").view(np.int64)
    return starts
