"""The EM step for a switching regression with autoregressive errors (Hamilton 1989).

A row's deviation in state k is y - intercept[k] - slopes[k] · x. It is an autoregression on the earlier rows'
deviations, each in its own state, so the hidden state is a history of `order + 1` states. In every history the residual
is linear in z = (y and x, their lags, 1), so weighted sums of z z' are sufficient statistics.

Shapes: T rows, K states, H histories, R regressors, and Z = (order + 1)(1 + R) + 1 entries of z. `coefficients` is (K,
1 + R + order), `variances` is (K,), and `moments` is (H, Z(Z + 1) / 2).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regimes.arrays import IntArray, Matrix, Vector
from regimes.inference import Smoother
from regimes.kernels.compilation import kernel
from regimes.kernels.linear_algebra import solve_in_place
from regimes.kernels.simd import WIDE_LANES, allocate_tiled, broadcast, load, store
from regimes.optimization.em import EmissionStep, Parameters
from regimes.optimization.gaussian_step import has_spike
from regimes.optimization.multi_start import DegenerateStartError

_MIN_VARIANCE_RATIO = 1e-8  # relative to the pooled variance
# In scales from the pooled intercept. At a unit root, the likelihood can increase as the intercepts diverge.
_MAX_INTERCEPT_DISTANCE = 30
_DAMPING = 1e-9


@dataclass(frozen=True)
class SwitchingTerms:
    """Which parameters differ between the states."""

    intercept: bool = True
    slopes: bool = True
    ar: bool = True
    variance: bool = False

    def build_mask(self, regressor_count: int, order: int) -> NDArray[np.bool_]:
        """Return whether each of a state's 1 + R + order coefficients switches."""
        return np.array([self.intercept, *[self.slopes] * regressor_count, *[self.ar] * order])

    def build_tie_indices(self, state_count: int, regressor_count: int, order: int) -> IntArray:
        """Map each entry of the flattened `coefficients` to the index of its free parameter."""
        mask = self.build_mask(regressor_count, order)
        labels = np.arange(len(mask)) + len(mask) * np.outer(range(state_count), mask)
        return np.unique(labels.ravel(), return_inverse=True)[1]

    def count_free_parameters(self, state_count: int, regressor_count: int, order: int) -> int:
        return (
            int(self.build_tie_indices(state_count, regressor_count, order).max())
            + 1
            + (state_count if self.variance else 1)
        )


class PooledFit(NamedTuple):
    """The single-regime fit."""

    coefficients: Vector
    scales: Vector  # for each coefficient, the size of a large difference between regimes
    variance: float


class LaggedRows:
    """The tiled (Z, T) array of z, from (T, order + 1, 1 + R) values of y and x. An incomplete row is all zeros."""

    def __init__(self, lagged: Matrix) -> None:
        self.row_count, self.order, self.regressor_count = len(lagged), lagged.shape[1] - 1, lagged.shape[2] - 1
        flat = lagged.reshape(self.row_count, -1)
        is_complete = ~np.isnan(flat).any(axis=1)
        self.tiled_values = allocate_tiled(flat.shape[1] + 1, self.row_count)
        self.tiled_values[:-1, : self.row_count] = np.where(is_complete, flat.T, 0.0)
        self.tiled_values[-1, : self.row_count] = is_complete

    @cached_property
    def products(self) -> Matrix:
        """The lower triangle of z z' for each row, flattened in row-major order."""
        first, second = np.tril_indices(len(self.tiled_values))
        return np.ascontiguousarray((self.tiled_values[first] * self.tiled_values[second])[:, : self.row_count].T)

    def compute_log_densities(self, parameters: Parameters) -> Matrix:
        """Return the (T, H) log densities, with 0 in an incomplete row."""
        coefficients, variances = parameters["coefficients"], parameters["variances"]
        result = allocate_tiled(len(variances) ** (self.order + 1), self.row_count)
        _write_log_densities(self.tiled_values, self.row_count, coefficients, variances, self.order, result)
        return result[:, : self.row_count].T


