"""`BarClock`: the length of a market's bars and its local time, which relate instants to dates and times of day."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from regimes.arrays import IntArray
from regimes.constants import SECONDS_PER_DAY
from regimes.data.days import index_to_days, parse_date, to_day_number
from regimes.data.times import MIN_INSTANT, is_intraday, to_time, to_time_index, to_unix_seconds
from regimes.errors import RegimesError, Remedy

_UNIT_SECONDS = {"min": 60, "m": 60, "h": 3600, "d": SECONDS_PER_DAY}
_MAX_SCALAR_CONVERSIONS = 40  # beyond which pandas converts zones faster than `zoneinfo`
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_bar(bar: str) -> int:
    """Return the seconds in a bar length such as `5min`, `1h` or `1d`."""
    match = re.fullmatch(r"([1-9]\d{0,3})(min|m|h|d)", str(bar))
    if not match or SECONDS_PER_DAY % (seconds := int(match[1]) * _UNIT_SECONDS[match[2]]):
        raise RegimesError(
            f"`bar` is {str(bar)[:40]!r}. Use a length from 1min to 1d that divides a day, such as 5min, 30min or 4h.",
            reason="invalid_bar",
            bar=str(bar)[:40],
        )
    return seconds


def is_intraday_bar(bar: str | None) -> bool:
    """Return whether the option `bar` selects bars that are shorter than a day."""
    return bar is not None and parse_bar(bar) < SECONDS_PER_DAY


def format_bar(seconds: int) -> str:
    """Invert `parse_bar`, with the largest unit that fits."""
    unit = next(unit for unit in ("d", "h", "min") if seconds % _UNIT_SECONDS[unit] == 0)
    return f"{seconds // _UNIT_SECONDS[unit]}{unit}"


class BarClock(NamedTuple):
    """The bar length, the exchange's zone, and the seconds from a trading day's midnight to its end."""

    bar_seconds: int = SECONDS_PER_DAY  # also for bars that are longer than a day
    zone: str = "UTC"
    day_end_seconds: int = SECONDS_PER_DAY

    @property
    def is_intraday(self) -> bool:
        return self.bar_seconds < SECONDS_PER_DAY

    @property
    def slot_count(self) -> int:
        """The number of bars in 24 hours."""
        return SECONDS_PER_DAY // self.bar_seconds

    @property
    def sample_scale(self) -> float:
        """The factor on the default training window and warm-up: 1 for daily bars, 2.2 hourly, 6.2 for minutes."""
        return float(self.slot_count**0.25)

    def get_index_times(self, index: pd.Index) -> IntArray:
        """Return the time numbers of an index of this clock's bars."""
        return to_unix_seconds(index) if self.is_intraday else index_to_days(index, "the prices")

    def to_local(self, instants: IntArray) -> IntArray:
        """Return the local times of `instants`, in seconds since 1970."""
        if self.zone == "UTC":
            return instants.astype(np.int64)
        if len(instants) > _MAX_SCALAR_CONVERSIONS:
            return to_unix_seconds(to_time_index(instants, self.zone).tz_localize(None))
        zone = ZoneInfo(self.zone)
        offsets = (datetime.fromtimestamp(instant, zone).utcoffset() or timedelta() for instant in instants.tolist())
        return instants + np.array([offset.total_seconds() for offset in offsets], np.int64)

    def to_instant(self, local_time: int) -> int:
        """Invert `to_local` for one time. A repeated time is its first occurrence."""
        return int((_EPOCH + timedelta(seconds=local_time)).replace(tzinfo=ZoneInfo(self.zone)).timestamp())

    def to_instants(self, local_times: IntArray) -> IntArray:
        """Invert `to_local`. A repeated time is its last occurrence, and a skipped one the end of the clock change."""
        index = pd.DatetimeIndex(local_times.astype("datetime64[s]"))
        is_summer = np.zeros(len(index), np.bool_)
        return to_unix_seconds(index.tz_localize(self.zone, ambiguous=is_summer, nonexistent="shift_forward"))

    def to_trading_days(self, times: IntArray) -> IntArray:
        """Return the day number of the trading day in which each bar ends."""
        if not is_intraday(times):
            return times
        return (self.to_local(times - 1) - self.day_end_seconds) // SECONDS_PER_DAY + 1

    def to_known_instants(self, days: IntArray) -> IntArray:
        """Return the instant by which a value of each of `days` is known: the day's end, both here and in UTC."""
        local_ends = days * SECONDS_PER_DAY + max(self.day_end_seconds, SECONDS_PER_DAY)
        instants: IntArray = np.maximum(self.to_instants(local_ends), (days + 1) * SECONDS_PER_DAY)
        return instants

    def convert_known_times(self, times: IntArray) -> IntArray:
        """Return when values of another market's `times` are known, as time numbers of this clock's kind."""
        if is_intraday(times) == self.is_intraday or not len(times):
            return times
        # The time of a daily close is unknown, so an instant counts from the next day.
        return self.to_known_instants(times) if self.is_intraday else (times - 1) // SECONDS_PER_DAY + 1

    def parse_time(self, value: date | str, side: Literal["start", "end"] = "end") -> date:
        """Return `parse_bound` as a date or a datetime, which is comparable with the times in results."""
        return to_time(self.parse_bound(value, side))

    def compute_slots(self, times: IntArray) -> IntArray:
        """Return the local time of day at which each intraday bar starts, in whole bars since midnight."""
        return self.to_local(times - self.bar_seconds) % SECONDS_PER_DAY // self.bar_seconds

    def parse_bound(self, value: date | str, side: Literal["start", "end"] = "end") -> int:
        """Return the time number of a user's inclusive bound on bars.

        For intraday bars, a date covers its whole trading day, and a timestamp without an offset is in `zone`.
        """
        day = to_day_number(parse_date(value))
        if not self.is_intraday:
            return day
        if len(text := str(value)) <= len("YYYY-MM-DD"):
            day = min(max(day, 40), 2_900_000)  # Keeps `date.min` and `date.max` in the range of instants.
            local_time = (day - (side == "start")) * SECONDS_PER_DAY + self.day_end_seconds
            return self.to_instant(local_time) + (side == "start")
        if (time := datetime.fromisoformat(text)).tzinfo is None:
            time = time.replace(tzinfo=ZoneInfo(self.zone))
            if time.utcoffset() != time.replace(fold=1).utcoffset():
                raise RegimesError(
                    f"{text} is repeated or skipped by a clock change in {self.zone}. Add its UTC offset.",
                    "invalid_dates",
                    reason="ambiguous_timestamp",
                    value=text,
                    timezone=self.zone,
                )
        return max(int(time.timestamp()), MIN_INSTANT)


DAILY_CLOCK = BarClock()
TIMEZONE_REMEDY = Remedy("timezone", "To state the zone in which the timestamps are written", "ZONE")
