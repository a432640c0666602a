"""Start-dated periods, a `PeriodIndex`, and returns in the library."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from regimes import Basket, Input, Market, compound_returns, fit, follow
from tests.errors import raises_error
from tests.regimes.bars import make_ohlc_bars
from tests.regimes.markets import make_price_frame

DAILY = pd.DataFrame(
    {name: make_ohlc_bars(pd.bdate_range("2010-01-04", "2019-12-31"), seed)["close"] for seed, name in enumerate("AB")}
)


def resample_closes(period):
    return DAILY.groupby(DAILY.index.to_period(period)).last()


@pytest.mark.parametrize("is_period_index", [False, True])
@pytest.mark.parametrize("period", ["W", "M", "Q", "Y"])
def test_no_close_is_dated_before_it_is_known(period, is_period_index):
    closes = resample_closes(period)
    closes = closes if is_period_index else closes.to_timestamp()
    for prices in (Market(closes["A"]).prices["close"], Basket(closes).given["A"]):
        assert prices.tolist() == DAILY["A"].asof(prices.index).tolist() == closes["A"].tolist()
    assert Market(closes["A"]).through("2015-10-14").prices["close"].iloc[-1] in DAILY["A"][:"2015-10-14"].tolist()


def test_every_prefix_of_months_has_the_same_dates():
    closes = resample_closes("M")["A"].to_timestamp().tz_localize("America/New_York")
    for row_count in range(2, 8):
        assert Market(closes[:row_count]).prices.equals(Market(closes).prices[:row_count])


def test_live_row_drops_its_month_and_verdicts_move_with_their_rows():
    closes = pd.concat([resample_closes("M")["A"].to_timestamp(), DAILY["A"]["2019-12-10":][:1]])
    market = Market(closes, confirmed=[date(2012, 2, 1)], splits={date(2013, 10, 1): 2})
    assert market.prices.index[-1] == pd.Timestamp("2019-11-30")
    assert (market.confirmed, market.splits) == ([date(2012, 2, 29)], {date(2013, 10, 31): 2})


def test_dates_that_are_period_ends_stay_in_copies():
    mondays = resample_closes("W-MON")["A"]
    for market in (Market(mondays), Market(mondays.to_timestamp(how="end"), dated="end")):
        assert (market.with_inputs({}).through("2015-01-01").prices.index.day_of_week == 0).all()


def test_input_with_a_period_index_is_dated_at_period_ends():
    assert Input(resample_closes("Q")["A"], "level", 0).values.index[0] == pd.Timestamp("2010-03-31")


@pytest.mark.parametrize(("unit", "origin"), [("gross", 1), ("gross_percent", 100)])
def test_gross_returns_are_not_fitted_as_prices(unit, origin):
    returns = origin * (DAILY / DAILY.shift())[1:]
    for build in (lambda: fit(returns["A"]), lambda: Basket(returns)):
        with raises_error("gross_returns", unit=unit):
            build()
    np.testing.assert_allclose(Basket(compound_returns(returns, unit)).given, 100 * DAILY[1:] / DAILY.iloc[0])


@pytest.mark.parametrize("origin", [1, 100])
def test_prices_near_one_or_a_hundred_are_not_gross_returns(origin):
    for start in range(0, 2500, 10):
        closes = DAILY["A"][start : start + 60]
        Market(origin * closes / closes.median()).validate_closes()


@pytest.mark.parametrize("frequency", ["W-MON", "MS"])
def test_single_start_dated_row_continues_a_checkpoint(frequency):
    closes = make_price_frame(400, 0, frequency)["close"]
    fits = [fit(closes[:-1], kind="gaussian_hmm", states=2)]
    latest = follow(fits, Market(closes[-1:]), follow(fits, Market(closes[:-1])).checkpoint).latest
    expected = follow(fits, Market(closes)).latest
    assert (latest.as_of, latest.probabilities) == (expected.as_of, pytest.approx(expected.probabilities))


def test_single_start_dated_row_continues_a_basket():
    closes = resample_closes("M").to_timestamp()
    assert Basket(closes[-1:], after=Basket(closes[:-1]).panel_memory).prices.equals(Basket(closes).prices[-1:])


@pytest.mark.parametrize("origin", [1, 100])
def test_peg_with_bid_ask_bounce_and_price_with_a_bad_tick_are_not_gross_returns(origin):
    rng, days = np.random.default_rng(0), DAILY.index[:400]
    walk = DAILY["A"][:400] / DAILY["A"][:400].median()
    for closes in (
        1 + rng.choice([-0.0025, 0.0025], 400),
        1 + rng.normal(0, 0.002, 400).round(3),
        1 + rng.normal(0, 0.001, 400),
        walk.mask(days == days[200], 100.0),
    ):
        Market(origin * pd.Series(closes, days)).validate_closes()
