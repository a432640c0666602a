"""Rule-based market states. Each label depends only on prices up to its date, so later prices never change it."""

import numpy as np
import pandas as pd

from regimes.chains.choices import LabelFrequency
from regimes.chains.observations import BoolArray
from regimes.data.days import to_date_index
from regimes.data.market import Market
from regimes.errors import RegimesError
from regimes.markov.limits import check_fraction, check_range

CYCLES = ("high_return_low_vol", "high_return_high_vol", "low_return_low_vol", "low_return_high_vol")
TRENDS = ("bull", "bear", "stagnant")

_PANDAS_FREQUENCIES: dict[LabelFrequency, str] = {"daily": "D", "weekly": "W", "monthly": "M"}
_MIN_RETURNS_PER_MONTH = 4
_FALLBACK_WINDOW_BARS = 6


def market_cycles(prices: pd.DataFrame | pd.Series, *, warmup: int = 24) -> pd.DataFrame:
    """Label each complete month by whether its return and volatility are above their medians over all earlier months.

    Parameters
    ----------
    prices : DataFrame or Series
        Dated bars with a ``close`` column, or a dated series of closes.
    warmup : int
        The number of initial months that only determine the thresholds and get no label.

    Returns
    -------
    DataFrame
        One row per month, indexed by the date of its last bar, with the columns:

        - ``state``: "high_return_low_vol", "high_return_high_vol", "low_return_low_vol" or "low_return_high_vol".
        - ``return``: the log return over the month.
        - ``volatility``: the root mean square of the month's log returns per bar, not annualized. For a month with
          fewer than 4 returns, that of the last 6 returns.
        - ``return_threshold``, ``volatility_threshold``: the medians over all earlier months.
    """
    check_range("warmup", warmup, 1, 1200)
    closes = _get_adjusted_closes(prices)
    squared_returns = pd.Series(np.log(closes)).diff() ** 2
    is_month_end = _find_period_ends(closes, "monthly")
    months = pd.DatetimeIndex(closes.index).to_period("M")
    by_month = squared_returns.groupby(months)
    rolling_variance = squared_returns.rolling(_FALLBACK_WINDOW_BARS, min_periods=1).mean()
    variance = by_month.transform("mean").where(by_month.transform("count") >= _MIN_RETURNS_PER_MONTH, rolling_variance)
    monthly = pd.DataFrame(
        {"return": pd.Series(np.log(closes[is_month_end])).diff(), "volatility": variance[is_month_end] ** 0.5}
    )
    # Drop the month after a month without bars, because its return spans both.
    monthly = monthly[np.diff(months[is_month_end].astype("int64"), prepend=0) == 1].dropna()
    thresholds = monthly.expanding(warmup).median().shift()
    table = monthly.join(thresholds.add_suffix("_threshold")).dropna()
    if len(table) < 2:
        raise RegimesError(
            f"The prices have {len(monthly)} monthly returns, and `warmup={warmup}` requires {warmup + 2}. Use a "
            "longer history or a smaller `warmup`.",
            "too_few_rows",
            reason="too_few_months",
            month_count=len(monthly),
            minimum=warmup + 2,
        )
    is_low_return = table["return"] < table["return_threshold"]
    is_high_volatility = table["volatility"] > table["volatility_threshold"]
    return _prepend_state_column(table, (2 * is_low_return + is_high_volatility).tolist(), CYCLES)


