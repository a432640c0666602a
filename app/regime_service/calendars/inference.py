"""Inference of a series' calendar from its recent dates."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from regime_service.calendars import exchanges
from regime_service.calendars.holiday_coverage import get_holiday_coverage
from regime_service.calendars.schedule import is_session

type _DateArray = NDArray[np.datetime64]

_HOLIDAY_WINDOW = np.timedelta64(3 * 365, "D")
_RECENT_ROWS = 60
_MIN_HOLIDAYS = 4
_ROWS_PER_YEAR = 250
# No exchange trades on this many consecutive weekdays.
_MIN_24_5_ROWS = 180
# The minimum median interval between rows, in days, of each periodic calendar.
_MIN_INTERVALS = (("yearly", 300), ("quarterly", 75), ("monthly", 20), ("weekly", 5))


def infer_calendar(dates: pd.DatetimeIndex) -> str:
    """Infer the calendar of price bars.

    Parameters
    ----------
    dates : pandas.DatetimeIndex
        The bars' dates, in increasing order.

    Returns
    -------
    str
        A periodic calendar if the spacing matches one; otherwise the exchange whose holidays are absent from `dates`;
        otherwise a generic week.
    """
    days = _select_recent_days(dates)
    if calendar := _infer_from_spacing(days):
        return calendar
    if len(days) >= _MIN_24_5_ROWS and not _count_missing_sessions("24/5", days) and _infer_week(days) == "weekdays":
        return "24/5"
    return _match_exchange(days) or _infer_week(days)


def infer_input_calendar(dates: pd.DatetimeIndex) -> str:
    """Infer the calendar of a secondary series.

    Parameters
    ----------
    dates : pandas.DatetimeIndex
        The rows' dates, in increasing order. They may include blank rows on holidays, and month ends on weekends.

    Returns
    -------
    str
        As for `infer_calendar`, or ``us_bonds`` or ``irregular``.
    """
    days = _select_recent_days(dates)
    if calendar := _infer_from_spacing(days):
        return calendar
    if _infer_week(days) == "weekdays":
        days = days[np.is_busday(days)]
    if len(days) < _RECENT_ROWS:
        return _infer_week(days)
    exchange = _match_exchange(days)
    if exchange and exchange != "XNYS":
        return exchange
    # The bond market has only two more holidays a year than XNYS, so distinguishing them needs an exact match.
    if exchange and not _count_missing_sessions(exchange, days):
        return exchange
    if _infer_week(days) == "weekdays" and _count_missing_sessions("us_bonds", days) <= len(days) // _ROWS_PER_YEAR:
        return "us_bonds"
    is_sparse = len(days) < 0.85 * np.busday_count(days[0], days[-1])
    return "irregular" if is_sparse else exchange or _infer_week(days)


def _select_recent_days(dates: pd.DatetimeIndex) -> _DateArray:
    days = dates[-4 * 365 :].to_numpy().astype("datetime64[D]")
    return days[days >= days[-1] - _HOLIDAY_WINDOW] if len(days) else days


def _infer_from_spacing(days: _DateArray) -> str | None:
    """Return the calendar if holidays are irrelevant: for rows that are weekly or slower, 24/7, or very few."""
    if len(days) < 3:
        return "weekdays"
    recent = days[-_RECENT_ROWS:]
    interval = np.median(np.diff(recent).astype(int))
    periodic = next((name for name, minimum in _MIN_INTERVALS if interval >= minimum), None)
    is_every_day = min(_count_weekday(recent, weekday) for weekday in ("Fri", "Sat", "Sun")) >= len(recent) / 14
    return periodic or ("24/7" if is_every_day else None)


def _count_weekday(days: _DateArray, weekday: str) -> int:
    return int(np.is_busday(days, weekmask=weekday).sum())


def _infer_week(days: _DateArray) -> str:
    recent = days[-_RECENT_ROWS:]
    return "sunday_thursday" if _count_weekday(recent, "Sun") > 2 * _count_weekday(recent, "Fri") else "weekdays"


def _list_spanned_days(days: _DateArray) -> _DateArray:
    return np.arange(days[0], days[-1] + np.timedelta64(1, "D"))


def _count_missing_sessions(calendar: str, days: _DateArray) -> int:
    return sum(is_session(calendar, day) for day in np.setdiff1d(_list_spanned_days(days), days).tolist())


def _match_exchange(days: _DateArray) -> str | None:
    """Return the exchange whose holidays best explain the dates that are absent from `days`."""
    span = _list_spanned_days(days)
    has_row = np.isin(span, days)
    if (np.is_busday(span) & ~has_row).sum() < _MIN_HOLIDAYS:
        return None
    error_rates: dict[str, float] = {}
    for code in exchanges.list_exchanges():
        first, last = get_holiday_coverage(code)
        is_covered = (span >= np.datetime64(first)) & (span <= np.datetime64(last))
        if is_covered.sum() < len(span) / 3:
            continue
        in_week, is_open = exchanges.classify_trading_days(code, span[is_covered])
        is_present = has_row[is_covered]
        matched_holidays = (in_week & ~is_open & ~is_present).sum()
        extra_rows, missing_rows = (~is_open & is_present).sum(), (is_open & ~is_present).sum()
        # Feeds omit rows more often than they add spurious ones, so extra rows weigh more.
        if (
            matched_holidays >= _MIN_HOLIDAYS
            and extra_rows <= matched_holidays / 5
            and missing_rows <= matched_holidays / 3
        ):
            error_rates[code] = (2 * extra_rows + missing_rows) / matched_holidays
            if error_rates[code] == 0:
                break
    return min(error_rates, key=error_rates.__getitem__, default=None)
