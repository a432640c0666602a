"""The pandas layouts that `Market` accepts, and the index of its results."""

import numpy as np
import pandas as pd
import pytest

import regimes
from regimes import Market, Recipe
from tests.errors import raises_error
from tests.regimes.markets import make_price_frame

BARS = make_price_frame(900)
FAST_RECIPE = Recipe(kind="gaussian_hmm", states=2, starts=2)


def make_yfinance_frame(frame=BARS, tickers=("SPY",)):
    """Return `frame` in the layout of `yfinance.download`."""
    ticker_frame = frame.rename(columns=str.title).assign(Open=frame.close, Volume=1000).rename_axis("Date")
    return pd.concat(dict.fromkeys(tickers, ticker_frame), axis=1, names=["Ticker", "Price"]).swaplevel(axis=1)


@pytest.mark.parametrize(
    "prices",
    [
        BARS.rename(columns=str.upper),
        make_yfinance_frame(),
        make_yfinance_frame().swaplevel(axis=1),
        make_yfinance_frame(tickers=["LOW"]),
        make_yfinance_frame().reset_index(),
        make_yfinance_frame().droplevel(1, axis=1).tz_localize("Asia/Tokyo"),
        BARS.reset_index().astype({"date": str}),
        (BARS * np.linspace(2, 1, 900)[:, None]).assign(**{"Adj Close": BARS.close}),
        BARS.assign(adj_close=np.nan),
    ],
)
def test_common_price_layouts_give_the_same_bars(prices):
    np.testing.assert_allclose(Market(prices).bars, Market(BARS).bars, rtol=1e-14)


@pytest.mark.parametrize("prices", [BARS.close, BARS.close.rename(None), make_yfinance_frame()["Close"]])
def test_single_series_is_read_as_closes(prices):
    np.testing.assert_array_equal(Market(prices).bars, Market(BARS[["close"]]).bars)


@pytest.mark.parametrize(
    ("prices", "reason", "fields"),
    [
        (make_yfinance_frame(tickers=["SPY", "TLT"]), "multiple_tickers", {"ticker_count": 2}),
        (make_yfinance_frame(tickers=["SPY", "TLT"])["Close"], "no_close", {"columns": ["SPY", "TLT"]}),
        (BARS.assign(Close=1.0), "duplicate_price_column", {"column": "close"}),
        (BARS.reset_index().assign(date="03/04/2020"), "invalid_date_column", {"column": "date"}),
        (BARS.close.to_numpy(), "invalid_prices_type", {"type": "ndarray"}),
    ],
)
def test_ambiguous_prices_are_rejected(prices, reason, fields):
    with raises_error(reason, **fields):
        Market(prices)


def test_results_use_the_index_of_the_input_frame():
    prices = make_yfinance_frame().tz_localize("America/New_York").shift(16, "h")
    market = Market(prices)
    fit, refits = regimes.fit(market, FAST_RECIPE), regimes.refits(market, FAST_RECIPE)
    for result in regimes.in_sample(fit, market), regimes.feature_frame(fit, market):
        pd.testing.assert_index_equal(result.index, prices.index)
    rows = regimes.walk_forward(refits, market)
    pd.testing.assert_index_equal(rows.index, prices.index[-len(rows) :])
    pd.testing.assert_frame_equal(rows, regimes.walk_forward(refits, Market(BARS)).set_axis(rows.index))
    weights = {"calm": 1, "stress": 0}
    assert regimes.backtest(rows, market, weights).rows == regimes.backtest(refits, Market(BARS), weights).rows


@pytest.mark.parametrize("name", ["GaussianHMM", "GaussianMixture", "SwitchingRegression"])
def test_filter_proba_returns_the_container_type_of_its_input(name):
    returns = np.log(BARS[["close"]]).diff().dropna()
    options = {"switching_variance": True, "order": 1} if name == "SwitchingRegression" else {}
    model = getattr(regimes, name)(2, **options)
    array = model.fit(returns.to_numpy()).filter_proba(returns.to_numpy())
    assert isinstance(array, np.ndarray)
    pd.testing.assert_frame_equal(model.fit(returns).filter_proba(returns), pd.DataFrame(array, returns.index))
