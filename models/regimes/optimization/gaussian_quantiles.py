"""A Gaussian model whose regimes are fixed ranges of quantiles of the recent volatility.

Log volatility has one mode. Maximum likelihood splits a smoothed measure of it into about equal parts, so that a third
of all bars is `stress`, and splits the returns of a short history into states that alternate daily.
"""

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.gaussian import GaussianParameters
from regimes.components.emissions.multivariate_normal import compute_normal_log_densities
from regimes.constants import RETURN_COLUMN
from regimes.data.averages import compute_ewma
from regimes.data.spacing import compute_half_life_scale
from regimes.inference import smooth
from regimes.optimization.gaussian_step import GaussianSpec

_HALF_LIFE = 5.0  # trading days, of the mean absolute return by which the training bars are ranked
# The share of training bars in the highest 0, 1, 2 and 3 of three regimes. Other regime counts are interpolated.
# A Markov chain enters the highest regime more slowly than a mixture does, so it needs a lower boundary.
_CHAIN_SHARES, _MIXTURE_SHARES = (0.0, 0.16, 0.4, 1.0), (0.0, 0.125, 0.38, 1.0)
_MIN_REGIME_ROWS = 2
_PRIOR_TRANSITION_COUNT, _TRANSITION_ITERATIONS = 0.5, 8


def fit_quantile_regimes(
    observed: Matrix, states: int, spec: GaussianSpec, periods_per_year: float
) -> GaussianParameters:
    """Label the rows of the (T, D) price features `observed` by volatility, and estimate the parameters from them."""
    half_life = _HALF_LIFE * compute_half_life_scale(periods_per_year)
    volatility, _ = compute_ewma(np.abs(observed[:, RETURN_COLUMN]), half_life)
    is_complete = ~np.isnan(observed).any(axis=1)
    rows = observed[is_complete]
    labels = _label_by_rank(volatility[is_complete], states, _CHAIN_SHARES if spec.has_memory else _MIXTURE_SHARES)
    counts = np.bincount(labels, minlength=states)
    means = np.eye(states)[labels].T @ rows / counts[:, None]
    errors = rows - means[labels]
    scatters = np.array([errors[labels == state].T @ errors[labels == state] for state in range(states)])
    # Pseudo-observations with the pooled variances keep the covariance of a rare regime positive definite.
    pooled, prior_count = np.diag(np.square(errors).mean(axis=0)), rows.shape[1]
    covariances = (scatters + prior_count * pooled) / (counts + prior_count)[:, None, None]
    covariances, shares = spec.constrain_covariances(covariances), counts / counts.sum()
    transitions = np.tile(shares, (states, 1))
    log_densities = compute_normal_log_densities(observed, means, covariances)
    # The labels cross their boundaries more often than the inferred regime does, so fit the transitions by EM.
    for _ in range(_TRANSITION_ITERATIONS if spec.has_memory else 0):
        pair_counts = smooth(shares, transitions, log_densities).transition_counts + _PRIOR_TRANSITION_COUNT
        transitions = pair_counts / pair_counts.sum(axis=1, keepdims=True)
    return GaussianParameters(shares, transitions, means, covariances)


def _label_by_rank(values: Vector, states: int, cumulative_shares: tuple[float, ...]) -> IntArray:
    """Return the regime of each of `values`, from its rank."""
    higher_counts = np.arange(states - 1, 0, -1)  # the number of regimes above each boundary
    shares = np.interp(higher_counts / states, np.linspace(0, 1, len(cumulative_shares)), cumulative_shares)
    row_counts = np.maximum(len(values) * shares, _MIN_REGIME_ROWS * higher_counts)
    return np.searchsorted(len(values) - row_counts, values.argsort(kind="stable").argsort(), side="right")
