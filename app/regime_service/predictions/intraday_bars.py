"""An intraday model's finished bars, made from the stored rows of its dataset."""

from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime_service.spec import ModelSpec
from regime_service.store.datasets import Points
from regime_service.store.series import (
    CONFIRMED_VERDICT,
    PointsByColumn,
    drop_missing,
    get_series_columns,
    reduce_points,
)
from regimes.data.clock import BarClock
from regimes.data.intraday import create_clock, round_up_to_grid
from regimes.data.times import to_time, to_time_number


class BarProgress(NamedTuple):
    """How far the stored rows of a model reach beyond its bars that have a close."""

    last_finished: int = 0  # the end of the last finished bar, even if it had no trade
    due_at: datetime | None = None  # when the running bar counts as finished, if no further row arrives


def get_clock(spec: ModelSpec) -> BarClock:
    """Return the bar length and local time of a resolved `spec`."""
    return _create_clock(spec.bar, spec.timezone, spec.day_end)


def get_trading_day(spec: ModelSpec, time: date) -> date:
    """Return the date of the trading day of the bar at `time`."""
    return to_time(get_clock(spec).to_trading_days(np.array([to_time_number(time)]))[0]) if spec.is_intraday else time


def get_last_closed_day(spec: ModelSpec, time: date) -> date:
    """Return the last date whose daily values can be known at the bar at `time`."""
    return get_trading_day(spec, time) - timedelta(spec.is_intraday)


@lru_cache(maxsize=256)
def _create_clock(bar: str | None, timezone: str | None, day_end: str | None) -> BarClock:
    return create_clock(pd.Index([]), bar, timezone, day_end)


def aggregate_points(series: str, rows: PointsByColumn, clock: BarClock) -> dict[str, Points]:
    """Return the value, high, low and verdict of `series` in each bar that has any of its finer `rows`."""

    def reduce_column(points: Points, method: str) -> Points:
        return reduce_points(points, round_up_to_grid(points[:, 0].astype(np.int64), clock), method)

    columns = get_series_columns(series)
    verdicts, values = rows[columns.verdicts], drop_missing(rows[series])
    bars = reduce_column(rows[series], "last")
    if len(values) < len(rows[series]):
        closes = reduce_column(values, "last")
        bars[np.searchsorted(bars[:, 0], closes[:, 0])] = closes
    if len(verdicts):  # A split takes precedence over a confirmation in the same bar.
        is_split = verdicts[:, 1] != CONFIRMED_VERDICT
        by_bar = dict(
            np.concatenate([reduce_column(verdicts[mask], "last") for mask in (~is_split, is_split)]).tolist()
        )
        verdicts = np.array(sorted(by_bar.items()))
    high, low = reduce_column(rows[columns.high], "max"), reduce_column(rows[columns.low], "min")
    return {series: bars, columns.high: high, columns.low: low, columns.verdicts: verdicts}
