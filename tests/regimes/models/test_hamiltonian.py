"""The Hamiltonian Monte Carlo sampler."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from regimes.models.mcmc import McmcSettings
from regimes.models.volatility_hmm.hamiltonian import sample_hamiltonian


def test_draws_match_a_skewed_correlated_bounded_density():
    def compute_log_density(point):
        """x is gamma with a shape of 6, and y is normal about it."""
        x, y = max(point[0], 0.05), point[1]
        value = 5 * np.log(x) - x - (y - x) ** 2 / 2
        return value if point[0] > 0.05 else -np.inf, np.array([5 / x - 1 + y - x, x - y])

    draws, acceptance = sample_hamiltonian(
        compute_log_density, np.array([5.0, 5.0]), np.ones(2), McmcSettings(4, 1500, 50, seed=0)
    )
    x, y = draws.reshape(-1, 2).T
    levels = [0.05, 0.5, 0.95]
    assert_allclose(np.quantile(x, levels), stats.gamma(6).ppf(levels), rtol=0.06)
    assert_allclose([(y - x).mean(), (y - x).std()], [0, 1], atol=0.06)
    assert 0.5 < acceptance < 0.95
