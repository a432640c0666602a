"""When the next intraday bar is due: sessions are learned from the bars, and a calendar adds holidays and half days."""

import math
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache, reduce
from operator import or_
from statistics import median

import numpy as np

from regime_service.calendars.exchanges import find_exchange_in_zone
from regime_service.calendars.schedule import PERIODIC_CALENDARS, get_session_close, is_session
from regimes.constants import SECONDS_PER_DAY
from regimes.data.clock import BarClock
from regimes.data.days import to_date
from regimes.data.sessions import project_times
from regimes.results.filter_state import SessionDay

_CELL_SECONDS = 300  # of the masks in `SessionDay.cells`
_MAX_CLOSURE_DAYS = 12
_CURRENCY_CLOCK = BarClock(zone="America/New_York", day_end_seconds=17 * 3600)  # A holiday starts on its eve.
_MIN_SHORTER_SESSION_COUNT = 2  # One can be an outage.
_FALSE_STALE_PROBABILITY = 1e-4  # for each bar of a market in which some bars have no trade
_MIN_NO_TRADE_RATE, _MAX_NO_TRADE_RATE = 0.02, 0.9
_MIN_EARLY_CLOSE = timedelta(minutes=61)  # more than a clock change


@lru_cache(maxsize=256)
def select_session_calendar(calendar: str | None, zone: str) -> str:
    """Return `calendar` or, if a short history did not identify an exchange, the exchange in `zone`."""
    if calendar in (None, "weekdays", *PERIODIC_CALENDARS):
        return (zone != "UTC" and find_exchange_in_zone(zone)) or "weekdays"
    return str(calendar)


@lru_cache(maxsize=1024)
def find_early_close(calendar: str, day: date) -> datetime | None:
    """Return the close of `day` if it is earlier than on one of the seven days before."""
    if close := get_session_close(calendar, day):
        for age in map(timedelta, range(1, 8)):
            if (earlier := get_session_close(calendar, day - age)) and earlier + age - close >= _MIN_EARLY_CLOSE:
                return close
    return None


@lru_cache(maxsize=1024)
def get_next_bar_end(
    clock: BarClock, sessions: tuple[SessionDay, ...], calendar: str, last_time: int, *, allows_no_trade: bool = False
) -> datetime:
    """Return the end of the bar after `last_time` or, with `allows_no_trade`, of the last one that may follow it."""
    calendar = select_session_calendar(calendar, clock.zone)
    day_clock, position = _CURRENCY_CLOCK if calendar == "24/5" else clock, 0
    if allows_no_trade:
        position = _count_tolerated_bars(clock.bar_seconds, sessions[:-1])
        position = position or int(_is_closing_bar_optional(clock, sessions, last_time))
    for extra_count in (0, clock.slot_count, _MAX_CLOSURE_DAYS * clock.slot_count):
        times = project_times(clock, sessions, last_time, position + 1 + extra_count)
        days = map(to_date, day_clock.to_trading_days(times).tolist())
        is_open = [_is_open(calendar, day, time - clock.bar_seconds) for day, time in zip(days, times, strict=True)]
        if len(open_times := times[np.array(is_open)]) > position:
            return datetime.fromtimestamp(open_times[position], UTC)
    return datetime.fromtimestamp(times[-1], UTC)


def _is_closing_bar_optional(clock: BarClock, sessions: tuple[SessionDay, ...], last_time: int) -> bool:
    """Return whether the bar after `last_time` is its session's last, and several recent sessions closed without it.

    A closing trade that is stamped just after the close creates such a bar on some days only.
    """
    next_end, following_end = project_times(clock, sessions, last_time, 2).tolist()
    if next_end - last_time > clock.bar_seconds or following_end - next_end <= clock.bar_seconds:
        return False
    starts = clock.to_local(np.array([last_time, next_end]) - clock.bar_seconds)
    last_cell, next_cell = (starts % SECONDS_PER_DAY // _CELL_SECONDS).tolist()
    masks = (int(session.cells, 16) for session in sessions[:-1])
    return sum(mask >> last_cell & ~mask >> next_cell & 1 for mask in masks) >= _MIN_SHORTER_SESSION_COUNT


def _is_open(calendar: str, day: date, start: int) -> bool:
    """Return False on a holiday or after an early close. Weekends are already part of the learned sessions."""
    if day.weekday() < 5 and not is_session(calendar, day):
        return False
    return (close := find_early_close(calendar, day)) is None or start < close.timestamp()


@lru_cache(maxsize=4096)
def _count_tolerated_bars(bar_seconds: int, sessions: tuple[SessionDay, ...]) -> int:
    """Return the longest run of bars without a trade that the complete days `sessions` make plausible."""
    rates, bars_per_cell = [], max(_CELL_SECONDS / bar_seconds, 1)
    for session in sessions:
        masks = [int(other.cells, 16) for other in sessions if (other.day - session.day) % 7 == 0]
        # A clock change moves the cells of a session by an hour, which is not a lack of trades.
        shifted_count = 0 if bar_seconds < _CELL_SECONDS else 3600 // bar_seconds
        capacity = max(reduce(or_, masks).bit_count() - shifted_count, int(session.cells, 16).bit_count())
        rates.append(1 - session.bar_count / (capacity * bars_per_cell))
    if not rates or (rate := median(rates)) < _MIN_NO_TRADE_RATE:
        return 0
    return math.floor(math.log(_FALSE_STALE_PROBABILITY) / math.log(min(rate, _MAX_NO_TRADE_RATE)))
