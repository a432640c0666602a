"""One model's regimes, applied to other assets at another frequency."""

import numpy as np
import pandas as pd
import pytest

import regimes
from tests.errors import raises_error
from tests.regimes.markets import make_price_frame

DAYS = pd.bdate_range("2010-01-01", "2015-12-31")
RETURNS = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (len(DAYS), 2)), DAYS, ["stocks", "bonds"])
PRICES = (1 + RETURNS).cumprod()
MONTH_ENDS = pd.date_range("2010-01-31", "2015-06-30", freq="ME")
LABELS = pd.Series(np.random.default_rng(1).choice(["up", "down"], len(MONTH_ENDS)), MONTH_ENDS)
HISTORY = pd.DataFrame(
    {"regime": LABELS, "signal": LABELS, "p_up": LABELS.eq("up") * 1.0, "p_down": LABELS.eq("down") * 1.0}
)
WEIGHTS = {"up": {"stocks": 1}, "down": {"bonds": 1}}


def test_monthly_regimes_trade_daily_assets_after_the_delay_and_pay_costs():
    result = regimes.backtest(HISTORY, PRICES, WEIGHTS, cost=0.002)
    held = LABELS.reindex(DAYS, method="ffill").shift(2)[result.returns.index]
    gross = RETURNS["stocks"].where(held == "up", RETURNS["bonds"])[held.index]
    switches = held.ne(held.shift()) & held.shift().notna()
    np.testing.assert_allclose(result.returns["rule"], (1 + gross) * (1 - 0.004 * switches) - 1, atol=1e-12)
    assert (str(result.start), str(result.end)) == ("2010-02-02", "2015-07-29")


def test_rows_dated_at_the_start_of_their_month_count_from_its_end():
    start_dated = HISTORY.set_axis(MONTH_ENDS - pd.offsets.MonthBegin())
    assert regimes.backtest(start_dated, PRICES, WEIGHTS).rows == regimes.backtest(HISTORY, PRICES, WEIGHTS).rows
    assert regimes.moments_after(start_dated, PRICES).equals(regimes.moments_after(HISTORY, PRICES))


def test_published_rows_count_from_their_publication():
    published = MONTH_ENDS + pd.Timedelta(days=12)
    late = HISTORY.assign(published_at=published.strftime("%FT15:00:00+00:00"), status="ok")
    expected = regimes.backtest(HISTORY.set_axis(published), PRICES, WEIGHTS)
    assert regimes.backtest(late, PRICES, WEIGHTS).rows == expected.rows


def test_monthly_regimes_label_daily_moves_until_they_expire():
    history = HISTORY.drop(MONTH_ENDS[20:30])
    moments = regimes.moments_after(history, PRICES).loc["stocks", "up"]
    labels = history["regime"].reindex(DAYS, method="ffill")
    labels["2011-09-28":"2012-07-30"] = labels["2015-07-28":] = None
    moves = np.log1p(RETURNS["stocks"])[labels.shift() == "up"]
    assert moments["bars"] == len(moves) and moments["mean"] == pytest.approx(252 * moves.mean())


def test_fits_of_a_rate_trade_other_assets():
    rate = regimes.Market(np.log(make_price_frame(700, seed=3)["close"]), nature="rate")
    assets = make_price_frame(700, seed=4)["close"].to_frame("stocks")
    fits, weights = regimes.refits(rate, regimes.Recipe(by="level", states=2)), [{"stocks": 1}, 0]
    with raises_error("backtest_needs_prices") as raised:
        regimes.backtest(fits, rate, weights)
    assert raised.value.remedies[0].option == "assets"
    expected = regimes.backtest(regimes.walk_forward(fits, rate), assets, weights)
    assert regimes.backtest(fits, rate, weights, assets=assets).rows == expected.rows


def test_split_in_one_column_is_rejected_and_named():
    prices = PRICES.copy()
    prices.loc["2013":, "bonds"] /= 2
    with pytest.raises(regimes.RegimesError) as raised:
        regimes.backtest(HISTORY, prices, WEIGHTS)
    assert (raised.value.code, raised.value.fields["series"]) == ("suspect_data", ["bonds"])


def test_panel_bar_early_in_a_month_counts_from_its_own_date():
    features = pd.DataFrame(np.random.default_rng(2).normal(size=(len(MONTH_ENDS), 2)), MONTH_ENDS, ["a", "b"])
    panel = regimes.Panel({name: regimes.Input(values, "level", 1) for name, values in features.items()})
    similar = regimes.find_similar_periods(panel, "2015-05-15", by="cluster")
    assert (str(similar.as_of), similar.outcomes, similar.findings) == ("2015-05-01", {}, [])
    history = HISTORY.set_axis(panel.prices.index).assign(next_volatility=np.nan)
    assert str(regimes.backtest(history, PRICES, WEIGHTS).start) == "2010-02-02"
