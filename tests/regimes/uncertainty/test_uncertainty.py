"""Credible intervals, the Gibbs sampler and convergence diagnostics."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from regimes import Market, Recipe, fit, follow
from regimes.components.emissions.gaussian import GaussianParameters
from regimes.components.emissions.multivariate_normal import compute_normal_log_densities
from regimes.data import Sample
from regimes.inference import forward_filter
from regimes.models.gaussian_hmm.gibbs import sample_gaussian_posterior
from regimes.models.mcmc import McmcSettings
from regimes.optimization.gaussian_fit import fit_gaussian
from regimes.optimization.gaussian_step import GaussianSpec
from regimes.uncertainty import Uncertainty, credible_intervals, has_sampler
from regimes.uncertainty.convergence import compute_r_hat_and_ess
from tests.errors import raises_error
from tests.regimes.estimators.simulation import make_true_parameters, simulate_hmm


@pytest.fixture(scope="module")
def market():
    returns = 0.005 * simulate_hmm(make_true_parameters(2, 1)._replace(means=np.zeros((2, 1))), 800)[0][:, 0]
    dates = pd.bdate_range("2020-01-01", periods=800, name="date")
    return Market(pd.DataFrame({"close": 100 * np.exp(returns.cumsum())}, index=dates))


@pytest.fixture(scope="module")
def fitted(market):
    return fit(market.through(market.prices.index[700].date()), Recipe(kind="gaussian_hmm", states=2))


def draw_posterior(values, parameters, covariance="full", draws=150, seed=0):
    sample = Sample(values, np.empty((len(values), 0)), tuple(f"x{j}" for j in range(values.shape[1])), ())
    return sample_gaussian_posterior(sample, len(values), parameters, covariance, McmcSettings(2, draws, 25, seed))


@pytest.mark.long
def test_ninety_percent_intervals_have_nominal_coverage():
    covered = {"transitions": [], "means": [], "variances": [], "filtered": []}
    for seed in range(160):
        truth = make_true_parameters(2, 2, seed=seed, stay=0.9)
        values, _ = simulate_hmm(truth, 500, seed, gaps=0.15 * (seed % 2))
        draws = draw_posterior(values, GaussianParameters(**fit_gaussian(values, 2, starts=2).parameters), seed=seed)
        filtered = forward_filter(*truth[:2], compute_normal_log_densities(values, *truth[2:])).filtered[-1]
        truths = truth.transitions, truth.means, truth.covariances.diagonal(axis1=1, axis2=2), filtered
        for name, actual in zip(covered, truths, strict=True):
            low, high = np.quantile(getattr(draws, name), [0.05, 0.95], axis=(0, 1))
            covered[name].append(np.mean((low <= actual) & (actual <= high)))
    shares = {name: np.mean(hits) for name, hits in covered.items()}
    assert all(0.85 <= share <= 0.95 for share in shares.values()), shares


@pytest.mark.parametrize(("covariance", "pooled_count"), [("full", 1), ("diag", 1), ("tied", 2), ("spherical", 3)])
def test_posterior_deviation_matches_the_standard_error_for_separated_states(covariance, pooled_count):
    truth = make_true_parameters(2, 3, covariance)
    values, path = simulate_hmm(truth._replace(means=truth.means + np.array([[0], [50]])), 2000)
    best = GaussianParameters(**fit_gaussian(values, 2, GaussianSpec(covariance=covariance), starts=3).parameters)
    draws, variances = draw_posterior(values, best, covariance, draws=400), best.covariances.diagonal(axis1=1, axis2=2)
    rows = np.bincount(path)[(best.means[:, :1] > 25).astype(int)]
    assert_allclose(draws.variances.mean(axis=(0, 1)), variances, rtol=0.01)
    assert_allclose(draws.means.std(axis=(0, 1)), np.sqrt(variances / rows), rtol=0.12)
    assert_allclose(draws.variances.std(axis=(0, 1)), variances * np.sqrt(2 / rows / pooled_count), rtol=0.15)


def test_labels_do_not_switch_between_states_of_equal_variance():
    truth = make_true_parameters(2, 2, "tied")._replace(means=np.array([[0.0, 0.0], [0.0, 3.0]]))
    values, _ = simulate_hmm(truth, 400)
    draws = draw_posterior(values, truth)
    assert 0.02 < np.mean(draws.variances[..., 0, 0] < draws.variances[..., 1, 0]) < 0.98
    assert draws.means[..., 0, 1].max() < draws.means[..., 1, 1].min()


def test_diagnostics_detect_autocorrelated_and_unmixed_chains():
    noise = np.random.default_rng(0).normal(size=(4, 4000))
    shifted, widened = noise + np.arange(4)[:, None], noise * np.array([[1], [1], [1], [5]])
    r_hat, ess = compute_r_hat_and_ess(np.dstack([noise, lfilter([1], [1, -0.8], noise), shifted, widened, 0 * noise]))
    assert_allclose(r_hat[[0, 1, 4]], 1, atol=0.01)
    assert r_hat[2:4].min() > 1.1
    assert_allclose(ess[:2], [16000, 16000 * 0.2 / 1.8], rtol=0.2)


def test_intervals_contain_the_estimates_and_use_the_last_bar(fitted, market):
    result = credible_intervals(fitted, market, draws=300, burn_in=50)
    assert result.converged and 0.5 < result.acceptance < 1
    latest, durations = follow([fitted], market).latest, fitted.transitions().expected_duration
    assert result.probabilities_date == latest.as_of
    for summary in fitted.summaries:
        name = summary.name
        for interval, estimate in (
            (result.mean[name]["return"], summary.mean["return"]),
            (result.variance[name]["return"], summary.variance["return"]),
            (result.expected_duration[name], durations[name]),
            (result.probabilities[name], latest.probabilities[name]),
        ):
            assert interval.low < estimate < interval.high
    repeated = credible_intervals(fitted, market, draws=300, burn_in=50)
    assert Uncertainty.model_validate_json(repeated.model_dump_json()) == result


def test_unsupported_requests_are_rejected(fitted, market):
    recipe = Recipe(kind="gaussian_mixture", states=2)
    assert has_sampler(fitted.recipe) and not has_sampler(recipe)
    with raises_error("kind_not_covered", kind="gaussian_mixture"):
        credible_intervals(fit(market, recipe), market)
    with raises_error("too_many_sweeps", limit=100_000):
        credible_intervals(fitted, market, draws=10**9)
    with raises_error("training_data_missing"):
        credible_intervals(fitted, Market(market.prices.iloc[500:]))
