"""Rule-based market states and pattern chains."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regimes.chains import market_cycles, market_trends, pattern_chains
from regimes.errors import RegimesError
from tests.errors import raises_error


def make_random_bars(seed, days=1500, frequency="B"):
    rng = np.random.default_rng(seed)
    close = 100 * np.exp(rng.normal(0, 0.02, days).cumsum())
    columns = {"high": close * rng.uniform(1, 1.02, days), "low": close * rng.uniform(0.98, 1, days)}
    volume = np.exp(15 + rng.normal(0, 0.1, days).cumsum())
    dates = pd.date_range("2001-01-01", periods=days, freq=frequency)
    return pd.DataFrame({"close": close, **columns, "volume": volume}, dates)


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(900, 1499), st.sampled_from(["B", "D", "W-FRI"]))
def test_later_prices_never_change_a_label(seed, prefix_length, frequency):
    bars = make_random_bars(seed, frequency=frequency)
    for compute_labels in (market_cycles, market_trends, lambda prices: market_trends(prices, step="weekly")):
        prefix_labels = compute_labels(bars[:prefix_length])
        pd.testing.assert_frame_equal(prefix_labels, compute_labels(bars)[: len(prefix_labels)])


def test_cycles_match_a_month_by_month_calculation():
    close = make_random_bars(1)["close"][:"2005-12-14"]
    months = [group.to_numpy() for _, group in np.log(close).diff().groupby(close.index.to_period("M"))][1:-1]
    returns, volatilities = [month.sum() for month in months], [np.sqrt(np.mean(month**2)) for month in months]
    expected = [
        f"{'high' if returns[n] >= np.median(returns[:n]) else 'low'}_return_"
        f"{'high' if volatilities[n] > np.median(volatilities[:n]) else 'low'}_vol"
        for n in range(24, len(months))
    ]
    assert market_cycles(close)["state"].tolist() == expected


def test_a_return_across_missing_months_gets_no_label():
    bars = make_random_bars(1)
    labelled = market_cycles(bars.drop(bars.loc["2005-03"].index)).loc["2005-02":"2005-05"]
    assert labelled.index.month.tolist() == [2, 5]


def test_trend_changes_at_the_twenty_percent_threshold():
    closes = [100] * 13 + [119, 120, 97, 96, 80, 95, 96]
    states = market_trends(pd.Series(closes, pd.date_range("2020-01-31", periods=20, freq="ME")))["state"]
    assert states.tolist()[-7:] == ["stagnant", "bull", "stagnant", "bear", "bear", "bear", "bull"]


@pytest.mark.parametrize("build", [market_cycles, market_trends, pattern_chains])
@pytest.mark.parametrize("days", [0, 1, 50])
def test_short_history_is_rejected(build, days):
    with pytest.raises(RegimesError):
        build(make_random_bars(0)[:days])


@pytest.mark.parametrize("target", ["price", "volume"])
def test_pattern_accuracy_on_a_random_walk_is_not_significant(target):
    result = pattern_chains(make_random_bars(2, 5000), target)
    assert result.accuracy == pytest.approx(0.5, abs=0.04)
    assert result.p_value > 0.05


def test_patterns_detect_a_synthetic_dependence():
    bars = make_random_bars(3, 6000)
    previous_direction = np.sign(bars["close"].diff().shift().fillna(0))
    bars["volume"] = np.exp(15 + (previous_direction * np.random.default_rng(0).uniform(0, 0.1, len(bars))).cumsum())
    result = pattern_chains(bars, run=2)
    confusion, was_up = result.confusion, bars["volume"].diff()[str(result.test_start) :] > 0
    assert result.accuracy == (confusion.called_up_was_up + confusion.called_down_was_down) / len(was_up) > 0.7
    assert confusion.called_up_was_up + confusion.called_down_was_up == was_up.sum()
    assert result.no_information_rate == pytest.approx(max(was_up.mean(), 1 - was_up.mean()))


def test_pattern_training_ignores_the_test_period():
    bars = make_random_bars(4)
    first = pattern_chains(bars)
    bars.loc[str(first.test_start) :] = 3 * make_random_bars(5).loc[str(first.test_start) :]
    second = pattern_chains(bars)
    assert (first.thresholds, first.up_matrix) == (second.thresholds, second.up_matrix)
    assert first.confusion != second.confusion


def test_closes_suffice_for_the_price_target_but_not_for_volume():
    closes = make_random_bars(0)[["close"]]
    assert pattern_chains(closes, "price").symbols == ["L", "M", "H"]
    with raises_error("no_volume"):
        pattern_chains(closes)
