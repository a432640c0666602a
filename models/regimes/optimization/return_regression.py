"""Penalized maximum likelihood for `ScaledReturns`.

Shapes: T bars, K states, C covariates. Working arrays are (K, T), so that NumPy's inner loops run along the bars.
"""

import math

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.returns import ScaledReturns, clip_and_center
from regimes.components.emissions.skewed_t import SkewedT
from regimes.data import Sample

# Priors, which matter on short series. A precision is roughly an equivalent number of bars.
# The drift's is multiplied by the leverage.
_PRIOR_SLOPES = {"fast_range": 0.9, "slow_range": -0.05, "drift": 1 / 3}
_SLOPE_PRECISION, _DEVIATION_PRECISION = 100.0, 200.0
_ZERO_MEAN_PRIOR_YEARS, _EQUAL_MEANS_PRIOR_YEARS, _SAMPLE_MEAN_WEIGHT = 4.0, 8.0, 3.0
_PRIOR_SHAPE, _SHAPE_PRECISION = np.array([1.3, 1.3, 0.0]), np.array([1.0, 1.0, 5.0])
_MIN_DEGREES_OF_FREEDOM, _MAX_LOG_DEGREES_OF_FREEDOM = 2.5, 5.0
_MAX_STEP = 0.5
_TOLERANCE = 0.01  # nats


def _compute_center_and_floor(covariate: Vector) -> tuple[float, float]:
    observed = covariate[~np.isnan(covariate)]
    if not observed.size:
        return 0.0, 0.0
    low, median = np.quantile(observed, [0.01, 0.5])
    return float(observed.mean()), float(low - 2 * (median - low))


def _decode_shape(encoded: Vector) -> SkewedT:
    """Map three unconstrained values to the left and right degrees of freedom and the left probability."""
    left, right = (_MIN_DEGREES_OF_FREEDOM + math.exp(min(value, _MAX_LOG_DEGREES_OF_FREEDOM)) for value in encoded[:2])
    return SkewedT(
        left_degrees_of_freedom=left, right_degrees_of_freedom=right, left_share=1 / (1 + math.exp(-encoded[2]))
    )


