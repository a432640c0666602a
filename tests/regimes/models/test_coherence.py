"""Invariants of every model type at its default settings."""

from functools import cache
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import cumulative_trapezoid, trapezoid

from regimes import Fit, Input, Market, feature_frame, fit, follow, in_sample
from regimes.components.predictive import PredictiveDistribution
from regimes.fitting.window import FilterWindow
from regimes.models import MODEL_TYPES
from regimes.recipe import ModelTypeName
from tests.regimes import markets

MARKET = markets.make_market(2500, ["change"])
TRUE_STATES = markets.simulate_regime_prices(2500)[1]

for_each_recipe = pytest.mark.parametrize("kind", markets.RECIPES)
for_each_recipe_with_free_regimes = pytest.mark.parametrize(
    "kind",
    [
        name
        for name, recipe in markets.RECIPES.items()
        if not MODEL_TYPES[recipe.kind].declaration.get_model_class().has_fixed_regimes
    ],
)


@cache
def get_fit(kind):
    return fit(MARKET, markets.RECIPES[kind])


def get_probabilities(frame):
    return frame.filter(like="p_").to_numpy()


def test_registry_has_every_model_type_that_a_recipe_can_name():
    assert set(MODEL_TYPES) == set(get_args(ModelTypeName))


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_true_regimes_are_recovered(kind):
    # The states differ in volatility alone, so trend features are excluded.
    features = [name for name in get_fit(kind).features if name in ("return", "fast_range", "downside_deviation")]
    model = fit(MARKET, markets.make_recipe(kind, starts=6, jump_penalty=1, features=features))
    assert model.problems == []
    labels = in_sample(model, MARKET, "viterbi").regime.map(model.states.index).to_numpy()
    assert np.mean(labels == TRUE_STATES) > np.bincount(TRUE_STATES).max() / len(TRUE_STATES)
    assert np.corrcoef(labels, TRUE_STATES)[0, 1] > 0.5


@for_each_recipe
def test_names_follow_the_posterior_weighted_volatility(kind):
    model = get_fit(kind)
    returns = np.log(MARKET.prices.close).diff().to_numpy()[1:]
    weights = get_probabilities(in_sample(model, MARKET, "smoothed"))[1:]
    volatilities = [np.sqrt(252 * np.cov(returns, aweights=weight, ddof=0)) for weight in weights.T]
    assert model.states == (["calm", "elevated", "stress"] if model.recipe.states == 3 else ["calm", "stress"])
    assert volatilities == sorted(volatilities)
    np.testing.assert_allclose([state.annual_volatility for state in model.summaries], volatilities, rtol=0.01)
    assert sum(state.occupancy for state in model.summaries) == pytest.approx(1)


@for_each_recipe
def test_the_last_filtered_row_is_the_last_smoothed_row(kind):
    filtered, smoothed = (
        get_probabilities(in_sample(get_fit(kind), MARKET, view)) for view in ("filtered", "smoothed")
    )
    np.testing.assert_allclose([filtered.sum(axis=1), smoothed.sum(axis=1)], 1)
    assert filtered[-1].argmax() == smoothed[-1].argmax()
    if not np.isin(smoothed, (0, 1)).all():  # The jump model's smoothed probabilities are one-hot.
        np.testing.assert_allclose(filtered[-1], smoothed[-1], atol=1e-10)


@for_each_recipe
def test_fit_is_deterministic_and_survives_json(kind):
    model = get_fit(kind)
    assert fit(Market(MARKET.prices.copy(), MARKET.inputs), model.recipe) == model
    text = model.model_dump_json()
    loaded = Fit.model_validate_json(text)
    assert loaded == model
    assert follow([loaded], MARKET).latest == follow([model], MARKET).latest
    assert len(text) < 10_000


@for_each_recipe
def test_estimator_matches_the_in_sample_views(kind):
    model = get_fit(kind)
    estimator, rows = model.estimator(), feature_frame(model, MARKET).to_numpy()
    smoothed = get_probabilities(in_sample(model, MARKET, "smoothed"))
    np.testing.assert_allclose(estimator.predict_proba(rows), smoothed, atol=1e-9)
    assert list(np.take(model.states, estimator.predict(rows))) == list(in_sample(model, MARKET, "viterbi").regime)


@for_each_recipe
def test_results_do_not_depend_on_units(kind):
    spread = MARKET.inputs["change"]
    rescaled = Market(MARKET.prices * 1e4, {"change": Input(spread.values * 1e-3 + 5, "change", spread.lag)})
    rows = in_sample(fit(rescaled, get_fit(kind).recipe), rescaled)
    np.testing.assert_allclose(get_probabilities(rows), get_probabilities(in_sample(get_fit(kind), MARKET)), atol=1e-3)


