"""The Student HMM and the jump model on difficult markets."""

import numpy as np
import pandas as pd
import pytest

from regimes import Input, Market, Recipe, fit, follow, in_sample, refits, walk_forward
from tests.errors import raises_error
from tests.regimes import markets

for_each_skewed_t_type = pytest.mark.parametrize("kind", ["student_hmm", "jump"])

PRICES = markets.make_price_frame(1500)


def round_to_ticks(prices):
    return np.exp((np.log(prices[["close"]]) / 0.008).round() * 0.008)


def insert_halt(prices):
    returns = np.log(prices.close).diff().fillna(0).to_numpy(copy=True)
    returns[700:820] = 0
    return markets.make_prices_from_returns(returns)


def widen_later_ranges(prices):
    """Triple the log ranges from the midpoint, as if the highs and lows came from another source."""
    exponent = np.where(np.arange(len(prices)) > 700, 3, 1)
    return prices.assign(**{edge: prices.close * (prices[edge] / prices.close) ** exponent for edge in ("high", "low")})


EDGE_CASES = {
    "coarse ticks": round_to_ticks(PRICES),
    "a long halt": insert_halt(PRICES),
    "high equals low": PRICES.assign(high=PRICES.close, low=PRICES.close),
    "ranges begin midway": PRICES.assign(high=PRICES.high[800:], low=PRICES.low[800:]),
    "ranges change meaning": widen_later_ranges(PRICES),
    "extreme volatility": markets.make_price_frame(1500, freq="D") ** 5,
    "a peg": PRICES**0.001,
}


@for_each_skewed_t_type
@pytest.mark.parametrize("case", EDGE_CASES)
def test_variance_forecasts_are_calibrated_and_beat_a_constant(kind, case):
    market = Market(EDGE_CASES[case])
    rows = walk_forward(refits(market, Recipe(kind=kind, starts=4)), market)
    assert np.isfinite(rows.drop(columns=["return", "pit"]).select_dtypes("number")).all(axis=None)
    returns = np.log(market.prices.close).diff().shift(-1)[rows.index[250:-1]]
    variances = rows.next_volatility[returns.index] ** 2
    assert 0.6 < (returns**2 / variances).mean() < 1.5
    assert (np.log(variances) + returns**2 / variances).mean() < np.log(returns.var()) + 1


@for_each_skewed_t_type
@pytest.mark.parametrize("volatilities", [[0.006, 0.02], [0.004, 0.012, 0.035]])
def test_auto_selects_the_true_state_count(kind, volatilities):
    scales = np.tile(np.repeat(volatilities, 80), 8)
    market = Market(markets.make_prices_from_returns(scales * np.random.default_rng(0).normal(size=len(scales))))
    assert len(fit(market, Recipe(kind=kind, states="auto")).states) == len(volatilities)


def test_extreme_input_raises_stress_probability_but_cannot_override_prices():
    prices, states = markets.simulate_regime_prices(2500)
    changes = pd.Series(markets.VOLATILITIES[states] * np.random.default_rng(5).normal(size=2500), prices.index)
    model = fit(Market(prices, {"spread": Input(changes, "level", 0)}), Recipe(kind="student_hmm"))
    day = in_sample(model, Market(prices)).p_calm.idxmax()

    def get_stress_probability(change):
        market = Market(
            prices[:day],
            {"spread": Input(changes[:day].mask(lambda x: x.index == day, change), "level", 0, confirmed=[day.date()])},
        )
        return in_sample(model, market).p_stress.iloc[-1]

    assert 1.5 * get_stress_probability(0.0) < get_stress_probability(0.1) < get_stress_probability(1e6) < 0.05


def test_a_higher_range_is_never_evidence_of_a_lower_regime():
    level = fit(Market(PRICES), Recipe(kind="student_hmm")).parameters.emissions[0]
    ranks = level.compute_log_densities(np.linspace(-30, 30, 2001)).argmax(axis=0)
    assert (ranks[0], ranks[-1], np.diff(ranks).min()) == (0, 2, 0)


@pytest.mark.parametrize("freq", ["B", "W", "ME"])
@pytest.mark.parametrize("features", [None, ("return",)])
def test_default_signal_enters_and_leaves_stress(freq, features):
    prices, states = markets.simulate_regime_prices(2500)
    market = Market(prices[["close"]].set_axis(pd.date_range("1800-01-01", periods=2500, freq=freq, name="date")))
    model = fit(market.through(market.prices.index[1000]), Recipe(features=features))
    signal = follow([model], market).rows.signal
    assert (signal[states[1000:] == 0] == "calm").mean() > 0.5
    assert (signal[states[1000:] == 2] == "stress").mean() > 1 / 3


@for_each_skewed_t_type
def test_estimator_reports_its_columns_for_a_wrong_shape(kind):
    with raises_error("wrong_shape", shape=(9, 2)) as raised:
        fit(Market(PRICES), Recipe(kind=kind)).estimator().predict(np.zeros((9, 2)))
    assert raised.value.fields["columns"][-2:] == ("slow_range", "drift")
