"""Dates a caller's rows at the ends of their periods, when their values are known."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from regimes.data.days import index_to_days, parse_date, to_date, to_date_index, to_day_number
from regimes.data.periods import (
    are_period_starts,
    classify_spacing,
    compute_period_ends,
    detect_start_dated_period,
    has_live_row,
)
from regimes.errors import RegimesError

_PERIODS_BY_FREQUENCY = {52.0: "weekly", 12.0: "monthly", 4.0: "quarterly", 1.0: "yearly"}


class RedatedPrices(NamedTuple):
    """Prices on their closing dates, and the function that moves a date in the same way, if any row has moved."""

    prices: pd.DataFrame
    move_date: Callable[[date], date] | None = None


def convert_period_index[Data: (pd.Series, pd.DataFrame)](data: Data) -> Data:
    """Replace a `PeriodIndex` with the last day of each period. Other data is returned unchanged."""
    if not isinstance(index := data.index, pd.PeriodIndex):
        return data
    return data.set_axis(index.to_timestamp(how="end").normalize().rename(index.name))


def find_ended_period(day: date, periods_per_year: float) -> str | None:
    """Return the period of bars at this frequency if `day` is the last calendar day of one, and otherwise None."""
    if (period := _PERIODS_BY_FREQUENCY.get(periods_per_year)) is None:
        return None
    return period if (day.isoweekday() == 7 if period == "weekly" else (day + timedelta(1)).day == 1) else None


def redate_prices(
    prices: pd.DataFrame, dated: Literal["start", "end"] | None, period_before: str | None = None
) -> RedatedPrices:
    """Move start-dated weeks, months, quarters or years to their last days, and drop a period that has a live row.

    `period_before` is the period of earlier bars that are dated at its ends, which a single row cannot show.
    """
    if dated not in (None, "start", "end"):
        raise RegimesError(f"`dated` is {dated!r}. Use 'end' or None.", reason="invalid_dated", dated=str(dated))
    if isinstance(prices.index, pd.PeriodIndex):
        return RedatedPrices(convert_period_index(prices))
    if dated == "end" or not isinstance(prices.index, pd.DatetimeIndex) or len(prices) < (1 if period_before else 2):
        return RedatedPrices(prices)
    if abs(prices.index[-1] - prices.index[0]) < pd.Timedelta(days=4) * (len(prices) - 1):  # fast path for daily bars
        return RedatedPrices(prices)
    has_value = prices.notna().any(axis="columns").to_numpy()
    days = index_to_days(prices.index, "the prices")[has_value]
    period = detect_start_dated_period(days)
    if len(days) > 1 and (to_date_index(days).day == 1).all() and (spacing := classify_spacing(days)) != "irregular":
        period = spacing  # Two rows are enough.
    if period_before and len(days) and are_period_starts(days, period_before):
        period = period_before
    if period is None:
        return RedatedPrices(prices)
    ends = compute_period_ends(days, period)
    row_count = len(days) - (has_live_row(days, period) and 1 + int(days[-1] <= ends[-2]))
    is_kept = np.diff(ends, append=ends[-1] + 1)[:row_count] > 0
    index = to_date_index(ends[:row_count][is_kept]).as_unit(prices.index.unit).rename(prices.index.name)

    def move_date(day: date) -> date:
        day_number = to_day_number(parse_date(day))
        return to_date(ends[days == day_number][0]) if day_number in days else day

    redated = prices[has_value][:row_count][is_kept]
    return RedatedPrices(redated.set_axis(index.tz_localize(prices.index.tz, nonexistent="shift_forward")), move_date)
