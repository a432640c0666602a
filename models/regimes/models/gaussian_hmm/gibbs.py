"""Gibbs sampling from the posterior of a Gaussian hidden Markov model.

Each sweep draws the state path, the missing values, and then the means and covariances from their conjugate
normal-inverse-Wishart distribution. The first state follows the stationary distribution, so the Dirichlet draw of the
transitions is not exactly conjugate, and is used as a Metropolis-Hastings proposal.

The priors are weak and scale-free: half a count for each transition (Jeffreys), and for each state one
pseudo-observation with the fitted moments. All C chains advance together, on the first axis of every array.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from regimes.arrays import IntArray, Matrix
from regimes.components.emissions.gaussian import GaussianParameters
from regimes.components.emissions.missing_data import ConditionalNormals, MissingPatterns
from regimes.components.emissions.multivariate_normal import (
    NormalWorkspace,
    TiledObservations,
    compute_normal_log_densities,
)
from regimes.constants import CovarianceType
from regimes.data import Sample
from regimes.inference import forward_filter, sample_path, smooth
from regimes.inference.sampling import sample_backward
from regimes.kernels.compilation import kernel
from regimes.kernels.simd import allocate_tiled
from regimes.models.mcmc import McmcSettings, PosteriorDraws

_PRIOR_COUNT = 0.5
_INITIAL_DATA_SHARE = 0.1  # Chains start from the posterior of this share of the data, to be overdispersed.


class _PathStatistics(NamedTuple):
    """The sufficient statistics of each chain's state path."""

    moments: Matrix  # (C, K, D + 1, D + 1): the sum of z z', where z = (row - fitted mean, 1)
    transition_counts: Matrix  # (C, K, K)
    first_states: IntArray  # (C,)
    filtered: Matrix  # (C, K)
    order: IntArray  # (C, K): the chain's state that corresponds to each fitted state


def sample_gaussian_posterior(
    sample: Sample,
    training_row_count: int,
    fitted: GaussianParameters,
    covariance: CovarianceType,
    settings: McmcSettings,
    known_path: IntArray | None = None,
) -> PosteriorDraws:
    """Draw parameters given the first `training_row_count` rows, and filter to the last row with each draw.

    With `known_path`, the draws are conditional on those states of the training rows.
    """
    chains, draws, burn_in, seed = settings
    rng = np.random.default_rng(seed)
    path_sampler = _PathSampler(sample.observed, training_row_count, fitted, rng, known_path)
    statistics = path_sampler.draw_statistics(
        GaussianParameters(*(np.repeat(array[None], chains, axis=0) for array in fitted))
    )
    transitions = _draw_dirichlet(_INITIAL_DATA_SHARE * statistics.transition_counts + _PRIOR_COUNT, rng)
    normals = _draw_normals(_INITIAL_DATA_SHARE * statistics.moments, fitted, covariance, rng)
    current = GaussianParameters(_solve_stationary(transitions), transitions, *normals)

    chain_indices, retained, accepted_count = np.arange(chains), [], 0
    for sweep in range(burn_in + draws):
        statistics = path_sampler.draw_statistics(current)
        if sweep >= burn_in:
            relabeled = chain_indices[:, None], statistics.order
            variances = current.covariances.diagonal(axis1=2, axis2=3)
            matrices = current.transitions[
                chain_indices[:, None, None], statistics.order[:, :, None], statistics.order[:, None, :]
            ]
            retained.append((matrices, current.means[relabeled], variances[relabeled], statistics.filtered[relabeled]))
        proposal = _draw_dirichlet(statistics.transition_counts + _PRIOR_COUNT, rng)
        start = _solve_stationary(proposal)
        accept = (
            rng.random(chains) * current.start[chain_indices, statistics.first_states]
            < start[chain_indices, statistics.first_states]
        )
        accepted_count += int(accept.sum())
        current = GaussianParameters(
            np.where(accept[:, None], start, current.start),
            np.where(accept[:, None, None], proposal, current.transitions),
            *_draw_normals(statistics.moments, fitted, covariance, rng),
        )
    transitions, means, variances, filtered = (np.stack(series, axis=1) for series in zip(*retained, strict=True))
    acceptance = accepted_count / (chains * (burn_in + draws))
    return PosteriorDraws(list(sample.observed_names), transitions, means, variances, filtered, acceptance)


