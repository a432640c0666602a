"""Checks of bar dates against a trading calendar. A `calendar` of None means a historical dataset, with no checks."""

from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from regime_service import calendars
from regimes.arrays import Vector
from regimes.data.days import to_date
from regimes.errors import Note

_NEW_YORK_CLOSE = time(16, tzinfo=ZoneInfo("America/New_York"))
_DAYS_PER_YEAR = 366
_MAX_LISTED_DATES = 8


@lru_cache(maxsize=256)
def get_pending_close(calendar: str | None, day: date, now: datetime, *, is_bar: bool) -> datetime | None:
    """Return the time at which the row for `day` is final, or None if that is not after `now`.

    A bar on a calendar with no closing time is final at the New York close.
    """
    if calendar is None:
        return None
    if is_bar and calendar not in calendars.PERIODIC_CALENDARS and calendars.get_session_close(calendar, day) is None:
        close = datetime.combine(day, _NEW_YORK_CLOSE).astimezone(UTC)
        return close if close > now else None
    return calendars.get_pending_close(calendar, day, now)


@lru_cache(maxsize=4096)
def is_market_closed(calendar: str | None, day: date) -> bool:
    if calendar is None or calendar in calendars.PERIODIC_CALENDARS:
        return False
    return calendars.has_known_holidays(calendar, day) and not calendars.is_session(calendar, day)


def follows_calendar(calendar: str | None, days: Vector, before: date) -> bool:
    """Return whether the market was open on each of `days` in the year up to `before`."""
    start = before - timedelta(_DAYS_PER_YEAR)
    return not any(
        is_market_closed(calendar, day) for day in map(to_date, days[-_DAYS_PER_YEAR:]) if start < day < before
    )


def report_missing_sessions(calendar: str | None, days: Vector, since: float) -> list[Note]:
    """Return a note on the sessions that `days` lacks, if any, from the row before `since` and within the last year."""
    if calendar is None or calendar in calendars.PERIODIC_CALENDARS or not len(days):
        return []
    start = max(days[max(int(np.searchsorted(days, since)) - 1, 0)], days[-1] - _DAYS_PER_YEAR)
    missing = [
        day
        for day in map(to_date, np.setdiff1d(np.arange(start, days[-1]), days).astype(np.int64))
        if (calendar == "24/7" or calendars.has_known_holidays(calendar, day)) and calendars.is_session(calendar, day)
    ]
    if not missing:
        return []
    if len(missing) > _MAX_LISTED_DATES:
        text = (
            f"{len(missing)} trading days of {calendar} have no row, the first {missing[0]} and the last {missing[-1]}."
        )
    else:
        text = f"These trading days of {calendar} have no row: {', '.join(map(str, missing))}."
    return [Note(text, "missing_sessions", calendar=calendar, dates=missing)]
