"""Daily bars and realized variances of a dataset's intraday rows, and the rule for when a trading day is finished."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime

import numpy as np

from regime_service.calendars.intraday import find_early_close, select_session_calendar
from regime_service.ingestion import sessions
from regime_service.schemas.datasets import IntradayLayout
from regime_service.store.datasets import EMPTY_POINTS, Points
from regime_service.store.series import PointsByColumn, drop_missing, get_series_columns, reduce_points
from regimes.arrays import IntArray, Vector
from regimes.constants import SECONDS_PER_DAY
from regimes.data.day_end_inference import assign_days
from regimes.data.days import to_date
from regimes.data.intraday import compute_realized_variances
from regimes.data.times import to_time
from regimes.data.timestamps import Timestamps
from regimes.data.trading_day import TradingDay

_RECENT_DAY_COUNT = 10
_MAX_SHORTFALL_SECONDS = 1800  # A day whose rows stop earlier before its close may have lost its feed.
_LATE_ROW_SECONDS = 60  # how long after the close a day waits for its last row


@dataclass(frozen=True)
class DayAssignment:
    """The trading days of rows that have `layout`, in a dataset with `rule` and `calendar`."""

    layout: IntradayLayout
    rule: TradingDay
    calendar: str | None

    def locate(self, ends: Vector | IntArray) -> tuple[IntArray, IntArray]:
        """Return the day number of each row, and the seconds from that day's start to the row's timestamp."""
        stamps = ends.astype(np.int64) - (self.layout.dated != "end") * self.layout.row_seconds
        offset = self.layout.utc_offset
        timestamps = Timestamps(stamps) if offset is None else Timestamps(stamps + offset, np.full(len(ends), offset))
        days, seconds = assign_days(timestamps, self.rule, np.ones(len(ends), np.bool_))
        return days.view(np.int64), seconds

    def extend_closing_seconds(self, ends: IntArray) -> list[int]:
        """Return `layout.closing_seconds` with the days of the increasing `ends`, except their last."""
        days, seconds = self.locate(ends)
        return [*self.layout.closing_seconds, *seconds[:-1][np.diff(days) > 0].tolist()][-_RECENT_DAY_COUNT:]

    def get_finish_time(self, last_end: int) -> datetime | None:
        """Return when the day whose last row ends at `last_end` is finished, or None if it needs more rows."""
        (day,), (seconds,) = (values.tolist() for values in self.locate(np.array([last_end])))
        closing_seconds = sorted(self.layout.closing_seconds) or [SECONDS_PER_DAY - self.layout.row_seconds]
        shortfall = closing_seconds[3 * len(closing_seconds) // 4] - seconds
        is_naive = self.layout.utc_offset is None
        calendar = select_session_calendar(self.calendar, self.rule.day_end_zone or "UTC")
        if not is_naive and (early_close := find_early_close(calendar, to_date(day))):
            shortfall = min(shortfall, int(early_close.timestamp()) - last_end)
        if shortfall > _MAX_SHORTFALL_SECONDS:
            return None
        wait_seconds = shortfall + _LATE_ROW_SECONDS if shortfall > 0 else 0
        finish_time = datetime.fromtimestamp(last_end + wait_seconds - is_naive * SECONDS_PER_DAY, UTC)
        return sessions.get_pending_close(self.calendar, to_date(day), finish_time, is_bar=True) or finish_time

    def get_lookback_start(self, end: int) -> date:
        """Return a time shortly before the trading day of the row that ends at `end`."""
        seconds = int(self.locate(np.array([end]))[1][0])
        start = end - max(seconds, 0) - self.layout.row_seconds - 3601  # A clock change can lengthen the day.
        is_same_day = len(set(self.locate(np.array([start, end]))[0])) == 1  # A Monday can include its weekend.
        return to_time(start - is_same_day * 2 * SECONDS_PER_DAY)

    def aggregate_days(self, series_names: Iterable[str], rows: PointsByColumn) -> dict[str, Points]:
        """Return the daily values, highs and lows of each of `series_names`."""
        daily = {}
        for series in series_names:
            methods = ({"open": "first", "volume": "sum"}.get(series, "last"), "max", "min")
            for column, method in zip(get_series_columns(series)[:3], methods, strict=True):
                points = drop_missing(rows.get(column, EMPTY_POINTS))
                daily[column] = reduce_points(points, self.locate(points[:, 0])[0], method)
        return daily

    def compute_variances(self, points: Points) -> Points:
        """Return the realized variance of each day that has enough of `points`."""
        if not np.any(points[:, 1] > 0):
            return EMPTY_POINTS
        variances = compute_realized_variances(*self.locate(points[:, 0]), points[:, 1]).dropna()
        return np.column_stack([variances.index.to_numpy(np.float64), variances.to_numpy()])