class _PathSampler:
    """Draws the states and the missing values, given the parameters."""

    def __init__(
        self,
        values: Matrix,
        row_count: int,
        fitted: GaussianParameters,
        rng: np.random.Generator,
        known_path: IntArray | None,
    ) -> None:
        states, self._known_path = len(fitted.start), known_path
        self._rng, self._fitted_means = rng, fitted.means
        self._workspace = NormalWorkspace(TiledObservations(values), states)
        self._tiled_log_densities = allocate_tiled(states, len(values))
        self._log_densities = self._tiled_log_densities[:, : len(values)].T
        self._completed, self._path = np.array(values[:row_count], order="C"), np.empty(row_count, dtype=np.int64)
        self._patterns = MissingPatterns.from_values(self._completed) if np.isnan(self._completed).any() else None
        log_densities = compute_normal_log_densities(self._completed, fitted.means, fitted.covariances)
        self._labels = smooth(fitted.start, fitted.transitions, log_densities).smoothed.argmax(axis=1)

    def draw_statistics(self, parameters: GaussianParameters) -> _PathStatistics:
        """Draw one path for each chain of `parameters`, and return their sufficient statistics."""
        chains, states, feature_count = parameters.means.shape
        statistics = _PathStatistics(
            np.zeros((chains, states, feature_count + 1, feature_count + 1)),
            np.zeros((chains, states, states)),
            np.empty(chains, dtype=np.int64),
            np.empty((chains, states)),
            np.empty((chains, states), dtype=np.int64),
        )
        path, rng = self._path, self._rng
        for chain, (start, transitions, means, covariances) in enumerate(zip(*parameters, strict=True)):
            if not self._workspace.write_log_densities(means, covariances, self._tiled_log_densities):
                raise np.linalg.LinAlgError("a drawn covariance is not positive definite")
            filtered = forward_filter(start, transitions, self._log_densities).filtered
            if self._known_path is not None:
                path[:] = self._known_path
            elif not sample_backward(filtered[: len(path)], transitions[None], 1.0 - rng.random(len(path)), path):
                path[:] = sample_path(start, transitions, self._log_densities[: len(path)], rng)
            if self._patterns:
                self._impute_missing(self._patterns, means, covariances)
            overlap = np.zeros((states, states))
            _accumulate_statistics(
                self._completed,
                self._fitted_means,
                path,
                self._labels,
                statistics.moments[chain],
                statistics.transition_counts[chain],
                overlap,
            )
            statistics.first_states[chain], statistics.filtered[chain] = path[0], filtered[-1]
            # Undo label switching by the overlap with the fitted labels, which works even if variances are similar.
            statistics.order[chain] = linear_sum_assignment(overlap, maximize=True)[1]
        return statistics

    def _impute_missing(self, patterns: MissingPatterns, means: Matrix, covariances: Matrix) -> None:
        """Draw the missing values given the observed features and the current path.

        An unconditional draw z becomes conditional as z_m + E[x_m | x_o - z_o], for missing m and observed o.
        """
        rows, factors = patterns.members[:, 0], np.linalg.cholesky(covariances)
        noise = np.empty_like(self._completed)
        unconditional = np.einsum(
            "tij,tj->ti", factors[self._path[rows]], self._rng.standard_normal(patterns.values.shape)
        )
        noise[rows] = unconditional
        conditionals = ConditionalNormals(replace(patterns, values=patterns.values - unconditional), len(means))
        conditionals.compute_conditional_means(means, np.linalg.inv(factors))
        row, feature, _ = patterns.cells.T
        state = self._path[row]
        expected = means[state, feature] + conditionals.residuals[np.arange(len(row)), state]
        self._completed[row, feature] = expected + noise[row, feature]


