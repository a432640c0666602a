"""The sessions, closes and deadlines of a named calendar."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, lru_cache, partial
from itertools import count, filterfalse, islice
from zoneinfo import ZoneInfo

from dateutil.easter import easter

from regime_service.calendars import exchanges, holiday_coverage
from regimes.data import get_federal_holidays
from regimes.errors import RegimesError

_DAY = timedelta(days=1)
_NEW_YORK = ZoneInfo("America/New_York")
_MONDAY, _TUESDAY, _FRIDAY, _SUNDAY = 0, 1, 4, 6
# Weekdays in both winter and summer time, on which closing times are compared.
_REFERENCE_DAYS = [date(2025, month, day) for month in (1, 7) for day in (14, 15, 16)]


def _get_end_of_day(day: date, zone: ZoneInfo | None = None) -> datetime:
    return datetime.combine(day + _DAY, time(), zone or UTC).astimezone(UTC)


@cache
def _get_global_holidays(year: int) -> frozenset[date]:
    """Return the days on which even currencies and futures may not trade."""
    fixed = [date(year, 1, 1), date(year, 12, 25)]
    return frozenset([*fixed, *(day + _DAY for day in fixed if day.weekday() == _SUNDAY), easter(year) - 2 * _DAY])


@cache
def _get_common_holidays(year: int) -> frozenset[date]:
    """Return the global holidays, and the days around Easter and the year's end on which many markets close."""
    year_end = [date(year, 1, 2), date(year, 12, 24), date(year, 12, 26), date(year, 12, 31)]
    return _get_global_holidays(year) | {easter(year) + _DAY, *year_end}


@cache
def _get_federal_holidays_in(year: int) -> frozenset[date]:
    return frozenset(day for day in get_federal_holidays() if day.year == year)


@dataclass(frozen=True)
class _DailyCalendar:
    """A calendar of daily sessions, defined by functions of the date."""

    is_session: Callable[[date], bool]
    get_close: Callable[[date], datetime | None] = lambda day: None
    # The number of sessions from this date on that may be holidays unknown to the calendar.
    count_grace_sessions: Callable[[date], int] = lambda day: 0
    # Whether a row is optional for this session.
    may_be_closed: Callable[[date], bool] = lambda day: False

    def iter_sessions_after(self, day: date) -> Iterator[date]:
        return filter(self.is_session, (day + step * _DAY for step in count(1)))

    def get_next_due_date(self, day: date) -> date:
        """Return the first date by which a row after `day` must exist."""
        grace_sessions = self.count_grace_sessions(next(self.iter_sessions_after(day)))
        return next(islice(filterfalse(self.may_be_closed, self.iter_sessions_after(day)), grace_sessions, None))

    def has_lag_elapsed(self, lag: int, since: date, day: date) -> bool:
        """Return whether `lag` sessions after `since` have occurred by `day`."""
        return (next(islice(self.iter_sessions_after(since), lag - 1, None)) if lag > 0 else since) <= day


def _build_generic_calendar(
    weekmask: str, get_holidays: Callable[[int], frozenset[date]] = lambda year: frozenset(), grace_sessions: int = 0
) -> _DailyCalendar:
    return _DailyCalendar(
        lambda day: weekmask[day.weekday()] == "1" and day not in get_holidays(day.year),
        count_grace_sessions=lambda day: grace_sessions,
    )


