"""Lunar and decreed exchange holidays, beyond the last year for which exchange_calendars lists them."""

from datetime import date, timedelta
from functools import cache

lazy import holidays

from regime_service.calendars import exchanges

# Each exchange's country, and the last year with a complete holiday list unless exchange_calendars declares it.
HOLIDAY_COVERAGE: dict[str, tuple[str, int | None]] = {
    "XBKK": ("TH", 2029),
    "XBOM": ("IN", None),
    "XBUE": ("AR", 2019),
    "XDFM": ("AE", None),
    "XHKG": ("HK", None),
    "XIDX": ("ID", 2027),
    "XIST": ("TR", 2049),
    "XKAR": ("PK", 2025),
    "XKLS": ("MY", 2027),
    "XKRX": ("KR", None),
    "XPHS": ("PH", 2027),
    "XSAU": ("SA", None),
    "XSES": ("SG", None),
    "XSHG": ("CN", None),
    "XTAI": ("TW", 2027),
    "XTKS": ("JP", 2040),
}
# Margins in days: a lunar date can shift by a day, and closures are extended to a weekend. They are longest around a
# multi-day festival, such as Eid or the lunar new year.
_HOLIDAY_MARGIN, _FESTIVAL_MARGIN = 1, 3


@cache
def get_holiday_coverage(code: str) -> tuple[date, date]:
    """Return the first and last dates for which all of the exchange's holidays are known."""
    first, last = exchanges.get_date_bounds(code)
    _, year = HOLIDAY_COVERAGE.get(exchanges.resolve_exchange_code(code), (None, None))
    return first, date(year, 12, 31) if year else last


def may_be_closed(code: str, day: date) -> bool:
    """Return whether `day` is beyond the exchange's holiday list, and on or near a public holiday of its country."""
    country, _ = HOLIDAY_COVERAGE.get(exchanges.resolve_exchange_code(code), (None, None))
    return (
        country is not None
        and day > get_holiday_coverage(code)[1]
        and day in _get_days_near_holidays(country, day.year)
    )


@cache
def _get_days_near_holidays(country: str, year: int) -> frozenset[date]:
    public_holidays = set(holidays.country_holidays(country, years=(year - 1, year, year + 1)))
    nearby_days: set[date] = set()
    for day in public_holidays:
        margin = _FESTIVAL_MARGIN if public_holidays & {day - timedelta(1), day + timedelta(1)} else _HOLIDAY_MARGIN
        nearby_days.update(day + timedelta(offset) for offset in range(-margin, margin + 1))
    return frozenset(nearby_days)