def market_trends(
    prices: pd.DataFrame | pd.Series, *, move: float = 0.2, window: int = 365, step: LabelFrequency = "monthly"
) -> pd.DataFrame:
    """Label the end of each complete period as a bull, bear or stagnant market.

    The state is "bull" if the close is at least `move` above the lowest close of the trailing window, "bear" if it is
    at least `move` below the highest, and otherwise "stagnant". If both hold, the more recent extreme decides.

    Parameters
    ----------
    prices : DataFrame or Series
        Dated bars with a ``close`` column, or a dated series of closes.
    move : float
        The threshold, as a fraction of the extreme close, between 0 and 1.
    window : int
        The length of the trailing window, in calendar days. The first `window` days get no label.
    step : {"daily", "weekly", "monthly"}
        The frequency of the labels.

    Returns
    -------
    DataFrame
        One row per period, indexed by the date of its last bar, with the columns ``state``, ``close``, and the
        fractions ``above_low`` and ``below_high``.
    """
    check_fraction("move", move)
    check_range("window", window, 2, 36_500)
    if step not in _PANDAS_FREQUENCIES:
        choices = list(_PANDAS_FREQUENCIES)
        message = f"`step` is {step!r}. Use one of: {', '.join(choices)}."
        raise RegimesError(message, "invalid_period", reason="invalid_step", value=step, choices=choices)
    closes = _get_adjusted_closes(prices)
    trailing = closes.rolling(f"{window}D")
    high, low = trailing.max(), trailing.min()
    table = pd.DataFrame({"close": closes, "above_low": closes / low - 1, "below_high": 1 - closes / high})
    table = table[_find_period_ends(closes, step) & (closes.index >= closes.index[0] + pd.Timedelta(days=window))]
    if len(table) < 2:
        raise RegimesError(
            f"The prices must cover two {step} steps after the first {window} days. Use a longer history or a smaller "
            "`window`.",
            "too_few_rows",
            reason="history_shorter_than_window",
            step=step,
            window=window,
        )
    # The tolerance makes 100 → 120 count as 20%, although 120 / 100 - 1 < 0.2 in floating point.
    is_bull, is_bear = (table[column].to_numpy() >= move - 1e-12 for column in ("above_low", "below_high"))
    state_indices = np.select([is_bull, is_bear], [0, 1], 2)
    values, ambiguous_dates = closes.to_numpy(), table.index[is_bull & is_bear]
    starts = closes.index.searchsorted(ambiguous_dates - pd.Timedelta(days=window), side="right")
    stops = closes.index.get_indexer(ambiguous_dates)
    reversed_windows = (values[start : stop + 1][::-1] for start, stop in zip(starts, stops, strict=True))
    # The state is bear, which has index 1, if the high is more recent than the low.
    state_indices[is_bull & is_bear] = [recent.argmax() < recent.argmin() for recent in reversed_windows]
    return _prepend_state_column(table, state_indices.tolist(), TRENDS)


def _prepend_state_column(table: pd.DataFrame, state_indices: list[int], states: tuple[str, ...]) -> pd.DataFrame:
    labels = pd.Series(pd.Categorical.from_codes(state_indices, pd.Index(states), ordered=True), table.index)
    return labels.to_frame("state").join(table)


def _get_adjusted_closes(prices: pd.DataFrame | pd.Series) -> pd.Series:
    market = Market(prices.to_frame("close") if isinstance(prices, pd.Series) else prices)
    if len(market.bars.times) == 0:
        raise RegimesError("`prices` is empty. Provide a dated series of closes.", "too_few_rows", reason="no_prices")
    return pd.Series(market.adjusted_closes, to_date_index(market.bars.times)).dropna()


def _find_period_ends(closes: pd.Series, step: LabelFrequency) -> BoolArray:
    """Return whether each bar is the last of its period. The final period is complete if no trading day remains."""
    dates = pd.DatetimeIndex(closes.index)
    periods = dates.to_period(_PANDAS_FREQUENCIES[step])
    remaining_dates = pd.date_range(dates[-1], periods[-1].end_time, inclusive="right")
    trading_weekdays = {0, 1, 2, 3, 4, *dates[-30:].day_of_week}
    is_complete = trading_weekdays.isdisjoint(remaining_dates[remaining_dates > dates[-1]].day_of_week)
    return np.append(periods[1:] != periods[:-1], is_complete)
