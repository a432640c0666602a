"""A fitted switching regression: its densities with missing values, its forecasts and its sampler.

In regime k, y = intercepts[k] + slopes[k] · x + d, where the deviation d is an autoregression with coefficients ar[k]
and innovation variance variances[k].

Shapes: K regimes, H histories of regimes, R regressors, p lags.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.gaussian import NormalReturnDistribution
from regimes.components.interface import EmissionComponent
from regimes.components.transitions.histories import enumerate_histories
lazy from regimes.data import Sample


class RegressionForecast(NamedTuple):
    """The regime probabilities and the moments of y, with one row per forecast step."""

    probabilities: Matrix
    mean: Vector
    variance: Vector
    total_variance: Vector  # of the sum up to that step


@dataclass(frozen=True)
class RegimeEquations:
    """The coefficients of each regime."""

    intercepts: Vector  # (K,)
    slopes: Matrix  # (K, R)
    ar: Matrix  # (K, p)
    variances: Vector  # (K,)

    @property
    def histories(self) -> IntArray:
        return enumerate_histories(*self.ar.shape)

    def compute_means(self, regressors: Matrix) -> Matrix:
        """Return intercepts + slopes · x as (..., K), for `regressors (..., R)`."""
        # Avoids BLAS, whose rounding of a row depends on the number of rows, which would be look-ahead.
        return np.asarray(self.intercepts + (regressors[..., None, :] * self.slopes).sum(axis=-1))

    def compute_lagged_deviations(self, lags: Matrix) -> Matrix:
        """Return the (T, H, p) deviations for `lags (T, p, 1 + R)` of y and x, latest first. NaN becomes 0."""
        by_regime = np.nan_to_num(lags[..., :1] - self.compute_means(lags[..., 1:]))
        return by_regime[:, np.arange(self.ar.shape[1]), self.histories[1:].T]

    def forecast_moments(
        self, predicted: Vector, lags: Matrix, steps: Iterable[tuple[Vector, Vector, Matrix]]
    ) -> RegressionForecast:
        """Return exact moments, from the next row's (H,) `predicted` probabilities and (p, 1 + R) `lags`.

        Each of `steps` gives the (K,) regression means, their (K,) variances, and the (K, K) transition matrix out of
        that step.
        """
        state_count, order = self.ar.shape
        # moments[k] = E[v v'; regime k], where v = (1, the cumulative sum of y, the latest y, the last p deviations).
        v = np.hstack((np.tile([1.0, 0.0, 0.0], (len(predicted), 1)), self.compute_lagged_deviations(lags[None])[0]))
        moments = np.einsum("h,hi,hj->hij", predicted, v, v).reshape(state_count, -1, 3 + order, 3 + order).sum(axis=1)
        companion = np.zeros_like(moments)
        companion[:, 0, 0], companion[:, 1, 1], companion[:, 1:4, 3:] = 1, 1, self.ar[:, None]
        companion[:, 4:, 3:-1] = np.eye(max(order - 1, 0))
        step_results = []
        for means, mean_variances, matrix in steps:
            companion[:, 1:3, 0], probabilities = means[:, None], moments[:, 0, 0]
            moments = companion @ moments @ companion.mT
            moments[:, 1:4, 1:4] += (probabilities * self.variances)[:, None, None]
            moments[:, 1:3, 1:3] += (probabilities * mean_variances)[:, None, None]
            total_moments = moments.sum(axis=0)
            step_results.append(
                (
                    probabilities,
                    total_moments[0, 2],
                    total_moments[2, 2] - total_moments[0, 2] ** 2,
                    total_moments[1, 1] - total_moments[0, 1] ** 2,
                )
            )
            moments = np.tensordot(matrix.T, moments, 1)
        return RegressionForecast(*map(np.array, zip(*step_results, strict=True)))


@dataclass(frozen=True)
class RegressionEmissions(EmissionComponent):
    """Emissions whose observed features are y and its regressors. The first covariates are their lags.

    A regressor that is missing or in the future is normal, with its mean and covariance in each regime.
    """

    equations: RegimeEquations
    regressor_means: Matrix  # (K, R)
    regressor_covariances: Matrix  # (K, R, R)

    def extract_lags(self, covariates: Matrix) -> Matrix:
        """Return the (T, p, 1 + R) lags of y and x."""
        order, width = self.equations.ar.shape[1], 1 + self.equations.slopes.shape[1]
        return covariates[:, : order * width].reshape(len(covariates), order, width)

    def compute_regression_moments(self, regressors: Matrix) -> tuple[Matrix, Matrix]:
        """Return the (T, K) mean and variance of intercepts + slopes · x, for `regressors (T, R)` with NaN missing."""
        missing_slopes = np.isnan(regressors)[:, None] * self.equations.slopes
        means = self.equations.compute_means(np.nan_to_num(regressors)) + (missing_slopes * self.regressor_means).sum(
            axis=-1
        )
        return means, np.einsum("tki,kij,tkj->tk", missing_slopes, self.regressor_covariances, missing_slopes)

    def compute_marginal_moments(self) -> tuple[Vector, Vector]:
        """Return the (K,) mean and variance of intercepts + slopes · x when no regressor is known."""
        means, mean_variances = self.compute_regression_moments(np.full_like(self.regressor_means[:1], np.nan))
        return means[0], mean_variances[0]

    def compute_log_densities(self, sample: Sample) -> Matrix:
        distribution = self._build_distribution(
            *self.compute_regression_moments(sample.observed[:, 1:]), sample.covariates
        )
        return np.where(np.isnan(sample.observed[:, :1]), 0.0, distribution.compute_log_density(sample.observed[:, 0]))

    def predict_return(self, covariates: Matrix) -> NormalReturnDistribution:
        means, mean_variances = (np.tile(values, (len(covariates), 1)) for values in self.compute_marginal_moments())
        return self._build_distribution(means, mean_variances, covariates)

    def make_sampler(self, covariates: Vector, random: np.random.Generator) -> Callable[[IntArray], Vector]:
        equations, (means, mean_variances) = self.equations, self.compute_marginal_moments()
        initial_deviations = equations.compute_lagged_deviations(self.extract_lags(covariates[None]))[0]
        simulated_deviations = None

        def draw_returns(states: IntArray) -> Vector:
            nonlocal simulated_deviations
            regimes = equations.histories[0, states]
            lagged = initial_deviations[states] if simulated_deviations is None else simulated_deviations
            shocks, noise = random.standard_normal((2, len(states)))
            deviations = (equations.ar[regimes] * lagged).sum(axis=1) + np.sqrt(equations.variances)[regimes] * shocks
            simulated_deviations = np.column_stack((deviations, lagged))[:, :-1]
            return np.asarray(means[regimes] + np.sqrt(mean_variances)[regimes] * noise + deviations)

        return draw_returns

    def _build_distribution(
        self, means: Matrix, mean_variances: Matrix, covariates: Matrix
    ) -> NormalReturnDistribution:
        equations, latest_regimes = self.equations, self.equations.histories[0]
        autoregressive_term = (
            equations.compute_lagged_deviations(self.extract_lags(covariates)) * equations.ar[latest_regimes]
        ).sum(axis=-1)
        return NormalReturnDistribution(
            means[:, latest_regimes] + autoregressive_term, (mean_variances + equations.variances)[:, latest_regimes]
        )