@kernel
def _accumulate_statistics(
    values: Matrix,
    fitted_means: Matrix,
    path: IntArray,
    labels: IntArray,
    moments: Matrix,
    transition_counts: Matrix,
    overlap: Matrix,
) -> None:
    """Add the statistics of (T, D) `values` and (T,) `path` to the last three arrays.

    For each t, with k = path[t] and z = (values[t] - fitted_means[k], 1):

        moments[k] += z z'                          (K, D + 1, D + 1), lower triangle only
        transition_counts[path[t - 1], k] += 1      (K, K)
        overlap[labels[t], k] += 1                  (K, K)
    """
    row_count, feature_count = values.shape
    for t in range(row_count):
        k = np.uint64(path[t])
        overlap[np.uint64(labels[t]), k] += 1.0
        if t:
            transition_counts[np.uint64(path[t - 1]), k] += 1.0
        moments[k, feature_count, feature_count] += 1.0
        for i in range(feature_count):
            deviation = values[t, i] - fitted_means[k, i]
            moments[k, feature_count, i] += deviation
            for j in range(i + 1):
                moments[k, i, j] += deviation * (values[t, j] - fitted_means[k, j])


def _draw_dirichlet(weights: Matrix, rng: np.random.Generator) -> Matrix:
    gammas = rng.standard_gamma(weights) + 1e-12
    return np.asarray(gammas / gammas.sum(axis=-1, keepdims=True))


def _solve_stationary(transitions: Matrix) -> Matrix:
    """Return the (C, K) stationary distributions of (C, K, K) strictly positive transition matrices."""
    states = transitions.shape[-1]
    stationary = np.linalg.solve(np.eye(states) - transitions.mT + 1.0, np.ones(states))
    return np.asarray(np.maximum(stationary, 1e-16))


def _draw_normals(
    moments: Matrix, fitted: GaussianParameters, covariance: CovarianceType, rng: np.random.Generator
) -> tuple[Matrix, Matrix]:
    """Draw (C, K, D) means and (C, K, D, D) covariances from their conditional posterior."""
    feature_count = fitted.means.shape[1]
    counts, sums, products = moments[..., -1, -1], moments[..., -1, :-1], moments[..., :-1, :-1]
    shifts, identity = sums / (counts[..., None] + 1), np.eye(feature_count)
    scatter = products + products.mT * (1 - identity) - sums[..., None] * shifts[..., None, :]
    if covariance == "tied":
        total_counts, scatter = counts.sum(axis=1, keepdims=True), scatter.sum(axis=1, keepdims=True)
        factors = _draw_inverse_wishart_factors(scatter + fitted.covariances[0], total_counts + feature_count + 2, rng)
        factors = np.repeat(factors, counts.shape[1], axis=1)
    elif covariance == "full":
        factors = _draw_inverse_wishart_factors(scatter + fitted.covariances, counts + feature_count + 2, rng)
    else:
        squares = (scatter + fitted.covariances).diagonal(axis1=2, axis2=3)
        degrees_of_freedom = np.broadcast_to(counts[..., None] + 1, squares.shape)
        if covariance == "spherical":
            squares = squares.sum(axis=2, keepdims=True)
            degrees_of_freedom = degrees_of_freedom.sum(axis=2, keepdims=True)
        factors = np.sqrt(squares / rng.chisquare(degrees_of_freedom + 2))[..., None] * identity
    noise = (factors @ rng.standard_normal((*shifts.shape, 1)))[..., 0] / np.sqrt(counts[..., None] + 1)
    return fitted.means + shifts + noise, factors @ factors.mT


def _draw_inverse_wishart_factors(scatter: Matrix, degrees_of_freedom: Matrix, rng: np.random.Generator) -> Matrix:
    """Draw a batch of factors L with L L' inverse-Wishart, by Bartlett's decomposition. SciPy does not batch."""
    diagonal = np.arange(scatter.shape[-1])
    bartlett = rng.standard_normal(scatter.shape) * (diagonal[:, None] > diagonal)
    bartlett[..., diagonal, diagonal] = np.sqrt(rng.chisquare(degrees_of_freedom[..., None] - diagonal))
    return np.asarray(np.linalg.cholesky(scatter) @ np.linalg.inv(bartlett).mT)
