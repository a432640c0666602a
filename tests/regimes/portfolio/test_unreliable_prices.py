"""The risk of portfolios that hold, or do not hold, an asset with missing or anomalous prices."""

import numpy as np
import pytest

import regimes
from regimes import Basket
from regimes.portfolio.basket import BasketTrack
from tests.regimes.baskets import make_basket_prices

PRICES = make_basket_prices(bars=720)[0]
FIT = regimes.fit(Basket(PRICES[:300]))


def compute_risk(prices, asset, horizon=1, **verdicts):
    basket = Basket(prices, **verdicts)
    return BasketTrack(basket, regimes.follow([FIT], basket)).forecast.portfolio({asset: 1}, horizon)


def assert_other_asset_is_unaffected(prices):
    other = compute_risk(prices, "A3")
    assert (other.unreliable_assets, other.notes) == ([], [])
    assert other.volatility == pytest.approx(compute_risk(PRICES, "A3").volatility, rel=0.15)


@pytest.mark.parametrize("blank_count", [1, 2, 40])
def test_risk_covers_the_bars_since_the_last_price(blank_count):
    prices = PRICES.assign(A1=PRICES["A1"][:-blank_count])
    risk = compute_risk(prices, "A1")
    assert (risk.unreliable_assets, risk.notes[-1].code) == (["A1"], "unreliable_holdings")
    assert risk.volatility == pytest.approx(compute_risk(PRICES, "A1").volatility * (1 + blank_count) ** 0.5, rel=0.2)
    assert_other_asset_is_unaffected(prices)


@pytest.mark.parametrize("age", [1, 5, 40, 300])
@pytest.mark.parametrize("horizon", [1, 21])
def test_unresolved_fall_is_reported_and_never_lowers_the_risk(age, horizon):
    prices = PRICES.assign(A1=PRICES["A1"] * np.where(np.arange(len(PRICES), 0, -1) <= age, 0.35, 1))
    risk = compute_risk(prices, "A1", horizon)
    confirmed = compute_risk(prices, "A1", horizon, confirmed={"A1": [prices.index[-age].date()]})
    assert (risk.unreliable_assets, confirmed.unreliable_assets) == (["A1"], [])
    assert risk.value_at_risk["1%"] > 0.97 * confirmed.value_at_risk["1%"]
    assert_other_asset_is_unaffected(prices)