class RegressionStep(EmissionStep):
    """Estimates `coefficients` (intercept, slopes and autoregression) and `variances`.

    A positive `floor`, as a fraction of the pooled variance, regularizes the fit instead of discarding degenerate
    starts: variances are clamped to it, and the coefficients get a normal prior with the pooled coefficients and
    scales.
    """

    def __init__(
        self, data: LaggedRows, state_count: int, switching: SwitchingTerms, pooled: PooledFit, floor: float
    ) -> None:
        self._data = data
        self._switching = switching
        self._ties = switching.build_tie_indices(state_count, data.regressor_count, data.order)
        self._pooled, self._floor, self._precision = pooled, floor * pooled.variance, (floor > 0) / pooled.scales**2
        self._min_rows = 2 * (data.regressor_count + data.order + 2) if switching.variance else 1

    def write_log_densities(self, parameters: Parameters, log_densities: Matrix) -> None:
        data, variances = self._data, parameters["variances"]
        if not min(variances.tolist()) > 0:
            raise DegenerateStartError("one regime's variance was not positive", "variance_not_positive")
        _write_log_densities(
            data.tiled_values, data.row_count, parameters["coefficients"], variances, data.order, log_densities
        )

    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        coefficients, moments = parameters["coefficients"].copy(), self._compute_moments(posterior)
        variances, order, prior_mean = parameters["variances"], self._data.order, self._pooled.coefficients
        row_counts, squares = _apply_gauss_newton_step(
            moments, coefficients, variances, order, self._ties, prior_mean, self._precision
        )
        counts = row_counts.tolist()
        if self._switching.variance:
            variances = squares / np.maximum(row_counts, 1e-10)
        else:
            variances = np.array([sum(squares.tolist()) / sum(counts)] * len(counts))
        if self._floor:
            variances = np.maximum(variances, self._floor)
        elif min(counts) < self._min_rows:
            raise DegenerateStartError(
                f"one regime had fewer than {self._min_rows} of {sum(counts):.0f} rows",
                "state_too_small",
                min_rows=self._min_rows,
                row_count=round(sum(counts)),
            )
        elif not min(variances.tolist()) > _MIN_VARIANCE_RATIO * self._pooled.variance or (
            self._switching.variance and has_spike(row_counts, variances[:, None, None])
        ):
            raise DegenerateStartError(
                "one regime's variance collapsed onto a few or repeated values", "variance_collapsed"
            )
        elif (
            order
            and np.abs(coefficients[:, 0] - prior_mean[0]).max() > _MAX_INTERCEPT_DISTANCE * self._pooled.scales[0]
        ):
            raise DegenerateStartError("the intercepts diverged as the autoregression reached a unit root", "unit_root")
        return {"coefficients": coefficients, "variances": variances}

    def compute_log_prior(self, parameters: Parameters) -> float:
        if not self._floor:
            return 0.0
        return -float(np.sum(self._precision * (parameters["coefficients"] - self._pooled.coefficients) ** 2)) / 2

    def compute_parameter_scales(self, parameters: Parameters) -> Parameters:
        deviations = np.sqrt(parameters["variances"])
        coefficients = deviations[:, None] * np.ones_like(parameters["coefficients"])
        coefficients[:, coefficients.shape[1] - self._data.order :] = 1.0
        return {"coefficients": coefficients, "variances": parameters["variances"]}

    def compute_gradient(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        moments = self._compute_moments(posterior)
        coefficients = parameters["coefficients"]
        variances = parameters["variances"]
        gradient, _ = _compute_derivatives(
            moments, coefficients, variances, self._data.order, np.arange(coefficients.size)
        )
        row_counts, squares = _compute_sums_of_squares(moments, coefficients, self._data.order)
        return {
            "coefficients": gradient + (self._precision * (self._pooled.coefficients - coefficients)).ravel(),
            "variances": (squares / variances - row_counts) / (2 * variances),
        }

    def list_free_directions(self, parameters: Parameters) -> list[Parameters]:
        scales, variances = self.compute_parameter_scales(parameters)["coefficients"], parameters["variances"]
        ties = (self._ties.reshape(scales.shape) == free_index for free_index in range(self._ties.max() + 1))
        variance_masks = np.eye(len(variances)) if self._switching.variance else np.ones((1, len(variances)))
        return [
            *({"coefficients": tie * scales[tie].min()} for tie in ties),
            *(
                {"variances": mask * variances}
                for mask in variance_masks
                if mask @ variances > self._floor * mask.sum()
            ),
        ]

    def _compute_moments(self, posterior: Smoother) -> Matrix:
        return posterior.smoothed[:, : self._data.row_count] @ self._data.products


@kernel
def _build_residual_weights(coefficients: Matrix, order: int) -> Matrix:
    """Return w (H, Z), such that w[h] · z = d[t] - sum_lag ar[lag] d[t - lag] is the residual in history h."""
    state_count, width = len(coefficients), coefficients.shape[1] - order
    weights = np.zeros((state_count ** (order + 1), (order + 1) * width + 1))
    for history in range(len(weights)):
        latest, remaining_digits = history // state_count**order, history
        for lag in range(order, -1, -1):
            state, remaining_digits = remaining_digits % state_count, remaining_digits // state_count
            lag_weight = -coefficients[latest, width + lag - 1] if lag else 1.0
            weights[history, lag * width] = lag_weight
            weights[history, -1] -= lag_weight * coefficients[state, 0]
            for r in range(1, width):
                weights[history, lag * width + r] = -lag_weight * coefficients[state, r]
    return weights


@kernel
def _write_log_densities(
    z: Matrix, row_count: int, coefficients: Matrix, variances: Vector, order: int, log_densities: Matrix
) -> None:
    """Write log_densities[h, t] = log N(w[h] · z[:, t]; 0, variance of h's latest state), as tiled (H, T).

    `z` is tiled (Z, T). An incomplete row gets 0.
    """
    weights = _build_residual_weights(coefficients, order)
    for history in range(len(weights)):
        variance = variances[history // len(variances) ** order]
        log_normalizer, quadratic_coefficient = -0.5 * math.log(2 * math.pi * variance), -0.5 / variance
        for t in range(0, row_count, WIDE_LANES):
            residual = broadcast(0.0)
            for d in range(len(z)):
                residual += load(z, (d, t)) * weights[history, d]
            store(
                log_densities,
                (history, t),
                residual * residual * quadratic_coefficient + load(z, (len(z) - 1, t)) * log_normalizer,
            )


@kernel
def _compute_sums_of_squares(moments: Matrix, coefficients: Matrix, order: int) -> tuple[Vector, Vector]:
    """Return each state's (K,) expected row count and sum of squared residuals, sum_h w[h]' moments[h] w[h]."""
    state_count, weights = len(coefficients), _build_residual_weights(coefficients, order)
    row_counts, squares = np.zeros(state_count), np.zeros(state_count)
    for history in range(len(weights)):
        latest, square, index = history // state_count**order, 0.0, np.uint64(0)
        for i in range(weights.shape[1]):
            for j in range(i + 1):
                square += (1.0 if i == j else 2.0) * moments[history, index] * weights[history, i] * weights[history, j]
                index += np.uint64(1)
        row_counts[latest] += moments[history, -1]
        squares[latest] += square
    return row_counts, squares


@kernel
def _compute_derivatives(
    moments: Matrix, coefficients: Matrix, variances: Vector, order: int, ties: IntArray
) -> tuple[Vector, Matrix]:
    """Return the (F,) gradient and the (F, F) Gauss-Newton information for the F free coefficients of `ties`.

    The derivative of a residual with respect to coefficient a is -u[a] · z, for a sparse u. With S = moments[h] /
    variance, gradient[a] = sum_h u[a]' S w[h] and information[a, b] = sum_h u[a]' S u[b].
    """
    (state_count, coefficient_count) = coefficients.shape
    weights = _build_residual_weights(coefficients, order)
    free_count = 0
    for tie in ties:
        free_count = max(free_count, tie + 1)
    width, z_size = coefficient_count - order, weights.shape[1]
    gradient, information = np.zeros(free_count), np.zeros((free_count, free_count))
    # The nonzero entries of every u: the free coefficient's index, the index in z, and the value.
    entry_count = (order + 1) * width + order * (width + 1)
    free_indices = np.empty(entry_count, np.uint64)
    z_indices = np.empty(entry_count, np.uint64)
    values = np.empty(entry_count)
    scaled_moments, residual_products = np.empty((z_size, z_size)), np.empty(z_size)
    for history in range(len(weights)):
        latest, remaining_digits, n = history // state_count**order, history, 0
        for lag in range(order, -1, -1):
            state, remaining_digits = remaining_digits % state_count, remaining_digits // state_count
            for r in range(width):
                z_index = lag * width + r if r else z_size - 1
                free_indices[n] = ties[state * coefficient_count + r]
                z_indices[n] = z_index
                values[n] = weights[history, lag * width]
                n += 1
            for r in range(width + 1 if lag else 0):
                free_indices[n] = ties[latest * coefficient_count + width + lag - 1]
                z_indices[n] = lag * width + r if r < width else z_size - 1
                values[n] = -coefficients[state, r % width] if r else 1.0
                n += 1
        index, precision = np.uint64(0), 1 / variances[latest]
        for i in range(z_size):
            for j in range(i + 1):
                scaled_moments[i, j] = scaled_moments[j, i] = moments[history, index] * precision
                index += np.uint64(1)
        for i in range(z_size):
            inner = 0.0
            for j in range(z_size):
                inner += scaled_moments[i, j] * weights[history, j]
            residual_products[i] = inner
        for a in range(entry_count):
            gradient[free_indices[a]] += values[a] * residual_products[z_indices[a]]
            for b in range(entry_count):
                information[free_indices[a], free_indices[b]] += (
                    values[a] * values[b] * scaled_moments[z_indices[a], z_indices[b]]
                )
    return gradient, information


@kernel
def _apply_gauss_newton_step(
    moments: Matrix,
    coefficients: Matrix,
    variances: Vector,
    order: int,
    ties: IntArray,
    prior_mean: Vector,
    precisions: Vector,
) -> tuple[Vector, Vector]:
    """Add length * inv(information) @ gradient to `coefficients`, halving the length until the loss decreases.

    The loss is sum_k squares[k] / variances[k] + sum precisions * (coefficients - prior_mean)². Without lags, the full
    step is exact. Returns `_compute_sums_of_squares` at the new coefficients.
    """
    step, information = _compute_derivatives(moments, coefficients, variances, order, ties)
    flat, best_loss = coefficients.reshape(-1), math.inf
    for index in range(len(flat)):
        step[ties[index]] += precisions[index % len(prior_mean)] * (prior_mean[index % len(prior_mean)] - flat[index])
        information[ties[index], ties[index]] += precisions[index % len(prior_mean)] + _DAMPING
    solve_in_place(information, step)
    length = 0.0
    for attempt in range(30):
        next_length, loss = 2.0 ** (1 - attempt) if attempt else 0.0, 0.0
        for index in range(len(flat)):
            flat[index] += (next_length - length) * step[ties[index]]
            loss += precisions[index % len(prior_mean)] * (flat[index] - prior_mean[index % len(prior_mean)]) ** 2
        length, (row_counts, squares) = next_length, _compute_sums_of_squares(moments, coefficients, order)
        for k in range(len(variances)):
            loss += squares[k] / variances[k]
        if attempt and loss <= best_loss + 1e-9:
            break
        best_loss = min(best_loss, loss)
    return row_counts, squares
