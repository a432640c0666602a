"""The distinction between splits, bad ticks and real moves, and what an unresolved level shift does to each result."""

import numpy as np
import pandas as pd
import pytest

from regimes import Basket, Market, Recipe, backtest, evaluate, fit, follow, moments_after, what_if
from regimes.data.peer_moves import compute_peer_moves
from regimes.results.anomalies import AnomalyCheckpoint
from tests.errors import raises_error
from tests.regimes import markets
from tests.regimes.planted_splits import STOCK_BARS, detect_planted_splits

PRICES = markets.make_iid_price_frame(1000)
DAYS = [day.date() for day in PRICES.index]
JUMP_BAR = 600


def scale_from_jump_bar(factor, stop=None):
    prices = PRICES.copy()
    prices.iloc[JUMP_BAR:stop] *= factor
    return prices


@pytest.fixture(scope="module")
def fits():
    return [fit(Market(PRICES[:500]), Recipe(states=2))]


def test_splits_planted_in_real_stocks_are_detected(data_directory):
    stocks = markets.load_real_table(data_directory / "prices/stocks_50.csv")
    closes = [row for name in sorted(stocks)[1::2] for row in detect_planted_splits(stocks[name], 101)]
    bars = [
        row for path in STOCK_BARS for row in detect_planted_splits(markets.load_real_table(data_directory / path), 13)
    ]
    assert min(*np.mean(closes, axis=0), *np.mean(bars, axis=0)) >= 0.95


@pytest.mark.parametrize("columns", [["close"], ["close", "high", "low"]])
def test_crash_of_1987_signals_stress_at_once(data_directory, columns):
    prices = markets.load_real_prices(data_directory, "SPX")["1980":"1987-10-19"][columns]
    latest = follow([fit(Market(prices[:-1]))], Market(prices)).latest
    assert (latest.signal, latest.doubts) == ("stress", []) and latest.values["return"] < -0.2


@pytest.mark.parametrize(("earlier_return", "is_anomalous"), [(0.0, True), (-0.04, False)])
def test_fall_after_a_selloff_is_a_crash(earlier_return, is_anomalous):
    returns = np.random.default_rng(0).normal(0, 0.01, 300)
    returns[-4:] += [*3 * [earlier_return], np.log(0.8)]
    assert bool(Market(markets.make_prices_from_returns(returns)).doubts) == is_anomalous


@pytest.mark.parametrize("freq", ["B", "D", "W-FRI", pd.offsets.CDay(weekmask="1111110")], ids=str)
@pytest.mark.parametrize("bar_count", [300, 302, 305])
def test_small_split_is_detected_unless_the_market_trades_every_day(freq, bar_count):
    returns = np.append(np.random.default_rng(0).normal(0, 0.025, bar_count), np.log(0.8))
    assert bool(Market(markets.make_prices_from_returns(returns, freq)).doubts) == (freq != "D")


@pytest.mark.parametrize("missing_count", [3, 5])
def test_small_split_is_detected_across_a_gap(missing_count):
    prices = scale_from_jump_bar(0.8).drop(PRICES.index[JUMP_BAR - missing_count : JUMP_BAR])
    assert [anomaly.date for anomaly in Market(prices).doubts] == [DAYS[JUMP_BAR]]


@pytest.mark.parametrize("factor", [1.5, 2 / 3, 1.7, 0.45, 10])
@pytest.mark.parametrize("sets_range", [False, True])
def test_bad_tick_is_the_only_anomaly(factor, sets_range):
    prices = scale_from_jump_bar(factor, JUMP_BAR + 1)
    if sets_range:
        close, (_, high, low) = prices["close"].iloc[JUMP_BAR], PRICES.iloc[JUMP_BAR]
        prices.iloc[JUMP_BAR] = close, max(high, close), min(low, close)
    assert [(anomaly.through, anomaly.level_shift) for anomaly in Market(prices).doubts] == [(DAYS[JUMP_BAR], None)]


def test_price_after_an_accepted_bad_tick_is_not_a_split():
    closes = scale_from_jump_bar(1.5, JUMP_BAR + 1)["close"]
    assert Market(closes, confirmed=[DAYS[JUMP_BAR]]).doubts == []


@pytest.mark.parametrize("factor", [0.35, 0.6, 0.75, 1.5])
def test_level_shift_stays_in_the_estimate(fits, factor):
    market = Market(scale_from_jump_bar(factor))
    estimates = [follow(fits, market.through(DAYS[JUMP_BAR + bars])).latest for bars in (5, 40, 390)]
    assert [len(estimate.doubts) for estimate in estimates] == [1, 1, 1]
    (anomaly,) = market.doubts
    assert [anomaly.invalidates_estimate(estimate.as_of) for estimate in estimates] == [True, False, False]


