"""Time numbers: the integer axis on which arrays hold the times of bars.

A daily or longer bar has its day number, and an intraday bar the Unix time of its end, in seconds. The two ranges are
disjoint, so a number is converted without context. `BarClock` converts between the two kinds.
"""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Vector
from regimes.constants import SECONDS_PER_DAY
from regimes.data.days import index_to_days, to_date, to_date_index, to_day_number

MIN_INSTANT = 3_000_000  # above the day number of `date.max`; as an instant, 1970-02-04


def is_intraday(times: IntArray) -> bool:
    """Return whether the time numbers `times` are instants."""
    return len(times) > 0 and bool(times[-1] >= MIN_INSTANT)


def to_time(number: int | np.integer) -> date:
    """Return the date, or the datetime in UTC, of a time number."""
    return to_date(number) if number < MIN_INSTANT else datetime.fromtimestamp(int(number), UTC)


def to_time_number(time: date) -> int:
    """Invert `to_time`. A time that a user gave needs `BarClock.parse_bound` instead."""
    return int(time.timestamp()) if isinstance(time, datetime) and time.tzinfo else to_day_number(time)


def to_time_index(times: IntArray, zone: str = "UTC") -> pd.DatetimeIndex:
    """Return an index of naive dates, or of instants in `zone`."""
    if not is_intraday(times):
        return to_date_index(times)
    return pd.DatetimeIndex(times.astype("datetime64[s]"), name="date", tz="UTC").tz_convert(zone)


def format_times(times: IntArray) -> list[str]:
    """Return time numbers as JSON writes them: `2024-03-01`, or `2024-03-01T15:00:00Z`."""
    stamps = times.astype("datetime64[s]" if is_intraday(times) else "datetime64[D]")
    texts: list[str] = np.datetime_as_string(stamps, timezone="UTC").tolist()
    return texts


def to_unix_seconds(index: pd.Index) -> IntArray:
    """Return the whole seconds since 1970 of `index`: in UTC if it has a zone, and otherwise as written."""
    return np.asarray(index.array, "datetime64[s]").view(np.int64)


def has_intraday_rows(index: pd.Index) -> bool:
    """Return whether `index` has timestamps of which over a quarter follow the previous one within 12 hours."""
    if not isinstance(index, pd.DatetimeIndex) or len(index) < 2:
        return False
    values = (index.tz_convert(None) if index.tz else index).values
    intervals = values[1:] - values[:-1]
    is_short = (intervals > np.timedelta64(0, "s")) & (intervals <= np.timedelta64(12, "h"))
    return bool(4 * np.count_nonzero(is_short) > len(intervals))


def index_to_times(index: pd.Index, subject: str) -> IntArray:
    """Return the time numbers of a result's `index`: instants if it has a zone and intraday rows, otherwise days."""
    if isinstance(index, pd.DatetimeIndex) and index.tz and has_intraday_rows(index) and index.is_monotonic_increasing:
        return to_unix_seconds(index)
    return index_to_days(index, subject)


def restore_time_axis(instance: object, state: dict[str, Any]) -> None:
    """Unpickle a frozen dataclass whose field `times` release 0.2 named `days`."""
    vars(instance).update({"times" if name == "days" else name: value for name, value in state.items()})


def to_elapsed_days(times: IntArray) -> Vector:
    """Return the days since 1970 of time numbers, with a fraction for instants."""
    return times / (SECONDS_PER_DAY if is_intraday(times) else 1)
