"""Covariate-dependent transitions, and the switching regression model type."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from regimes import Input, Market, Recipe, SwitchingRegression, fit, follow, forecast, in_sample
from tests.errors import raises_error
from tests.regimes import markets

BARS = 5000
for_each_driven_type = pytest.mark.parametrize("kind", ["gaussian_hmm", "switching_regression"])


@cache
def simulate_stock():
    """Simulate a stock with a beta of 0.5 in calm and 1.5 in stress. A high spread starts and prolongs stress."""
    rng = np.random.default_rng(3)
    spread = pd.Series(rng.normal(size=BARS)).ewm(alpha=0.03).mean().to_numpy()
    spread = (spread - spread.mean()) / spread.std()
    states, deviations = np.zeros(BARS, int), np.zeros(BARS)
    for t in range(1, BARS):
        exit_log_odds = -3.5 + (1.0, -0.5)[states[t - 1]] * spread[t - 1]
        states[t] = states[t - 1] ^ (rng.random() < 1 / (1 + np.exp(-exit_log_odds)))
        deviations[t] = 0.3 * deviations[t - 1] + (0.004, 0.015)[states[t]] * rng.normal()
    index = markets.make_prices_from_returns(rng.normal(0, 0.005, BARS)).close
    returns = np.take([0.5, 1.5], states) * np.log(index).diff().fillna(0).to_numpy() + deviations
    inputs = {
        "index": Input(index, "log_return", 0),
        "spread": Input(pd.Series(5 + 2 * spread, index.index), "change", 0),
        "noise": Input(pd.Series(rng.normal(size=BARS), index.index), "level", 0),
    }
    return markets.make_prices_from_returns(returns), inputs


def make_market(*names):
    prices, inputs = simulate_stock()
    return Market(prices, {name: inputs[name] for name in names})


@cache
def get_driven_fit(kind):
    return fit(make_market("spread", "noise"), Recipe(kind=kind, states=2, drivers=["spread:level", "noise"]))


@for_each_driven_type
def test_coefficients_are_recovered_and_drivers_are_not_observed(kind):
    model = get_driven_fit(kind)
    assert (model.features, model.covariates) == (["return"], ["spread:level", "noise:level"])
    coefficients = model.transitions().coefficients
    assert_allclose(coefficients["spread:level"], [[0, 0.5], [-0.25, 0]], atol=0.17)
    assert_allclose(coefficients["noise:level"], 0, atol=0.35)
    assert (
        model.diagnostics.log_likelihood
        > fit(make_market(), Recipe(kind=kind, states=2)).diagnostics.log_likelihood + 15
    )


@for_each_driven_type
def test_transitions_use_current_drivers_and_converge_to_stationary(kind):
    market = make_market("spread", "noise")
    spread = market.inputs["spread"].values[3500:]
    model = fit(market.through(spread.index[0]), get_driven_fit(kind).recipe)
    at_training_end = model.transitions(1, follow([model], market.through(spread.index[0])).checkpoint)
    assert model.transitions().model_dump(exclude={"current_matrix"}) == at_training_end.model_dump(
        exclude={"current_matrix"}
    )
    entry_probabilities = []
    for day in spread.idxmin(), spread.idxmax():
        checkpoint = follow([model], market.through(day)).checkpoint
        current = model.transitions(1, checkpoint)
        assert (current.as_of, current.drivers["spread:level"]) == (day.date(), spread[day])
        for steps, outlook in enumerate(forecast(model, checkpoint, 3, simulations=1000).steps, 1):
            expected = checkpoint.filtered @ np.array(model.transitions(steps, checkpoint).matrix)
            assert_allclose(list(outlook.probabilities.values()), expected)
        assert_allclose(model.transitions(5000, checkpoint).matrix, [list(current.stationary.values())] * 2, atol=1e-6)
        entry_probabilities.append(current.matrix[0][1])
    assert entry_probabilities[1] > 10 * entry_probabilities[0]
    assert current.stationary["stress"] == pytest.approx(model.summaries[1].occupancy, abs=0.02)


def test_monthly_level_is_forward_filled_until_its_series_ends():
    prices, inputs = simulate_stock()
    monthly = inputs["spread"].values[:4000:21]
    sparse = Market(prices, {"spread": Input(monthly, "level", 0)})
    model = fit(sparse.through(prices.index[3900]), Recipe(kind="gaussian_hmm", states=2, drivers=["spread"]))
    values = [follow([model], sparse.through(prices.index[bar])).latest.values["spread:level"] for bar in (4010, 4200)]
    assert values == [monthly.iloc[-1], None]


def test_unknown_driver_column_is_rejected():
    with raises_error("unknown_column", field="drivers", column="ted:level") as raised:
        fit(make_market("spread"), Recipe(kind="gaussian_hmm", drivers=["ted:level"]))
    assert "spread" in raised.value.fields["available"]


@cache
def get_regression_fit():
    return fit(make_market("index"), Recipe(kind="switching_regression", states=2, order=2))


def test_regime_betas_match_the_truth_and_the_estimator():
    model, (prices, inputs) = get_regression_fit(), simulate_stock()
    for state, beta, deviation in zip(model.summaries, (0.5, 1.5), (0.004, 0.015), strict=True):
        for term, truth in {"index": beta, "ar_1": 0.3, "ar_2": 0, "residual_variance": deviation**2}.items():
            assert abs(state.estimates[term].value - truth) < 3 * state.estimates[term].standard_error
    returns = (np.log(series).diff() for series in (prices.close, inputs["index"].values))
    estimator = SwitchingRegression(2, 2, switching_variance=True).fit(*returns)
    assert model.diagnostics.log_likelihood == pytest.approx(estimator.log_likelihood_, abs=1e-5)
    assert_allclose(in_sample(model, make_market("index")).p_stress[50:], estimator.filtered_[50:, 1], atol=1e-4)


def test_closed_form_moments_match_simulated_paths():
    result = forecast(
        get_regression_fit(), follow([get_regression_fit()], make_market("index")).checkpoint, 10, paths=1000
    )
    assert result.steps[0].volatility == pytest.approx(
        follow([get_regression_fit()], make_market("index")).latest.next_volatility
    )
    totals = np.sum([path.returns for path in result.paths], axis=1)
    assert totals.std() == pytest.approx(result.volatility, rel=0.08)
    assert totals.mean() == pytest.approx(result.expected_return, abs=0.1 * result.volatility)


def test_input_can_be_a_scale_covariate_without_being_observed():
    spread = simulate_stock()[1]["spread"].values
    returns = 0.01 * np.exp(0.2 * (spread.shift().fillna(5) - 5)) * np.random.default_rng(1).standard_t(8, BARS)
    scaled = Market(markets.make_prices_from_returns(returns.to_numpy()), {"spread": Input(spread, "level", 0)})
    model = fit(scaled, Recipe(kind="student_hmm", states=2, features=[], covariates=["spread"]))
    assert (model.features, model.covariates) == (["return"], ["spread:level"])
    assert model.parameters.returns.slopes == [pytest.approx(0.2, abs=0.02)]
    result = forecast(model, follow([model], scaled).checkpoint, 5, simulations=1000)
    assert result.volatility == pytest.approx(result.steps[0].volatility * 5**0.5, rel=0.15)
