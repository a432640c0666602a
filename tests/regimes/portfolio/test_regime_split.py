"""A basket's figures given a regime start from today's state, and mix back to its forecast."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import regimes
from regimes import Basket, Recipe
from tests.errors import raises_error
from tests.regimes.baskets import load_real_assets, make_asynchronous_prices, make_basket_prices, make_correlated_prices

CASES = {
    "calm": (make_basket_prices(bars=500)[0], Recipe()),
    "stress": (make_basket_prices(bars=570)[0], Recipe()),
    "gaussian": (make_basket_prices(bars=500)[0], Recipe(kind="gaussian_hmm", states=2, starts=2)),
    "trend": (make_basket_prices(bars=500)[0], Recipe(by="trend")),
    "asynchronous": (make_asynchronous_prices([7, 21], bars=500), Recipe()),
    "correlation of two": (make_correlated_prices(np.repeat([-0.5, 0.2], [400, 100])), Recipe(by="correlation")),
    "correlation of four": (make_basket_prices(bars=560)[0], Recipe(by="correlation")),
}


@cache
def get_forecast(case):
    prices, recipe = CASES[case]
    return Basket(prices).walk_forward(recipe=recipe).forecast


@pytest.mark.parametrize("horizon", [1, 10])
@pytest.mark.parametrize("case", CASES)
def test_regimes_mix_back_to_the_forecast(case, horizon):
    forecast, weights = get_forecast(case), pd.Series({"A0": 0.6, "A1": 0.4})
    probabilities = regimes.forecast(forecast.fit, forecast.checkpoint).probabilities
    risk = forecast.portfolio(weights, horizon)
    assert risk.probabilities == pytest.approx(probabilities)
    mixed = sum(probability * forecast.covariance(horizon, name) for name, probability in probabilities.items())
    np.testing.assert_allclose(mixed, forecast.covariance(horizon), rtol=1e-9)
    mean, breach_rate = 0, 0
    for name, probability in probabilities.items():
        returns = forecast.scenarios(horizon, 20_000, regime=name)[weights.index]
        mean += probability * (returns @ weights).mean()
        breach_rate += probability * (np.expm1(returns) @ weights < -risk.value_at_risk["1%"]).mean()
    assert abs(mean) < 0.03 * risk.volatility
    assert breach_rate == pytest.approx(0.01, abs=0.0025)


def test_historical_average_needs_a_regime():
    with raises_error("unknown_regime", regime=None):
        get_forecast("calm").covariance(historical=True)


def test_stress_of_stocks_and_bonds_starts_from_the_current_state(data_directory):
    track = Basket(load_real_assets(data_directory, "SPX", "bond")["2012":"2022"]).walk_forward()
    forecast = track.forecast
    assert forecast.correlations("stress", historical=True).iloc[0, 1] < 0
    assert 0.15 < forecast.correlations().iloc[0, 1] < forecast.correlations("stress").iloc[0, 1] + 0.05
    risk = track.at("2020-03-16").forecast.portfolio({"SPX": 0.6, "bond": 0.4})
    assert risk.by_regime["stress"].value_at_risk["1%"] == pytest.approx(risk.value_at_risk["1%"], rel=0.05)
