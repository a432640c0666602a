"""Regimes of a basket's correlation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import regimes
from regimes import Basket, Fit, Recipe
from regimes.data import Sample
from regimes.data.comovement import COMOVEMENT_FEATURES
from tests.errors import raises_error
from tests.regimes.baskets import add_data_anomalies, load_real_assets, make_correlated_prices, score_correlations

RECIPE = Recipe(by="correlation")
PAIR = make_correlated_prices(np.repeat([-0.5, 0.0, 0.5], 400))
GROUP = add_data_anomalies(make_correlated_prices(np.repeat([0.1, 0.36, 0.7], 400), assets=8))


@pytest.mark.parametrize(
    ("prices", "names", "expected"),
    [(PAIR, ["negative", "neutral", "positive"], [-0.5, 0, 0.5]), (GROUP, ["low", "middle", "high"], [0.1, 0.36, 0.7])],
)
def test_regimes_and_their_correlations_are_recovered(prices, names, expected):
    fit, truth = regimes.fit(basket := Basket(prices), RECIPE), np.repeat(names, 400)
    assert fit.states == names and Fit.model_validate_json(fit.model_dump_json()) == fit
    assert [summary.estimates["correlation"].value for summary in fit.summaries] == pytest.approx(expected, abs=0.1)
    for view in ("smoothed", "viterbi"):
        labels = regimes.in_sample(fit, basket, view)["regime"]
        assert (labels == truth[-len(labels) :]).mean() > 0.8


@pytest.mark.parametrize(("assets", "expected"), [(2, "neutral"), (3, "low"), (30, "low")])
def test_independent_noise_has_no_correlation(assets, expected):
    rows = regimes.compute_history(Basket(make_correlated_prices(np.zeros(1200), assets, seed=3)), by="correlation")
    assert (rows[["regime", "signal"]] == expected).mean().min() > 0.95


@pytest.mark.parametrize("size", [2, 5])
def test_emission_is_a_multivariate_student_t(size):
    model, values = regimes.fit(Basket(PAIR), RECIPE).parameters, np.random.default_rng(0).standard_normal(size)
    features = [np.outer(values, values)[np.triu_indices(size, 1)].mean(), np.mean(values**2)]
    sample = Sample(np.array([features]), np.array([[size]]), COMOVEMENT_FEATURES, ("asset_count",))
    for rho, actual in zip(model.state_correlations, model.compute_state_scores(sample)[0], strict=True):
        if 1 + (size - 1) * rho > 0.01:
            shape = (rho + (1 - rho) * np.eye(size)) * model.scatter
            assert actual == pytest.approx(stats.multivariate_t.logpdf(values, shape=shape, df=7))


@pytest.mark.parametrize("prices", [PAIR, GROUP], ids=["pair", "group"])
def test_history_has_no_look_ahead_and_continues_from_a_checkpoint(prices):
    full, earlier = (Basket(frame).walk_forward(recipe=RECIPE) for frame in (prices[:900], prices[:895]))
    pd.testing.assert_frame_equal(earlier.rows, full.rows[:-5], check_exact=True)
    pd.testing.assert_frame_equal(earlier.covariances, full.covariances.loc[: prices.index[894]], rtol=1e-9)
    resumed = regimes.follow([earlier.forecast.fit], full.basket, earlier.track.checkpoint)
    for bar in range(895, 900):
        earlier = earlier.update(prices[bar : bar + 1])
    for track in (resumed, earlier.track):
        assert track.latest.probabilities == pytest.approx(full.track.latest.probabilities)
    np.testing.assert_allclose(earlier.forecast.covariance(), full.covariances.loc[prices.index[899]], rtol=1e-9)


@pytest.mark.parametrize(("prices", "boundaries"), [(PAIR, [-0.15, 0.15]), (GROUP, [0.25, 0.47])])
def test_covariance_has_the_correlation_of_the_regime_model(prices, boundaries):
    track = Basket(prices[:850]).walk_forward(recipe=RECIPE)
    forecast, pairs = track.forecast, np.triu_indices(prices.shape[1], 1)
    assert forecast.correlations().to_numpy()[pairs].mean() == pytest.approx(forecast.reading.next_correlation)
    assert track.rows["next_correlation"].iloc[-1] == forecast.reading.next_correlation
    by_regime = [forecast.correlations(name).to_numpy()[pairs].mean() for name in forecast.fit.states]
    assert np.digitize(by_regime, boundaries).tolist() == [0, 1, 2]


def test_quiet_days_are_not_read_as_a_high_correlation():
    returns = np.log(make_correlated_prices(np.full(600, 0.1), assets=50)).diff()
    returns.iloc[-5:] *= 0.3
    rows = regimes.compute_history(Basket(np.exp(returns.cumsum())), by="correlation")
    assert (rows["regime"][-5:] == "low").all()


def test_one_series_has_no_correlation():
    with raises_error("correlation_needs_basket"):
        regimes.fit(PAIR["A0"], RECIPE)
    with raises_error("what_if_needs_asset_prices"):
        regimes.what_if(regimes.fit(Basket(PAIR), RECIPE), Basket(PAIR), [-0.02])


def test_stock_bond_correlation_changes_sign_rarely_and_in_2022(data_directory):
    prices = load_real_assets(data_directory, "SPX", "bond")
    rows = regimes.compute_history(Basket(prices), "1990-01-01", by="correlation")
    scores, ewma_scores = score_correlations(prices, rows["next_correlation"])
    assert scores.mean() > ewma_scores.mean() - 0.002
    signs = rows["regime"][rows["regime"] != "neutral"]
    assert (signs != signs.shift()).sum() < len(rows) / 252
    assert (rows.loc["2001":"2020", "regime"] == "positive").mean() < 0.05
    assert (rows.loc["2022-11":"2022-12", "regime"] == "positive").all()
