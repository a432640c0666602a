"""Comparison and parsing of bar times: the date of a daily bar, or the instant at which an intraday bar ends."""

from datetime import UTC, date, datetime
from typing import Annotated

from pydantic import BeforeValidator

_EPOCH = date(1970, 1, 1)
MAX_SORT_KEY = 2**62


def to_sort_key(time: date) -> int:
    """Return the time number of `time`. `date.min` and `date.max` bound both dates and instants."""
    if isinstance(time, datetime):
        return int(time.timestamp())
    return MAX_SORT_KEY if time == date.max else (time - _EPOCH).days


def to_elapsed_seconds(time: date) -> int:
    """Return the Unix time of an instant or of a date's start, to order the bars of daily and intraday models."""
    return to_sort_key(time) * (1 if isinstance(time, datetime) else 86_400)


def to_utc_date(time: date) -> date:
    return time.astimezone(UTC).date() if isinstance(time, datetime) else time


def is_in_future(time: date, now: datetime) -> bool:
    """Return whether the instant `time` is after `now`, or the date `time` has not begun in UTC."""
    return time > (now if isinstance(time, datetime) else now.astimezone(UTC).date())


def parse_time(text: str) -> date:
    """Parse an ISO date or timestamp. Raises `ValueError`."""
    return date.fromisoformat(text) if len(text) <= len("YYYY-MM-DD") else datetime.fromisoformat(text)


# A request's date or timestamp. For a daily model a timestamp means its date, and for an intraday model a date means
# its whole trading day.
TimeBound = Annotated[
    date | datetime,
    BeforeValidator(lambda value: parse_time(value) if isinstance(value, str) else value),
]
