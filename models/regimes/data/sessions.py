"""Trading sessions, learned from the bars of recent weeks: which pauses are outages, and when the next bar is due.

No exchange calendar is used, so that the library and the service agree, and no later bar is read. A local day is a bit
mask of the five-minute cells in which its bars start. A cell is expected on a weekday if most of the last three such
weekdays had it.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, reduce
from operator import or_
from statistics import median

import numpy as np

from regimes.arrays import IntArray
from regimes.constants import SECONDS_PER_DAY
from regimes.data.clock import BarClock
from regimes.data.spacing import MAX_HOLIDAY_WEEKDAYS, Gap, count_elapsed_bars, find_gaps
from regimes.data.times import to_time_number
from regimes.results.filter_state import PriceFeatureState, SessionDay

_CELL_SECONDS, _CELLS_PER_DAY = 300, 288
_HISTORY_DAYS = 21
_MAX_SHARED_BAR_COUNT = 64
_CLOCK_CHANGE_SECONDS = 3600  # by which a session moves if the clock's zone is not the exchange's
_MIN_OUTAGE_SECONDS, _MIN_BREAK_CELLS = 1800, 6
_OPENING_TOLERANCE_CELLS = 14  # After a holiday, a market may open about an hour early or late.
_MIN_NO_TRADE_RATE, _OUTAGE_SIGNIFICANCE = 0.005, 1e-6  # so an outage has at least three bars
_MIN_BREAK_SECONDS = np.array([1800, 4 * 3600, 30 * 3600])  # of `Break.LUNCH`, `NIGHT` and `WEEKEND`


class Break(IntEnum):
    """The pause in trading before a bar. A holiday counts as a weekend."""

    NONE = 0
    LUNCH = 1
    NIGHT = 2
    WEEKEND = 3


@dataclass(frozen=True)
class Timeline:
    """The position of T bars in their sessions. Daily and longer bars have only `steps` and `gaps`."""

    clock: BarClock
    steps: IntArray  # the bars elapsed since the previous bar: 1, except after a gap
    gaps: list[Gap]
    slots: IntArray | None = None  # see `BarClock.compute_slots`
    breaks: IntArray | None = None  # the `Break` before each bar
    next_times: IntArray | None = None  # the end of the next bar, as expected at each close
    next_slots: IntArray | None = None
    next_breaks: IntArray | None = None
    sessions: tuple[SessionDay, ...] = ()  # the state after the last bar


class _SessionHistory:
    """The masks and bar counts of the latest local days with bars, of which the last may be incomplete."""

    def __init__(self, clock: BarClock, sessions: tuple[SessionDay, ...]) -> None:
        self._bar_seconds, self._stride = clock.bar_seconds, max(clock.bar_seconds, _CELL_SECONDS)
        self.days = [session.day for session in sessions]
        self.masks = [int(session.cells, 16) for session in sessions]
        self.counts = [session.bar_count for session in sessions]
        self._expected: dict[int, int] = {}

    def to_state(self) -> tuple[SessionDay, ...]:
        return tuple(map(SessionDay, self.days, map("{:x}".format, self.masks), self.counts, strict=True))

    def start_day(self, day: int) -> None:
        for column, value in ((self.days, day), (self.masks, 0), (self.counts, 0)):
            column.append(value)
            del column[: -_HISTORY_DAYS - 1]
        self._expected = {}

    def _find_similar_days(self, day: int) -> list[int]:
        """Return the indices of up to three complete days that show what to expect on `day`; none if it is closed."""
        complete = range(len(self.days) - 1)
        same_weekday = [index for index in complete if (day - self.days[index]) % 7 == 0]
        if self.days[-1] - self.days[0] > 14:
            return same_weekday[-3:] if len(same_weekday) > 1 else []
        # The first day may be incomplete, and until a weekend has passed, the market is assumed to close on it.
        is_known = self.days[-1] - self.days[0] > 7 or (day + 3) % 7 >= 5
        return same_weekday if same_weekday and is_known else [] if (day + 3) % 7 >= 5 else list(complete[-3:])

    def get_expected_cells(self, day: int) -> int:
        if (weekday := day % 7) not in self._expected:
            masks = [self.masks[index] for index in self._find_similar_days(day)]
            if len(masks) == 3:
                masks = [masks[0] & masks[1], masks[0] & masks[2], masks[1] & masks[2]]
            self._expected[weekday] = reduce(or_, masks, 0)
        return self._expected[weekday]

    def predict_start(self, local_end: int) -> int:
        """Return the local start of the bar after the one that ends at `local_end`."""
        day, second = divmod(local_end, SECONDS_PER_DAY)
        cell = second // _CELL_SECONDS
        if self.get_expected_cells(day) >> cell & 1:
            return local_end
        # A session that is running outside the expected hours continues, except for one bar after its usual close,
        # which a late closing trade creates.
        day, cell = divmod((local_end - self._bar_seconds) // _CELL_SECONDS, _CELLS_PER_DAY)
        previous_day, previous_cell = divmod(
            day * _CELLS_PER_DAY + cell - self._stride // _CELL_SECONDS, _CELLS_PER_DAY
        )
        if not (self.get_expected_cells(day) >> cell | self.get_expected_cells(previous_day) >> previous_cell) & 1:
            return local_end
        cell += 1  # A session's short last bar, if stamped at its end, seems to start within the previous one.
        for offset in range(8):
            if later := self.get_expected_cells(day + offset) >> cell:
                return (day + offset) * SECONDS_PER_DAY + (cell + (later & -later).bit_length() - 1) * _CELL_SECONDS
            cell = 0
        return local_end

    def count_missing_bars(self, local_end: int, local_start: int) -> int:
        """Return the number of bars that an outage from `local_end` to `local_start` lost, or 0 for another pause."""
        first_day, first_cell = divmod(-(-local_end // _CELL_SECONDS), _CELLS_PER_DAY)
        last_day, last_cell = divmod(local_start // _CELL_SECONDS, _CELLS_PER_DAY)
        masks = [self.get_expected_cells(day) for day in range(first_day, last_day + 1)]
        if not masks or len(self.days) < 3:
            return 0
        masks[-1] &= (1 << last_cell) - 1
        masks[0] &= -1 << first_cell
        missing_seconds = sum(mask.bit_count() for mask in masks) * self._stride
        if missing_seconds < _MIN_OUTAGE_SECONDS:
            return 0
        missing_count = missing_seconds // self._bar_seconds
        includes_closure = local_start - local_end > missing_seconds + self._stride
        if includes_closure and missing_seconds <= _CLOCK_CHANGE_SECONDS:
            return 0
        is_short = sum(map(bool, masks[1:-1])) <= MAX_HOLIDAY_WEEKDAYS
        if is_short and self._is_near_opening(last_cell, _OPENING_TOLERANCE_CELLS if includes_closure else 2):
            return 0  # an early close or a holiday
        if not (similar := self._find_similar_days(first_day) or self._find_similar_days(last_day)):
            return missing_count
        capacity = reduce(or_, (self.masks[index] for index in similar)).bit_count() * self._stride / self._bar_seconds
        no_trade_rate = max(1 - median(self.counts[index] for index in similar) / capacity, _MIN_NO_TRADE_RATE)
        return missing_count if no_trade_rate**missing_count < _OUTAGE_SIGNIFICANCE else 0

    def _is_near_opening(self, cell: int, tolerance: int) -> bool:
        """Return whether several recent days resumed trading after a break within `tolerance` cells of `cell`."""
        stride, count = self._stride // _CELL_SECONDS, 0
        nearby = ((1 << 2 * tolerance + 1) - 1) << _CELLS_PER_DAY + cell - tolerance
        for index in range(1, len(self.days)):
            previous = self.masks[index - 1] if self.days[index - 1] == self.days[index] - 1 else 0
            cells = self.masks[index] << _CELLS_PER_DAY | previous
            continued = reduce(or_, (cells << shift for shift in range(1, max(stride, _MIN_BREAK_CELLS) + 1)))
            count += bool(cells & ~continued & nearby)
        return count >= (2 if len(self.days) > 14 else 1)


def build_timeline(
    times: IntArray, clock: BarClock, periods_per_year: float, state: PriceFeatureState | None = None
) -> Timeline:
    """Return the timeline of the bars at `times`, which follow the bar of `state`."""
    first_time = [to_time_number(state.day)] if state else times[:1] - clock.bar_seconds * clock.is_intraday
    all_times = np.concatenate((first_time, times))
    if not clock.is_intraday:
        steps = count_elapsed_bars(all_times, periods_per_year)
        return Timeline(clock, steps, find_gaps(all_times, steps))
    build = _build_shared_timeline if state and len(times) <= _MAX_SHARED_BAR_COUNT else _build_intraday_timeline
    return build(all_times.astype(np.int64).tobytes(), clock, state.sessions if state else ())


def _build_intraday_timeline(time_bytes: bytes, clock: BarClock, sessions: tuple[SessionDay, ...]) -> Timeline:
    """Return the timeline of the int64 times in `time_bytes`, except the first, after which `sessions` is the state."""
    all_times = np.frombuffer(time_bytes, np.int64)
    times, history, bar_seconds = all_times[1:], _SessionHistory(clock, sessions), clock.bar_seconds
    all_starts = clock.to_local(all_times - bar_seconds)
    local_starts, pauses = all_starts[1:], np.diff(all_times) - bar_seconds
    steps, next_times, next_starts = np.ones(len(times), np.int64), times + bar_seconds, local_starts + bar_seconds
    day, expected_cells = history.days[-1] if history.days else -1, None
    for row, (start, pause) in enumerate(zip(local_starts.tolist(), pauses.tolist(), strict=True)):
        if pause >= _MIN_OUTAGE_SECONDS:
            steps[row] += history.count_missing_bars(int(all_starts[row]) + bar_seconds, start)
        if start // SECONDS_PER_DAY > day:
            day, expected_cells = start // SECONDS_PER_DAY, None
            history.start_day(day)
        if expected_cells is None:
            expected_cells = history.get_expected_cells(day)
        second = start % SECONDS_PER_DAY
        history.masks[-1] |= 1 << second // _CELL_SECONDS
        history.counts[-1] += 1
        if expected_cells >> (second + bar_seconds) // _CELL_SECONDS & 1:
            continue
        if (next_start := history.predict_start(start + bar_seconds)) != start + bar_seconds:
            next_starts[row] = next_start
            next_times[row] = max(clock.to_instant(next_start) + bar_seconds, times[row] + 1)
    return Timeline(
        clock,
        steps,
        find_gaps(all_times, steps),
        slots=local_starts % SECONDS_PER_DAY // bar_seconds,
        breaks=_classify_pauses(pauses),
        next_times=next_times,
        next_slots=next_starts % SECONDS_PER_DAY // bar_seconds,
        next_breaks=_classify_pauses(next_times - times - bar_seconds),
        sessions=history.to_state(),
    )


_build_shared_timeline = lru_cache(maxsize=64)(_build_intraday_timeline)  # The models of one push share a timeline.


def project_times(clock: BarClock, sessions: tuple[SessionDay, ...], last_time: int, count: int) -> IntArray:
    """Return the expected ends of the `count` intraday bars after `last_time`. Holidays are not foreseen."""
    history, times = _SessionHistory(clock, sessions), [last_time]
    for _ in range(count):
        local_end = int(clock.to_local(np.array([times[-1] - clock.bar_seconds]))[0]) + clock.bar_seconds
        start = history.predict_start(local_end)
        end = (times[-1] if start == local_end else clock.to_instant(start)) + clock.bar_seconds
        times.append(max(end, times[-1] + 1))
    return np.array(times[1:], np.int64)


def describe_bars(clock: BarClock, times: IntArray, previous_time: int) -> tuple[IntArray, IntArray]:
    """Return the slots and breaks of the intraday bars at `times`, which follow the bar at `previous_time`."""
    return clock.compute_slots(times), _classify_pauses(np.diff(times, prepend=previous_time) - clock.bar_seconds)


def _classify_pauses(seconds: IntArray) -> IntArray:
    return np.searchsorted(_MIN_BREAK_SECONDS, seconds, side="right")
