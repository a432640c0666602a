"""Cached access to exchange_calendars, which is imported on first use."""

from datetime import UTC, date, datetime
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from exchange_calendars import aliases_to_names
lazy from exchange_calendars.calendar_utils import _default_calendar_factories

# If exchanges share their holidays or time zone, the first of these is the most likely source of a file.
_PREFERRED = ("XNYS", "XLON", "XETR", "XPAR", "XTKS", "XHKG", "XTSE", "XASX", "XSWX", "XSHG", "XBOM", "XCBF", "XBRU")
# These are open on nearly every weekday, so their holidays cannot identify them.
_UNIDENTIFIABLE = ("24/5", "24/7", "us_futures", "CMES", "IEPA")
# Seoul's lunar rules take longer to evaluate than all the others together.
_SLOWEST = "XKRX"
_MIN_DATE, _MAX_DATE = date(1900, 1, 1), date(2199, 12, 31)


@cache
def _get_calendar_classes() -> dict[str, Any]:
    """Return the calendar class of each code and alias."""
    classes = _default_calendar_factories
    return {**classes, **{alias: classes[code] for alias, code in aliases_to_names().items()}}


@cache
def _get_rules(code: str) -> Any:
    """Return an uninitialized calendar, which has the rules. `__init__` evaluates every holiday from 1970 to 2200."""
    return object.__new__(_get_calendar_classes()[code])


def is_exchange(code: str) -> bool:
    return code in _get_calendar_classes()


def resolve_exchange_code(alias: str) -> str:
    return str(_get_rules(alias).name)


@cache
def list_exchanges() -> tuple[str, ...]:
    """Return the codes of the exchanges that a file's dates can identify, most likely first."""
    codes = set(map(resolve_exchange_code, _get_calendar_classes())) & _get_calendar_classes().keys()
    return (*_PREFERRED, *sorted(codes - {*_PREFERRED, *_UNIDENTIFIABLE, _SLOWEST}), _SLOWEST)


def find_exchange_in_zone(zone: str) -> str | None:
    """Find the main exchange in a time zone.

    Parameters
    ----------
    zone : str
        An IANA time zone name, such as ``Europe/London``.

    Returns
    -------
    str or None
        The exchange's code, if there is one.
    """
    return next((code for code in list_exchanges() if str(_get_rules(code).tz) == zone), None)


@cache
def get_date_bounds(code: str) -> tuple[date, date]:
    """Return the first and last dates for which exchange_calendars provides sessions."""
    first, last = _get_rules(code).bound_min(), _get_rules(code).bound_max()
    return (first.date() if first else _MIN_DATE, last.date() if last else _MAX_DATE)


def get_weekmask(code: str) -> str:
    """Return the current trading week, as seven digits starting with Monday."""
    return str(_get_rules(code).weekmask)


@lru_cache(maxsize=256)
def get_decade_closes(code: str, decade: int) -> dict[date, datetime]:
    """Return each session's close in UTC, including early closes. `decade` is ``year // 10``."""
    first, last = get_date_bounds(code)
    start, end = max(first, date(decade * 10, 1, 1)), min(last, date(decade * 10 + 9, 12, 31))
    closes = _get_calendar_classes()[code](start=start.isoformat(), end=end.isoformat()).closes
    return {day.date(): close.to_pydatetime().astimezone(UTC) for day, close in closes.items()}


@lru_cache(maxsize=512)
def _get_holidays(code: str, first_year: int, last_year: int) -> NDArray[np.datetime64]:
    rules = _get_rules(code)
    days, regular = list(rules.adhoc_holidays), rules.regular_holidays
    if regular is not None:
        days.extend(regular.holidays(f"{first_year}-01-01", f"{last_year}-12-31"))
    return np.array([pd.Timestamp(day).date() for day in days], dtype="datetime64[D]")


def classify_trading_days(code: str, days: NDArray[np.datetime64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return two masks of the sorted `days`: those in the trading week, and those on which the exchange is open."""
    in_week = np.is_busday(days, weekmask=get_weekmask(code))
    for start, end, weekmask in _get_rules(code).special_weekmasks or ():
        in_period = (days >= np.datetime64(start or _MIN_DATE, "D")) & (days <= np.datetime64(end or _MAX_DATE, "D"))
        in_week[in_period] = np.is_busday(days[in_period], weekmask=weekmask)
    return in_week, in_week & ~np.isin(days, _get_holidays(code, days[0].item().year, days[-1].item().year))