@for_each_recipe_with_free_regimes
def test_reordering_the_states_changes_nothing_else(kind):
    model, order = get_fit(kind).parameters, np.roll(np.arange(len(get_fit(kind).states)), 1)
    sample, reordered = FilterWindow.from_market(get_fit(kind), MARKET, 0, 300).sample, model.reorder_states(order)
    np.testing.assert_allclose(reordered.filter(sample), model.filter(sample)[:, order], atol=1e-12)
    variances = [
        variant.aggregate_probabilities(variant.emission_component.predict_return(sample.covariates).variance / 10)
        for variant in (model, reordered)
    ]
    np.testing.assert_allclose(variances[1], variances[0][:, order])


@for_each_recipe
def test_predictive_density_moments_cdf_and_quantile_agree(kind):
    model = get_fit(kind)
    track = follow([model], MARKET)
    row, grid = track.rows.iloc[-1], np.sinh(np.linspace(-13, 13, 30_001)) * 0.002
    covariates = np.tile([track.latest.values[name] for name in model.covariates], (len(grid), 1))
    weights = np.tile(track.legs[-1].predictive.weights[-1], (len(grid), 1))
    predictive = PredictiveDistribution(weights, model.parameters.emission_component.predict_return(covariates))
    density = np.exp(predictive.compute_log_density(grid))
    np.testing.assert_allclose(cumulative_trapezoid(density, grid, initial=0), predictive.compute_cdf(grid), atol=1e-5)
    assert trapezoid(grid * density, grid) == pytest.approx(row.expected_return, abs=1e-6)
    variance = trapezoid((grid - row.expected_return) ** 2 * density, grid)
    assert np.sqrt(variance) == pytest.approx(row.next_volatility, rel=2e-3)
    assert np.interp(-row.value_at_risk, grid, predictive.compute_cdf(grid)) == pytest.approx(0.01, abs=1e-6)


@for_each_recipe
def test_forecasts_beat_a_constant_normal_on_new_data(kind):
    segment = follow([fit(MARKET.through(MARKET.prices.index[1500]), get_fit(kind).recipe)], MARKET).legs[0]
    returns = segment.next_returns[:-1]
    in_sample_log_score = -0.5 * np.log(2 * np.pi * np.e * returns.var())
    assert segment.predictive.compute_log_density(np.append(returns, 0))[:-1].mean() > in_sample_log_score + 0.05


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_fifty_sigma_return_is_flagged_and_outputs_stay_finite(kind):
    prices, recipe = markets.make_price_frame(3000), markets.RECIPES[kind]
    prices.iloc[2550:] *= np.exp(-50 * np.log(prices.close).diff().std())
    market = Market(prices, confirmed=[prices.index[2550].date()])
    rows = follow([fit(market.through(prices.index[2500]), recipe)], market).rows
    assert np.isfinite(rows.select_dtypes("number")).all(axis=None)
    assert rows.out_of_range.idxmax() == prices.index[2550]
    assert not rows.out_of_range.iloc[-1]
    assert (rows.signal.iloc[50:110] == "stress").any()
    assert np.isfinite(get_probabilities(in_sample(fit(market, recipe), market))).all()


@for_each_recipe_with_free_regimes
def test_feature_contribution_is_the_change_from_omitting_the_value(kind):
    model, spread = get_fit(kind), MARKET.inputs["change"]
    if "change" in model.covariates:
        pytest.skip("The contribution of a covariate also omits the previous bar's value")
    estimate = follow([model], MARKET).latest
    unpublished = spread.values[: pd.Timestamp(follow([model], MARKET).checkpoint.consumed["change"])].iloc[:-1]
    without = follow([model], Market(MARKET.prices, {"change": Input(unpublished, "change", spread.lag)})).latest
    drivers = {driver.feature: driver for driver in estimate.drivers}
    assert set(drivers) == {*model.features, *model.covariates}
    (driver,) = (drivers[name] for name in model.features if name.startswith("change"))
    assert (driver.value is not None, without.observed) == (True, {"change": None})
    for state, change in driver.probabilities.items():
        assert change == pytest.approx(estimate.probabilities[state] - without.probabilities[state], abs=1e-12)


@for_each_recipe
@pytest.mark.parametrize("bars", [1, 2, 30])
def test_a_short_market_without_ranges_or_inputs_can_be_scored(kind, bars):
    rows = in_sample(get_fit(kind), Market(MARKET.prices[["close"]].iloc[-bars:]))
    np.testing.assert_allclose(get_probabilities(rows).sum(axis=1), np.ones(bars))


@pytest.mark.parametrize(
    "kind", [kind for kind in MODEL_TYPES if not MODEL_TYPES[kind].declaration.get_model_class().has_fixed_regimes]
)
def test_n_step_transitions_are_matrix_powers(kind):
    one_step, five_steps = get_fit(kind).transitions(), get_fit(kind).transitions(5)
    np.testing.assert_allclose(five_steps.matrix, np.linalg.matrix_power(one_step.matrix, 5), atol=1e-12)
    stationary = np.array(list(one_step.stationary.values()))
    np.testing.assert_allclose(stationary @ one_step.matrix, stationary, atol=1e-12)
    assert (one_step.counted_from_labels is None) == one_step.has_memory
