"""Simulated markets with known regimes, and loaders for real ones."""

from functools import cache

import numpy as np
import pandas as pd

from regime_service.sources.files import price_bars, read_table, select_series
from regimes import Input, Market, Recipe
from regimes.chains import MarkovChain
from regimes.models import MODEL_TYPES

VOLATILITIES = np.array([0.005, 0.012, 0.03])
TRANSITIONS = np.array([[0.98, 0.018, 0.002], [0.02, 0.965, 0.015], [0.005, 0.035, 0.96]])
LAGS = {"level": 0, "log_level": 3, "change": 2, "log_return": 1, "smoothed_range": 6, "trend": 1, "scaled_change": 2}
# Every model type at its default settings, then recipes for the components that no default uses.
RECIPES = {
    **{kind: Recipe(kind=kind) for kind in MODEL_TYPES},
    "driven": Recipe(kind="gaussian_hmm", features=["change"], drivers=["change:level", "drift"]),
    "lagged and driven": Recipe(
        kind="switching_regression", states=2, order=2, features=["change"], drivers=["change:level"]
    ),
}


def simulate_regime_prices(bars, seed=0, freq="B", start="2001-03-01"):
    """Return prices with highs and lows from a three-state chain, and its states. Some weekdays are holidays."""
    rng = np.random.default_rng(seed)
    states = np.ravel(MarkovChain(TRANSITIONS).simulate(bars, [1.0, 0.0, 0.0], seed=seed))[:bars].astype(int)
    ticks = rng.normal(size=(bars, 8)) * VOLATILITIES[states, None] / np.sqrt(8)
    path = 100 * np.exp(ticks.cumsum().reshape(bars, 8))
    dates = pd.date_range(start, periods=2 * bars, freq=freq, name="date")
    if freq == "B":
        dates = dates[np.arange(2 * bars) % 29 != 28]
    return pd.DataFrame({"close": path[:, -1], "high": path.max(axis=1), "low": path.min(axis=1)}, dates[:bars]), states


def make_iid_price_frame(bars, seed=0, degrees_of_freedom=np.inf):
    """Return independent bars with highs and lows, and Student-t returns."""
    rng = np.random.default_rng(seed)
    scales = (
        1.0
        if np.isinf(degrees_of_freedom)
        else np.sqrt((degrees_of_freedom - 2) / rng.chisquare(degrees_of_freedom, (bars, 1)))
    )
    path = 100 * np.exp((rng.normal(size=(bars, 20)) * scales * 0.01 / np.sqrt(20)).cumsum().reshape(bars, 20))
    columns = {"close": path[:, -1], "high": path.max(axis=1), "low": path.min(axis=1)}
    return pd.DataFrame(columns, pd.bdate_range("2001-03-01", periods=bars, name="date"))


def make_price_frame(bars, seed=0, freq="B"):
    return simulate_regime_prices(bars, seed, freq)[0]


def make_prices_from_returns(returns, freq="B"):
    dates = pd.date_range("2001-03-01", periods=len(returns), freq=freq, name="date")
    return pd.DataFrame({"close": 100 * np.exp(np.cumsum(returns))}, dates)


def make_input_series(dates, seed=0):
    """Return a positive, mean-reverting series on weekdays and month-ends, with some NaN values and missing dates."""
    rng = np.random.default_rng([seed, 1])
    span = dates[0] - pd.Timedelta(days=20), dates[-1]
    series_dates = pd.bdate_range(*span).union(pd.date_range(*span, freq="ME"))
    values = np.exp(pd.Series(rng.normal(size=len(series_dates)), series_dates).ewm(alpha=0.4).mean())
    return values.mask(rng.random(len(series_dates)) < 0.04)[rng.random(len(series_dates)) > 0.03]


def make_market(bars, transforms=(), seed=0, freq="B"):
    """Return a market with one input for each of `transforms`, named after it."""
    frame = make_price_frame(bars, seed, freq)
    inputs = {
        name: Input(make_input_series(frame.index, seed + n), name, LAGS[name]) for n, name in enumerate(transforms)
    }
    return Market(frame, inputs)


def make_recipe(kind, jump_penalty, **fields):
    """Return a recipe for any model type, applying `jump_penalty` only to the jump model."""
    return Recipe(kind=kind, **fields, **({"jump_penalty": jump_penalty} if kind == "jump" else {}))


@cache
def load_real_table(path):
    return read_table(path.read_bytes())[0].frame


def load_real_prices(data, name):
    return price_bars(load_real_table(data / "prices" / f"{name}.csv"))


def load_real_series(data, name):
    return select_series(load_real_table(data / "macro" / f"{name}.csv"))


def load_real_inputs(data):
    files = {"term_10y2y": "T10Y2Y", "term_10y3m": "T10Y3M", "high_yield": "BAMLHYH0A0HYM2TRIV"}
    values = {name: load_real_series(data, file) for name, file in files.items()}
    values["ted"] = load_real_series(data, "TEDRATE_1986_2020").combine_first(
        load_real_series(data, "TEDRATE_2017_2022")
    )
    return {name: Input.named(name, series) for name, series in values.items()}
