"""The models and data on which every coherence check runs. To cover a new model type or criterion, add a `Case`."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from regimes import Basket, Fit, Market, Panel, Recipe, fit, follow, forecast
from regimes.filtering import Track
from regimes.models import MODEL_TYPES
from regimes.results.forecast import Forecast
from tests.regimes import markets
from tests.regimes.baskets import make_correlated_prices
from tests.regimes.exchanges import TOKYO, make_intraday_market
from tests.regimes.models.test_criteria import simulate_spread_market, simulate_states, simulate_trending_market

_MIN_HORIZON, _PATH_COUNT = 21, 1000
_TRAINING_SHARE = 0.6


class Case(NamedTuple):
    """A recipe and its data. `load_market` takes the directory of real data if `is_real`, and otherwise nothing."""

    recipe: Recipe
    load_market: Callable[..., Market]
    is_real: bool = False


class Outputs(NamedTuple):
    """A fit to the first part of a market, and its causal outputs on the rest."""

    fit: Fit
    market: Market
    track: Track
    forecast: Forecast


@cache
def _simulate_market(*transforms):
    return markets.make_market(4000, transforms)


def _simulate_basket():
    """Return three assets whose common factor is the simulated market."""
    factor = _simulate_market().prices["close"]
    residuals = np.random.default_rng(0).normal(0, 0.004, (len(factor), 3)).cumsum(axis=0)
    return Basket(pd.DataFrame(np.exp(residuals), factor.index, ["a", "b", "c"]).mul(factor, axis=0))


def _simulate_panel(means, deviations=1.0, freq="B", bar_count=3000, mean_duration=40):
    """Return a panel whose series `a` and `b` have the (K, 2) `means` and `deviations` in K persistent states."""
    states = simulate_states(len(means), mean_duration, bar_count, seed=0)
    noise = np.random.default_rng(0).normal(size=(len(states), 2))
    values = np.take(means, states, axis=0) + np.broadcast_to(deviations, np.shape(means))[states] * noise
    return Panel(pd.DataFrame(values, pd.date_range("1940-03-01", periods=bar_count, freq=freq), ["a", "b"]))


_simulate_monthly_panel = partial(_simulate_panel, freq="ME", bar_count=900, mean_duration=15)


@cache
def _load_spx(data_directory, with_inputs=False):
    inputs = markets.load_real_inputs(data_directory) if with_inputs else {}
    return Market(markets.load_real_prices(data_directory, "SPX")["1990":"2024-08-02"], inputs)


def _load_vix(data_directory):
    return Market(markets.load_real_series(data_directory, "VIXCLS").dropna().to_frame("close"))


_GAUSSIAN_TYPES = ("gaussian_hmm", "gaussian_mixture")
CASES = {
    **{kind: Case(Recipe(kind=kind), _simulate_market) for kind in MODEL_TYPES},
    **{
        f"{name} with an input": Case(markets.RECIPES[name], lambda: _simulate_market("change"))
        for name in (*_GAUSSIAN_TYPES, "driven", "lagged and driven")
    },
    "trend": Case(Recipe(by="trend"), lambda: simulate_trending_market(4000)[0]),
    "three trends": Case(Recipe(by="trend", states=3), lambda: simulate_trending_market(4000)[0]),
    "level": Case(Recipe(by="level", starts=4), lambda: simulate_spread_market(4000)[0]),
    **{
        f"intraday {kind}": Case(Recipe(kind=kind), partial(make_intraday_market, TOKYO, 430))
        for kind in ("volatility_hmm", "student_hmm")
    },
    "basket": Case(Recipe(), _simulate_basket),
    "correlation": Case(
        Recipe(by="correlation"), lambda: Basket(make_correlated_prices(np.repeat([-0.6, 0, 0.6, 0] * 4, 200)))
    ),
    **{
        f"cluster by {kind}": Case(
            Recipe(by="cluster", kind=kind, states=3, starts=4),
            lambda: _simulate_panel([[0, 0], [-2, 2], [3, 4]], [[1], [1.5], [2]]),
        )
        for kind in _GAUSSIAN_TYPES
    },
    "cycle": Case(Recipe(by="cycle"), lambda: _simulate_monthly_panel([[1, -1]] * 5 + [[-2, 2]])),
    "quadrant": Case(
        Recipe(by="quadrant", growth="a", inflation="b"),
        lambda: _simulate_monthly_panel([[1, -1], [1, 1], [-1, 1], [-1, -1]]),
    ),
    **{f"S&P 500 {kind}": Case(Recipe(kind=kind), _load_spx, is_real=True) for kind in MODEL_TYPES},
    **{
        f"S&P 500 {kind} with inputs": Case(Recipe(kind=kind), lambda path: _load_spx(path, True), is_real=True)
        for kind in _GAUSSIAN_TYPES
    },
    "S&P 500 trend": Case(Recipe(by="trend"), _load_spx, is_real=True),
    "VIX level": Case(Recipe(by="level", starts=4), _load_vix, is_real=True),
}


@cache
def compute_outputs(name: str, data_directory: Path | None = None) -> Outputs:
    """Fit the case `name` to the first 60% of its bars, and filter the rest."""
    recipe, load_market, is_real = CASES[name]
    market = load_market(data_directory) if is_real else load_market()
    fitted = fit(market.through(market.prices.index[int(_TRAINING_SHARE * len(market.prices))]), recipe)
    track = follow([fitted], market)
    horizon = min(max(_MIN_HORIZON, round(fitted.periods_per_year / 12)), round(fitted.periods_per_year))
    outlook = forecast(fitted, track.checkpoint, horizon, paths=_PATH_COUNT, simulations=_PATH_COUNT)
    return Outputs(fitted, market, track, outlook)
