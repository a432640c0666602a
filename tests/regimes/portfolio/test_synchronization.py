"""Baskets of markets that close at different hours."""

import numpy as np
import pandas as pd
import pytest

import regimes
from regimes import Basket
from regimes.portfolio.basket import BasketTrack
from regimes.portfolio.synchronization import estimate_synchronizer
from tests.regimes.baskets import load_real_assets, make_asynchronous_prices, make_basket_prices

CLOSING_HOURS = [7, 16, 21]
PRICES = make_asynchronous_prices(CLOSING_HOURS, correlation=0.7)
PAIRS = np.triu_indices(3, 1)


@pytest.fixture(scope="module")
def track():
    return Basket(PRICES).walk_forward()


def test_correlations_are_those_of_simultaneous_closes(track):
    recorded = np.log(PRICES).diff()
    assert recorded.corr().iloc[0, 2] < 0.35
    mean_covariance = track.covariances.groupby(level=1).mean()
    np.testing.assert_allclose(np.diag(mean_covariance), recorded.var(), rtol=0.2)
    for horizon in (1, 21):
        matrices = [track.at(day).forecast.correlations(horizon=horizon).to_numpy() for day in PRICES.index[-400::100]]
        np.testing.assert_allclose(np.mean(matrices, axis=0)[PAIRS], 0.7, atol=0.07)
    assert track.forecast.notes[-1].code == "asynchronous_closes"


@pytest.mark.parametrize(("weights", "horizon"), [([1, 1, 1], 21), ([1, 0, 0], 21), ([1, 0, -1], 1), ([1, 0, -1], 21)])
def test_volatility_matches_that_of_the_recorded_values(track, weights, horizon):
    weights = pd.Series(weights, PRICES.columns)
    closes = PRICES.index[-400::100]
    forecasts = [track.at(day).forecast.portfolio(weights, horizon).volatility for day in closes]
    shared_hours = 24 * horizon - np.abs(np.subtract.outer(CLOSING_HOURS, CLOSING_HOURS))
    true_covariance = 0.002**2 * shared_hours * (0.7 + 0.3 * np.eye(3))
    assert np.mean(forecasts) == pytest.approx((weights @ true_covariance @ weights) ** 0.5, rel=0.1)


def test_correction_has_no_look_ahead_and_matches_incremental_updates(track):
    prices = PRICES.assign(A1=PRICES["A1"][600:])
    fits = [track.track.legs[0].fit]
    full, earlier = (
        BasketTrack(basket, regimes.follow(fits, basket)) for basket in (Basket(prices), Basket(prices[:627]))
    )
    pd.testing.assert_frame_equal(earlier.covariances, full.covariances.loc[: prices.index[626]], rtol=1e-9)
    for bar in range(627, 632):  # The correction is estimated again after 630 bars.
        earlier = earlier.update(prices[bar : bar + 1])
        np.testing.assert_allclose(earlier.forecast.covariance(), full.covariances.loc[prices.index[bar]], rtol=1e-9)


@pytest.mark.parametrize("asset_count", [2, 5, 100])
def test_synchronous_assets_are_not_corrected(asset_count):
    for seed in range(10):
        returns = np.log(make_basket_prices(asset_count, seed=seed)[0]).diff().to_numpy()
        assert estimate_synchronizer(returns, 252) is None


def test_world_indices_have_their_weekly_correlations(data_directory):
    prices = load_real_assets(data_directory, "SPX", "FTSE", "CSI300")
    covariances = Basket(prices).walk_forward("2014-01-01").covariances.to_numpy().reshape(-1, 3, 3)
    volatilities = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    correlations = (covariances / volatilities[:, None] / volatilities[:, :, None]).mean(axis=0)
    np.testing.assert_allclose(correlations[PAIRS], np.log(prices["2014":]).diff(5).corr().to_numpy()[PAIRS], atol=0.1)
