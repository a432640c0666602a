"""Missing features are marginalized: no row is dropped and no value is imputed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from regimes import GaussianHMM
from regimes.components.emissions.gaussian import GaussianParameters
from regimes.components.emissions.multivariate_normal import compute_normal_log_densities
from regimes.inference import forward_filter
from regimes.optimization.gaussian_fit import fit_gaussian
from regimes.optimization.gaussian_step import GaussianSpec
from tests.regimes.estimators.simulation import make_true_parameters, simulate_hmm


@given(
    seed=st.integers(0, 10**6),
    states=st.sampled_from([1, 3, 9]),
    features=st.sampled_from([1, 2, 5, 11]),
    gaps=st.sampled_from([0, 0.1, 0.7, 1]),
    covariance=st.sampled_from(["full", "diag"]),
)
def test_density_is_the_marginal_of_the_observed_features(seed, states, features, gaps, covariance):
    _, _, means, covariances = truth = make_true_parameters(states, features, covariance, seed)
    values, _ = simulate_hmm(truth, 260, seed, gaps)
    log_densities = compute_normal_log_densities(values, means, covariances)
    for t in 0, 127, 128, 259:
        is_observed = ~np.isnan(values[t])
        for k in range(states):
            marginal = means[k, is_observed], covariances[k][is_observed][:, is_observed]
            expected = multivariate_normal.logpdf(values[t, is_observed], *marginal) if is_observed.any() else 0
            assert log_densities[t, k] == pytest.approx(expected, abs=1e-10)
    assert np.array_equal(compute_normal_log_densities(values[200:], means, covariances), log_densities[200:])


@pytest.mark.parametrize("covariance", ["full", "diag", "tied"])
@pytest.mark.parametrize("memory", [True, False])
def test_fit_maximizes_the_observed_data_likelihood(covariance, memory):
    values, _ = simulate_hmm(make_true_parameters(2, 3, covariance), 700, gaps=0.25)
    values[:300, 2] = values[400:410] = np.nan
    result = fit_gaussian(values, 2, GaussianSpec(memory, covariance), starts=3, tolerance=1e-10)
    start, transitions, means, covariances = GaussianParameters(**result.parameters)

    def compute_log_likelihood(means, covariances):
        return forward_filter(
            start, transitions, compute_normal_log_densities(values, means, covariances)
        ).log_likelihood

    assert np.diff(result.objective_history).min() > -1e-9
    assert compute_log_likelihood(means, covariances) == pytest.approx(result.log_likelihood, abs=1e-8)
    random = np.random.default_rng(0)
    for _ in range(5):
        mean_shift, covariance_shift = 1e-5 * random.normal(size=means.shape), 1e-5 * random.normal(size=(3, 3))
        covariance_shift = (covariance_shift + covariance_shift.T) * (np.eye(3) if covariance == "diag" else 1)
        slope = compute_log_likelihood(means + mean_shift, covariances + covariance_shift) - compute_log_likelihood(
            means - mean_shift, covariances - covariance_shift
        )
        assert abs(slope) / 2e-5 < 0.01


def test_fully_missing_row_has_the_predicted_probabilities():
    truth = make_true_parameters(3, 2)
    values, _ = simulate_hmm(truth, 20)
    values[10] = np.nan
    filtered = GaussianHMM.from_parameters(truth).filter_proba(values)
    assert_allclose(filtered[10], filtered[9] @ truth.transitions, 0, 1e-14)