def _build_exchange_calendar(code: str) -> _DailyCalendar:
    first, last = exchanges.get_date_bounds(code)
    fallback = _build_generic_calendar(exchanges.get_weekmask(code), _get_common_holidays)

    def get_close(day: date) -> datetime | None:
        return exchanges.get_decade_closes(code, day.year // 10).get(day) if first <= day <= last else None

    return _DailyCalendar(
        lambda day: get_close(day) is not None if first <= day <= last else fallback.is_session(day),
        get_close,
        lambda day: 0 if has_known_holidays(code, day) else 1,
        partial(holiday_coverage.may_be_closed, code),
    )


def _is_new_york_session(day: date) -> bool:
    return _get_daily_calendar("XNYS").is_session(day)


_DAILY_CALENDARS = {
    "24/7": _DailyCalendar(lambda day: True, _get_end_of_day),
    "24/5": _build_generic_calendar("1111100", _get_global_holidays),
    "weekdays": _build_generic_calendar("1111100", _get_common_holidays, grace_sessions=1),
    "sunday_thursday": _build_generic_calendar("1111001", grace_sessions=1),
    "irregular": _build_generic_calendar("1111100", _get_common_holidays, grace_sessions=10),
    "us_bonds": _DailyCalendar(lambda day: _is_new_york_session(day) and day not in _get_federal_holidays_in(day.year)),
    "us_end_of_day": _DailyCalendar(
        _is_new_york_session, lambda day: _get_end_of_day(day, _NEW_YORK) if _is_new_york_session(day) else None
    ),
}
_MONTHS_PER_PERIOD = {"monthly": 1, "quarterly": 3, "yearly": 12}
PERIODIC_CALENDARS = ("weekly", *_MONTHS_PER_PERIOD)
BUILT_IN_CALENDARS = (*_DAILY_CALENDARS, *PERIODIC_CALENDARS)


def validate_calendar(name: str) -> None:
    """Raise `RegimesError` unless `name` is an exchange's code or alias, or a built-in calendar.

    Parameters
    ----------
    name : str
        An exchange's code or alias, or one of `BUILT_IN_CALENDARS`.
    """
    if name not in BUILT_IN_CALENDARS and not exchanges.is_exchange(name):
        raise RegimesError(
            f"There is no calendar named {name[:40]!r}. Use an exchange's code, such as XNYS, XLON or XTKS, "
            f"or one of: {', '.join(BUILT_IN_CALENDARS)}.",
            "unknown_calendar",
            calendar=name[:40],
            choices=BUILT_IN_CALENDARS,
        )


@cache
def _get_daily_calendar(name: str) -> _DailyCalendar:
    validate_calendar(name)
    return _DAILY_CALENDARS.get(name) or _build_exchange_calendar(name)


def _get_next_period(name: str, day: date) -> tuple[date, date]:
    """Return the likely label and the last day of the next period. The label `day` may be a period's start or end."""
    if name == "weekly":
        label = day + 7 * _DAY
        # A holiday moves a label from Monday to Tuesday, or from Friday to Thursday.
        last_weekday = _SUNDAY if day.weekday() in (_MONDAY, _TUESDAY) else max(_FRIDAY, day.weekday())
        return label, label + (last_weekday - day.weekday()) * _DAY
    months = _MONTHS_PER_PERIOD[name]
    first_month = ((day.year * 12 + day.month - 1) // months + 1) * months
    start, stop = (date(month // 12, month % 12 + 1, 1) for month in (first_month, first_month + months))
    return (start if day.day <= 15 else stop - _DAY), stop - _DAY


def is_session(name: str, day: date) -> bool:
    """Return whether the daily calendar `name` expects a bar on `day`.

    Parameters
    ----------
    name : str
        An exchange's code or alias, or one of `BUILT_IN_CALENDARS`.
    day : date
        The date of a bar.
    """
    return _get_daily_calendar(name).is_session(day)


def has_known_holidays(name: str, day: date) -> bool:
    """Return whether the calendar `name` is an exchange whose holiday list covers `day`.

    Parameters
    ----------
    name : str
        An exchange's code or alias, or one of `BUILT_IN_CALENDARS`.
    day : date
        The date of a bar.
    """
    if name in BUILT_IN_CALENDARS:
        return False
    first, last = holiday_coverage.get_holiday_coverage(name)
    return first <= day <= last


def get_next_session(name: str, day: date) -> date:
    """Return the first date after `day` that can have a bar; for a periodic calendar, the next period's last day.

    Parameters
    ----------
    name : str
        An exchange's code or alias, or one of `BUILT_IN_CALENDARS`.
    day : date
        The date of a bar.
    """
    if name in PERIODIC_CALENDARS:
        return _get_next_period(name, day)[1]
    return next(_get_daily_calendar(name).iter_sessions_after(day))


def get_session_close(name: str, day: date) -> datetime | None:
    """Return the close of `day` in UTC, or None if it is not a session or the calendar has no closing time.

    Parameters
    ----------
    name : str
        An exchange's code or alias, or one of `BUILT_IN_CALENDARS`.
    day : date
        The date of a bar.
    """
    return None if name in PERIODIC_CALENDARS else _get_daily_calendar(name).get_close(day)


@lru_cache(maxsize=4096)
def next_close(name: str, day: date) -> datetime:
    """Return the time by which the bar after `day` is complete.

    Parameters
    ----------
    name : str
        An exchange's code or alias, such as ``XNYS``, or one of `BUILT_IN_CALENDARS`.
    day : date
        The date of the last bar.

    Returns
    -------
    datetime
        In UTC. A calendar without closing times uses midnight UTC, and one without a holiday list allows for one
        unknown holiday.
    """
    if name in PERIODIC_CALENDARS:
        due_date = _get_next_period(name, day)[1]
    else:
        due_date = _get_daily_calendar(name).get_next_due_date(day)
    return get_session_close(name, due_date) or _get_end_of_day(due_date)


def get_earliest_next_close(name: str, day: date) -> datetime:
    """Return `next_close` without its allowance for unknown holidays: the time to start polling for the next bar.

    Parameters
    ----------
    name : str
        An exchange's code or alias, or one of `BUILT_IN_CALENDARS`.
    day : date
        The date of a bar.
    """
    session = get_next_session(name, day)
    return get_session_close(name, session) or _get_end_of_day(session)


def get_pending_close(name: str, day: date, now: datetime) -> datetime | None:
    """Return when the bar labelled `day` will be complete, if it is known to be incomplete at `now`.

    Parameters
    ----------
    name : str
        An exchange's code or alias, or one of `BUILT_IN_CALENDARS`.
    day : date
        The date of a bar.
    now : datetime
        The current time, with a time zone.
    """
    if name in ("weekly", "monthly"):
        end = next_close(name, day - 7 * _DAY if name == "weekly" else day.replace(day=1) - _DAY)
        has_sessions_left = _get_daily_calendar("24/5").get_next_due_date(max(day, now.date() - _DAY)) < end.date()
        return end if has_sessions_left else None
    close = get_session_close(name, day)
    return close if close and close > now else None


@cache
def closes_before_new_york(name: str) -> bool:
    """Return whether the calendar `name` may close before New York does. True if it has no closing time."""
    closes = {day: close for day in _REFERENCE_DAYS if (close := get_session_close(name, day))}
    return not closes or any(close < datetime.combine(day, time(16), _NEW_YORK) for day, close in closes.items())


def closes_after(name: str | None, other: str) -> bool:
    """Return whether the calendar `name` is known to be still open when the calendar `other` closes.

    Parameters
    ----------
    name : str
        An exchange's code or alias, or one of `BUILT_IN_CALENDARS`.
    other : str
        The name of the calendar to compare with.
    """
    pairs = [(get_session_close(name, day), get_session_close(other, day)) for day in _REFERENCE_DAYS] if name else []
    return any(close and other_close and close > other_close for close, other_close in pairs)


@lru_cache(maxsize=4096)
def is_late(input_calendar: str, last_row: date, price_calendar: str, day: date, lag: int) -> bool:
    """Return whether an input's next row should have been known at a price bar's close.

    Parameters
    ----------
    input_calendar, price_calendar : str
        The calendars of the input and of the prices.
    last_row : date
        The date of the input's last row.
    day : date
        The date of the price bar.
    lag : int
        The input's lag in trading days. It must have elapsed in both calendars, since nothing is published on the
        input's holidays or read on the prices' holidays.

    Returns
    -------
    bool
    """
    weekdays = _get_daily_calendar("24/5")
    prices = weekdays if price_calendar in PERIODIC_CALENDARS else _get_daily_calendar(price_calendar)
    if input_calendar in PERIODIC_CALENDARS:
        label, end = _get_next_period(input_calendar, last_row)
        return end < day and all(calendar.has_lag_elapsed(lag, label, day) for calendar in (prices, weekdays))
    source = _get_daily_calendar(input_calendar)
    due_date = source.get_next_due_date(last_row)
    published_at, read_at = source.get_close(due_date), prices.get_close(day)
    if published_at and read_at and published_at > read_at:
        return False
    return source.has_lag_elapsed(lag, due_date, day) and prices.has_lag_elapsed(lag, due_date, day)
