"""Transition probabilities as a function of indicators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from regimes.chains import logistic_transitions, regime_transitions
from regimes.chains.indicators import align_indicators, build_indicator
from regimes.data import Input, Market
from regimes.data.days import index_to_days
from regimes.recipe import Recipe
from tests.errors import raises_error


def simulate_spread_driven_panel(periods, id_count=1, seed=0):
    """Return a panel and a spread. calm → stress has log odds -6 + 0.8 × spread; stress → calm has probability 0.3."""
    rng = np.random.default_rng(seed)
    spread = pd.Series(rng.normal(5, 1.5, periods), pd.bdate_range("2000-01-03", periods=periods))
    stressed = np.zeros((periods, id_count), dtype=bool)
    for day, value in enumerate(spread.to_numpy()[:-1]):
        stressed[day + 1] = rng.random(id_count) < np.where(stressed[day], 0.7, expit(-6 + 0.8 * value))
    states = np.where(stressed.ravel(), "stress", "calm")
    return pd.DataFrame(
        {"id": np.tile(range(id_count), periods), "date": spread.index.repeat(id_count), "state": states}
    ), spread


def test_coefficients_are_recovered_from_a_panel():
    panel, spread = simulate_spread_driven_panel(200, id_count=400)
    result = logistic_transitions(panel, {"spread": Input(spread, "level", 0)})
    onset, recovery = result.coefficients
    assert_allclose([onset.intercept, onset.slopes["spread"]], [-6, 0.8], rtol=0.04)
    assert recovery.slopes["spread"] == pytest.approx(0, abs=0.03)
    assert_allclose(result.chain({"spread": 7.5}).matrix, [[0.5, 0.5], [0.3, 0.7]], atol=0.02)
    assert_allclose(result.latest_matrix, result.chain({"spread": spread.iloc[-1]}).matrix)
    assert result.score.verdict.code == "outperforms_baseline"


def test_three_targets_agree_with_statsmodels():
    from statsmodels.discrete.discrete_model import MNLogit

    rng = np.random.default_rng(1)
    x = pd.Series(rng.normal(size=9000), pd.date_range("1990-01-01", periods=9000))
    choice = (np.outer(x, [0, 0.5, -0.5]) + rng.gumbel(size=(9000, 3))).argmax(axis=1)
    states = pd.Series(np.roll(choice, 1), x.index)
    result = logistic_transitions(states, {"x": Input(x, "level", 0)})
    origin = (states == 0).to_numpy()[:-1]
    expected = MNLogit(choice[:-1][origin], np.column_stack([np.ones(9000), x])[:-1][origin]).fit(disp=0).params
    assert_allclose(
        [[transition.intercept, transition.slopes["x"]] for transition in result.coefficients[:2]],
        expected.T,
        atol=0.005,
    )


def test_indicator_has_no_gain_before_its_publication():
    panel, spread = simulate_spread_driven_panel(3000)
    assert logistic_transitions(panel, {"spread": Input(spread, "level", 0)}).score.gain > 0.03
    assert logistic_transitions(panel, {"spread": spread}).score.gain < 0.002


def test_out_of_sample_score_has_no_look_ahead():
    panel, spread = simulate_spread_driven_panel(400, id_count=30)
    flipped = spread.where(np.arange(400) < 385, 10 - spread)
    score = logistic_transitions(panel, {"spread": Input(flipped, "level", 0)}, holdout=0.03).score
    assert score.gain < 0


def test_monthly_indicator_is_missing_before_publication_and_once_stale():
    monthly = pd.Series([1.0, 2.0, 3.0], pd.date_range("2020-01-01", periods=3, freq="MS"))
    days = pd.bdate_range("2020-01-01", "2020-12-31")
    aligned = pd.Series(
        align_indicators(index_to_days(days, "days"), {"jobs": build_indicator("jobs", monthly)})[:, 0], days
    )
    assert aligned[:"2020-02-28"].isna().all()
    assert (aligned["2020-03-31"], aligned["2020-06-01"]) == (1, 3)
    assert aligned["2020-10-01":].isna().all()


@pytest.mark.parametrize(
    ("modify", "reason", "fields"),
    [
        (lambda series: series * 0, "constant_indicator", {"indicator": "spread"}),
        (lambda series: series.shift(-999, "D"), "too_few_indicator_periods", {"indicators": ["spread"]}),
    ],
)
def test_unusable_indicator_is_rejected(modify, reason, fields):
    panel, spread = simulate_spread_driven_panel(100)
    with raises_error(reason, **fields):
        logistic_transitions(panel, {"spread": modify(spread)})


def test_regime_transitions_regresses_walk_forward_regimes_on_indicators():
    rng = np.random.default_rng(0)
    volatility = np.where(np.arange(1500) // 50 % 2, 0.025, 0.006)
    days = pd.bdate_range("2010-01-04", periods=1500)
    prices = pd.DataFrame({"close": 100 * np.exp(rng.normal(0, volatility).cumsum())}, days)
    volatility_index = pd.Series(volatility + rng.normal(0, 0.002, 1500), days)
    result = regime_transitions(Market(prices), {"volatility_index": volatility_index}, Recipe(states=2, starts=2))
    assert result.states == ["calm", "stress"]
    assert result.coefficients[0].slopes["volatility_index"] > 0 < result.score.gain
    assert result.moves < 1300