class ReturnRegression:
    """Fits `ScaledReturns` with BHHH steps, which approximate the Hessian by the outer product of the scores.

    The parameter vector holds K log standard deviations and K means, in units of a typical return, then C slopes and
    the 3 values of `_decode_shape`.
    """

    def __init__(self, sample: Sample, state_count: int, periods_per_year: float) -> None:
        self.state_count, self.is_observed = state_count, ~np.isnan(sample.returns)
        returns, covariates = sample.returns[self.is_observed], sample.covariates[self.is_observed]
        self._unit = float(np.abs(returns).mean()) * math.sqrt(math.pi / 2)
        self._returns = returns / self._unit
        self._centers, self._floors = np.reshape(
            [_compute_center_and_floor(column) for column in covariates.T], (-1, 2)
        ).T
        self._covariates = np.ascontiguousarray(clip_and_center(covariates, self._centers, self._floors).T)

        self._prior_mean, self._precision = self._build_prior(sample.covariate_names, sample.leverage, periods_per_year)

    def _build_prior(self, names: tuple[str, ...], leverage: float, periods_per_year: float) -> tuple[Vector, Matrix]:
        """Return the mean and the precision matrix of the normal prior on the parameters."""
        state_count, bar_count = self.state_count, len(self._returns)
        mean = self._returns.sum() / (bar_count + _ZERO_MEAN_PRIOR_YEARS * periods_per_year)
        slopes = [_PRIOR_SLOPES.get(name, 0.0) * (leverage if name == "drift" else 1.0) for name in names]
        covariate_variances = [
            1.0 if n in _PRIOR_SLOPES else x.var() + 1e-12 for n, x in zip(names, self._covariates, strict=True)
        ]
        precision = np.diag(
            [*[0.1] * 2 * state_count, *_SLOPE_PRECISION * np.array(covariate_variances), *_SHAPE_PRECISION]
        )

        deviations = precision[:state_count, :state_count]
        means = precision[state_count : 2 * state_count, state_count : 2 * state_count]
        centering = np.eye(state_count) - 1 / state_count
        deviations += centering
        means += centering * periods_per_year / 4
        if names:
            # Covariates leave little for the states to explain, so shrink the states together. The likelihood would
            # also estimate the mean mostly from low-volatility bars, and miss the annual return by several percent, so
            # shrink it toward the sample mean.
            deviations += centering * _DEVIATION_PRECISION
            means += (
                centering * periods_per_year * _EQUAL_MEANS_PRIOR_YEARS
                + _SAMPLE_MEAN_WEIGHT * bar_count / state_count**2
            )
        return np.array([*[0.0] * state_count, *[mean] * state_count, *slopes, *_PRIOR_SHAPE]), precision

    def make_initial_parameters(self, log_deviations: Vector) -> Vector:
        return np.concatenate((log_deviations, self._prior_mean[self.state_count :]))

    def build_distribution(self, parameters: Vector) -> ScaledReturns:
        state_count = self.state_count
        return ScaledReturns(
            means=(self._unit * parameters[state_count : 2 * state_count]).tolist(),
            deviations=(self._unit * np.exp(parameters[:state_count])).tolist(),
            slopes=parameters[2 * state_count : -3].tolist(),
            centres=self._centers.tolist(),
            floors=self._floors.tolist(),
            shape=_decode_shape(parameters[-3:]),
        )

    def compute_log_prior(self, parameters: Vector) -> float:
        return float(-(parameters - self._prior_mean) @ self._precision @ (parameters - self._prior_mean) / 2)

    def compute_log_densities(self, parameters: Vector) -> Matrix:
        """Return the (K, observed bars) log densities of the returns, in units of a typical return."""
        shocks, log_deviations = self._standardize_returns(parameters)
        return _decode_shape(parameters[-3:]).compute_log_density(shocks) - log_deviations

    def run_m_step(self, parameters: Vector, smoothed: Matrix) -> Vector:
        """Increase the expected log-likelihood under the (T, K) `smoothed` probabilities."""
        return self._take_bhhh_step(parameters, self._select_observed(smoothed), is_mixture=False)[0]

    def maximize_log_score(self, parameters: Vector, predicted: Matrix) -> Vector:
        """Maximize the log density of the returns under the mixture with the (T, K) `predicted` probabilities."""
        weights = self._select_observed(predicted)
        for _ in range(50):
            parameters, gain = self._take_bhhh_step(parameters, weights, is_mixture=True)
            if gain < _TOLERANCE:
                break
        return parameters

    def _select_observed(self, probabilities: Matrix) -> Matrix:
        return np.compress(self.is_observed, probabilities.T, axis=1)

    def _standardize_returns(self, parameters: Vector) -> tuple[Matrix, Matrix]:
        """Return the standardized returns and the log standard deviations, both (K, observed bars)."""
        state_count = self.state_count
        log_deviations = parameters[:state_count, None] + parameters[2 * state_count : -3] @ self._covariates
        return (self._returns - parameters[state_count : 2 * state_count, None]) * np.exp(
            -log_deviations
        ), log_deviations

    def _take_bhhh_step(self, parameters: Vector, weights: Matrix, is_mixture: bool) -> tuple[Vector, float]:
        """Return the parameters after one step with backtracking, and the gain in the objective."""
        shocks, log_deviations = self._standardize_returns(parameters)
        derivatives = _decode_shape(parameters[-3:]).differentiate_log_density(shocks)
        current_objective, responsibilities = _compute_objective(
            derivatives.log_density - log_deviations, weights, is_mixture
        )

        grad_shock = responsibilities * derivatives.grad_value
        grad_log_deviation = -responsibilities - grad_shock * shocks
        grad_pieces = np.array(
            [np.einsum("kt,kt->t", responsibilities, derivative) for derivative in derivatives.grad_pieces]
        )
        scores = np.concatenate((
            grad_log_deviation,
            -grad_shock * np.exp(-log_deviations),
            self._covariates * grad_log_deviation.sum(axis=0),
            _compute_shape_jacobian(parameters[-3:]) @ grad_pieces,
        ))  # fmt: skip
        gradient = scores.sum(axis=1) - self._precision @ (parameters - self._prior_mean)
        step = np.linalg.solve(scores @ scores.T + self._precision, gradient)
        step /= max(1.0, np.abs(step).max() / _MAX_STEP)

        current_objective += self.compute_log_prior(parameters)
        for _ in range(12):
            candidate = parameters + step
            if (
                gain := _compute_objective(self.compute_log_densities(candidate), weights, is_mixture)[0]
                + self.compute_log_prior(candidate)
                - current_objective
            ) >= 0:
                return candidate, gain
            step /= 2
        return parameters, 0.0


def _compute_objective(log_densities: Matrix, weights: Matrix, is_mixture: bool) -> tuple[float, Matrix]:
    """Return sum_t log sum_k w b if `is_mixture`, or else sum_tk w log b, and its (K, T) gradient in log b."""
    if not is_mixture:
        return float(np.vdot(weights, log_densities)), weights
    log_maxima = log_densities.max(axis=0)
    joint = weights * np.exp(log_densities - log_maxima)
    totals = joint.sum(axis=0)
    return float(np.log(totals).sum() + log_maxima.sum()), joint / totals


def _compute_shape_jacobian(encoded: Vector) -> Matrix:
    """Return the (3, 6) derivatives of `TwoPieceParameters` with respect to `encoded`, by central differences."""
    offsets = np.eye(3) * 1e-5
    return np.array(
        [
            np.subtract(
                _decode_shape(encoded + offset).compute_piece_parameters(),
                _decode_shape(encoded - offset).compute_piece_parameters(),
            )
            / 2e-5
            for offset in offsets
        ]
    )
