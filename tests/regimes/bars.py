"""Bars aggregated from an intraday price path, so that open, high, low and close are consistent."""

import numpy as np
import pandas as pd


def make_ohlc_bars(days, seed=0, overnight=0.0):
    """Return OHLC bars. `overnight` is the overnight volatility relative to that of a session."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(0, 1, (len(days), 49)) * np.append(7 * overnight, np.ones(48))
    path = 100 * np.exp((steps * 0.001 * np.exp(rng.normal(0, 0.4, (len(days), 1)))).cumsum().reshape(steps.shape))
    columns = {"open": path[:, 0], "high": path.max(axis=1), "low": path.min(axis=1), "close": path[:, -1]}
    return pd.DataFrame(columns, pd.DatetimeIndex(days, name="date"))


def replace_close_with_open(bars):
    """Reproduce Yahoo's currency bars, whose close is the price at the start of the day."""
    return bars.assign(close=bars["open"])
