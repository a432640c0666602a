"""Pickle one object of every public result type, with a snapshot of its values.

    python tests/regimes/released/make_pickles.py tests/regimes/released/VERSION.pickle.xz

Run it once for each release, in that release's environment. It uses only documented names and simulated data.
"""

import json
import lzma
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import regimes
from regimes import Recipe, chains
from regimes.uncertainty import credible_intervals

BAR_COUNT = 400
MODEL_TYPES = ("volatility_hmm", "student_hmm", "gaussian_hmm", "gaussian_mixture", "jump", "switching_regression")


def take_snapshot(value):
    """Return the values that a user can read from `value`, as JSON types."""
    match value:
        case pd.DataFrame():
            return json.loads(value.tail(20).to_json(date_format="iso", double_precision=15))
        case list():
            return [take_snapshot(item) for item in value]
        case regimes.Basket():
            return take_snapshot(value.walk_forward())
        case regimes.Market():
            return take_snapshot(regimes.follow([regimes.fit(value, Recipe(states=2))], value).rows)
        case regimes.MarkovChain() | chains.ContinuousChain():
            return np.asarray(value.stationary_distributions).tolist()
        case regimes.SwitchingRegression():
            return np.asarray(value.smoothed_)[-20:].tolist()
        case _ if hasattr(value, "model_dump_json"):
            return json.loads(value.model_dump_json())
        case _ if hasattr(value, "filter_proba"):
            column_count = (
                value.means_.shape[-1] if hasattr(value, "means_") else len(value.features + value.covariates)
            )
            return value.filter_proba(np.linspace(-0.02, 0.02, 10 * column_count).reshape(10, -1)).tolist()
        case _ if hasattr(value, "covariances"):
            risk = value.forecast.portfolio({"a": 1.0, "b": -0.5}, historical=True)
            # Release 0.2.0 served the historical averages as `by_regime`.
            risk = risk.model_copy(update={"by_regime": risk.historical_by_regime})
            return take_snapshot([value.forecast.covariance(5), risk])
        case _ if hasattr(value, "checkpoint"):
            return take_snapshot([value.rows, value.latest, value.checkpoint])
    return take_snapshot([value.breadth, value.screen])


def build_objects():
    generator = np.random.default_rng(0)
    dates = pd.bdate_range("2018-01-01", periods=BAR_COUNT)
    returns = generator.standard_t(6, BAR_COUNT) * np.repeat([0.005, 0.02] * 5, BAR_COUNT // 10)
    closes, ranges = 100 * np.exp(returns.cumsum()), np.abs(generator.normal(0, 0.01, BAR_COUNT))
    prices = pd.DataFrame({"close": closes, "high": closes * (1 + ranges), "low": closes * (1 - ranges)}, dates)
    prices.iloc[-3] *= 10  # An anomaly.
    spread = pd.Series(generator.normal(size=BAR_COUNT), dates)
    market = regimes.Market(prices, {"spread": regimes.Input(spread, "level", 1)})
    recipes = {kind: Recipe(kind=kind, states=2, starts=3) for kind in MODEL_TYPES} | {
        "trend": Recipe(by="trend"),
        "level": Recipe(by="level", states=2),
        "driven": Recipe(kind="gaussian_hmm", states=2, drivers=["spread"], starts=2),
    }
    objects = {"adapter": regimes.fit(regimes.Market(prices), Recipe(kind="student_hmm", states=2)).estimator()}
    for name, recipe in recipes.items():
        fit = regimes.fit(market.through(dates[-30]), recipe)
        track = regimes.follow([fit], market)
        objects |= {f"{name} fit": fit, f"{name} track": track}

    fit, refits = regimes.fit(market), regimes.refits(market, Recipe())
    assets = pd.DataFrame(
        {name: closes * np.exp(generator.normal(0, 0.005, BAR_COUNT).cumsum()) for name in "abc"}, dates
    )
    features = np.column_stack((returns, spread))
    chain, continuous_chain = chains.MarkovChain([[0.9, 0.1], [0.2, 0.8]]), chains.ContinuousChain([[-1, 1], [2, -2]])
    states = pd.Series(np.where(spread.rolling(5, 1).mean() > 0, "up", "down"), dates)
    return objects | {
        "market": market,
        "forecast": regimes.forecast(fit, market, 5, simulations=1000),
        "what_if": regimes.what_if(fit, market, [-0.03]),
        "refits": list(refits),
        "evaluation": regimes.evaluate(refits, market),
        "backtest": regimes.backtest(refits, market, {"calm": 1, "elevated": 0.5, "stress": 0}),
        "comparison": regimes.compare(objects["jump fit"], market, fit, market),
        "ranking": regimes.compare_recipes(market, {"three": Recipe(), "two": Recipe(states=2)}),
        "intervals": credible_intervals(fit, market, chains=2, draws=50, burn_in=20),
        "basket": regimes.Basket(assets),
        "basket track": regimes.Basket(assets).walk_forward(),
        "universe": regimes.universe(assets),
        "GaussianHMM": regimes.GaussianHMM(2).fit(features),
        "GaussianMixture": regimes.GaussianMixture(2).fit(features),
        "GMMHMM": regimes.GMMHMM(2, n_mix=2).fit(features),
        "SwitchingRegression": regimes.SwitchingRegression(2, order=1).fit(pd.Series(100 * returns, dates)),
        "chain": chain,
        "chain analysis": chains.analyze(chain),
        "chain estimate": chains.estimate(states),
        "generator": chains.find_generator(chain),
        "continuous chain": continuous_chain,
        "continuous analysis": chains.analyze_continuous(continuous_chain),
        "logistic transitions": chains.logistic_transitions(states, {"spread": spread}),
        "patterns": chains.pattern_chains(prices.assign(open=closes[0], volume=np.exp(spread)), "volume", run=2),
    }


if __name__ == "__main__":
    entries = {}
    for name, value in build_objects().items():
        snapshot = take_snapshot(value)  # First, so that the pickle includes cached properties.
        entries[name] = pickle.dumps(value), snapshot
    Path(sys.argv[1]).write_bytes(lzma.compress(pickle.dumps(entries)))