def test_checkpoint_of_an_earlier_release_keeps_its_level_shift(fits):
    market = Market(scale_from_jump_bar(0.35))
    checkpoint = follow(fits, market.through(DAYS[JUMP_BAR + 5])).checkpoint
    stored = checkpoint.features.prices.checks.model_dump(mode="json")
    del stored["state"][19:], stored["doubts"][0]["level_shift"]
    prices = checkpoint.features.prices.model_copy(update={"checks": AnomalyCheckpoint.model_validate(stored)})
    after = checkpoint.model_copy(update={"features": checkpoint.features.model_copy(update={"prices": prices})})
    assert [anomaly.may_be_split for anomaly in follow(fits, market, after).latest.doubts] == [True]


@pytest.mark.parametrize("factor", [0.35, 2 / 3, 0.8, 2])
def test_possible_split_is_neither_compounded_nor_silently_dropped(fits, factor):
    market = Market(prices := scale_from_jump_bar(factor))
    with raises_error("unresolved_jumps", dates=[DAYS[JUMP_BAR]]):
        backtest(fits, market, [1, 1])
    with raises_error("unresolved_jumps", dates=[DAYS[JUMP_BAR]]):
        moments_after(follow(fits, market).rows, prices["close"])
    evaluation = evaluate(fits, market)
    assert evaluation.strategies == {} and evaluation.comparisons[-1].code == "unresolved_jumps"
    assert backtest(fits, market, [1, 1], start=DAYS[JUMP_BAR + 1]).findings[0].code != "unresolved_jumps"


def test_possible_split_of_an_asset_that_is_never_held_does_not_block_a_backtest(fits):
    assets = pd.DataFrame({"held": PRICES["close"], "other": scale_from_jump_bar(0.5)["close"]})
    result = backtest(fits, Market(PRICES), [{"held": 1}, {"held": 0}], assets=assets)
    assert "unresolved_jumps" not in [finding.code for finding in result.findings]
    with raises_error("unresolved_jumps", series=["other"]):
        backtest(fits, Market(PRICES), [{"held": 1}, {"other": 1}], assets=assets)


def test_small_rise_is_compounded_as_a_real_move_and_reported(fits):
    market = Market(prices := scale_from_jump_bar(1.5))
    result = backtest(fits, market, [1, 1], cost=0)
    closes = prices["close"][str(result.start) :]
    np.testing.assert_allclose(result.equity["hold"], closes / closes.iloc[0])
    assert (result.findings[0].code, result.findings[0].fields["dates"]) == ("unresolved_jumps", [DAYS[JUMP_BAR]])
    rows = follow(fits, market).rows
    moments = moments_after(rows, prices["close"])
    pd.testing.assert_frame_equal(moments, moments_after(rows, prices["close"], confirmed=[DAYS[JUMP_BAR]]))
    assert moments.attrs["notes"][0].code == "unresolved_jumps"


def test_split_ratio_that_does_not_fit_leaves_the_anomaly():
    (anomaly,) = Market(scale_from_jump_bar(1 / 3.99), splits={DAYS[JUMP_BAR]: 3}).doubts
    assert (anomaly.message.fields["declared_ratio"], anomaly.message.fields["ratio"]) == (3, 4)


def test_scenario_of_a_crash_needs_no_confirmation(fits):
    (scenario,) = what_if(fits[0], Market(PRICES), returns=[np.log(0.8)], flips=False).scenarios
    assert (scenario.signal, scenario.doubts) == ("stress", [])


@pytest.mark.parametrize(("factors", "anomalous"), [([0.8, 1, 1], ["0"]), ([0.8, 0.8, 1], ["0", "1"]), (0.8, [])])
def test_basket_accepts_a_fall_that_most_assets_share(factors, anomalous):
    prices = pd.DataFrame({str(seed): markets.make_iid_price_frame(300, seed)["close"] for seed in range(3)})
    prices.iloc[-1] *= factors
    assert [anomaly.series for anomaly in Basket(prices).doubts] == anomalous


@pytest.mark.parametrize("column_count", [3, 4, 7])
def test_peer_move_is_the_lower_median_of_the_other_columns(column_count):
    moves = np.random.default_rng(0).uniform(-0.35, -0.05, (50, column_count))
    peer_moves = compute_peer_moves(np.exp(moves.cumsum(axis=0)))
    for row, column in np.argwhere(moves < -0.14):
        expected = np.quantile(np.delete(moves[row], column), 0.5, method="higher") if row else np.nan
        assert peer_moves[row, column] == pytest.approx(expected, nan_ok=True)
