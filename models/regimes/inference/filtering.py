"""The forward algorithm: the probability of each state, given the rows up to and including its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from regimes.arrays import IntArray, Matrix, Vector
from regimes.inference.arguments import (
    compute_sequence_bounds,
    flatten_with_strides,
    require_finite_likelihood,
    stack_transitions,
    validate_hmm_arrays,
)
from regimes.kernels.compilation import kernel, kernel_per_size
from regimes.kernels.simd import TILE_ROWS, WIDE_LANES, allocate_on_stack, exp_with_cutoff, load, maximum, store

# While every predicted probability exceeds this, underflow within a row cannot affect later rows.
_MIN_SAFE_PROBABILITY = 1e-130
_RESCALE_THRESHOLD = 1e-20


@dataclass(frozen=True)
class Filtered:
    """The result of `forward_filter`.

    Attributes
    ----------
    filtered : (T, H) array
        P(state at t | rows 0..t).
    log_predictive : (T,) array
        log p(row t | rows 0..t-1), in nats.
    log_likelihood : float
        The sum of `log_predictive`.
    """

    filtered: Matrix
    _scales: Vector
    _log_maxima: Vector

    @cached_property
    def log_predictive(self) -> Vector:
        """The (T,) log density of each row, given the earlier rows."""
        return np.log(self._scales) + self._log_maxima

    @property
    def log_likelihood(self) -> float:
        """The log density of all rows, in nats."""
        return float(self.log_predictive.sum())


def forward_filter(
    start: ArrayLike,
    transitions: ArrayLike,
    log_emissions: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    order: int = 0,
) -> Filtered:
    """Compute the filtered state probabilities. Appending rows leaves earlier results bit-for-bit unchanged.

    Parameters
    ----------
    start : (H,) array_like
        The distribution of the first hidden state, before the first row is observed. To continue from an earlier
        result, pass its ``filtered[-1] @ transitions``.
    transitions : (K, K) or (T, K, K) array_like
        Row-stochastic. If time-varying, entry t is the matrix into row t, and is ignored where a sequence begins.
    log_emissions : (T, H) array_like
        The log density of each row in each hidden state. Zero for a row with no observation.
    lengths : array_like of int, optional
        The lengths of consecutive independent sequences, which sum to T. The default is one sequence.
    order : int, default 0
        The number of earlier states on which emissions depend, so that H = K ** (order + 1).

    Returns
    -------
    Filtered
        The (T, H) filtered probabilities and the log-likelihood.

    Raises
    ------
    RegimesError
        If the shapes disagree, a probability is negative, or the rows have zero likelihood.
    """
    start, transitions, log_densities = validate_hmm_arrays(start, transitions, log_emissions, order)
    return _run_filter(start, transitions, log_densities, compute_sequence_bounds(len(log_densities), lengths), False)


def filter_in_log_space(
    start: Vector, transitions: Matrix, log_emissions: Matrix, bounds: IntArray
) -> tuple[Matrix, float]:
    """Return the (T, H) log filtered probabilities and the log-likelihood. Never underflows, but is slower."""
    result = _run_filter(start, np.ascontiguousarray(transitions), log_emissions, bounds, True)
    return result.filtered, result.log_likelihood


@kernel
def compute_scaled_densities(
    log_densities: Matrix, row_count: int, cutoff: float, densities: Matrix, log_maxima: Vector
) -> None:
    """Write log_maxima[t] = max_k log_densities[k, t] and densities[k, t] = exp(log_densities[k, t] - log_maxima[t]).

    A density is zero if its exponent is below `cutoff`. The matrices are tiled (H, T), and `log_maxima` is (T,).
    """
    for t in range(0, row_count, WIDE_LANES):
        log_max = load(log_densities, (0, t))
        for k in range(1, len(log_densities)):
            log_max = maximum(log_max, load(log_densities, (k, t)))
        store(log_maxima, (t,), log_max)
        for k in range(len(log_densities)):
            store(densities, (k, t), exp_with_cutoff(load(log_densities, (k, t)) - log_max, cutoff))


def _run_filter(
    start: Vector, transitions: Matrix, log_densities: Matrix, bounds: IntArray, in_log_space: bool
) -> Filtered:
    row_count, state_count = log_densities.shape
    filtered = np.empty((row_count, state_count))
    scales = np.empty(row_count)
    log_maxima = np.empty(row_count + TILE_ROWS)
    tiles = np.zeros((2, state_count, TILE_ROWS))
    matrices, sizes = stack_transitions(transitions, state_count)
    require_finite_likelihood(
        _build_filter_kernel(*sizes)(
            start,
            matrices,
            *flatten_with_strides(log_densities),
            bounds,
            in_log_space,
            tiles,
            filtered,
            scales,
            log_maxima,
        )
    )
    return Filtered(filtered, scales, log_maxima[:row_count])


@kernel
def _update_in_log_space(log_probabilities: Vector, log_densities: Matrix, t: int) -> float:
    """Apply Bayes' rule in place: p[k] becomes p[k] b[k, t] / c, with c = sum_k p[k] b[k, t]. Return log c.

    `log_probabilities (H,)` holds log p, and `log_densities (H, T)` holds log b.
    """
    log_max, mass = -math.inf, 0.0
    for k in range(len(log_probabilities)):
        log_probabilities[k] += log_densities[k, t]
        log_max = log_probabilities[k] if log_probabilities[k] > log_max else log_max
    for k in range(len(log_probabilities)):
        mass += math.exp(log_probabilities[k] - log_max)
    for k in range(len(log_probabilities)):
        log_probabilities[k] = log_probabilities[k] - log_max - math.log(mass)
    return log_max + math.log(mass)


@kernel
def _predict_in_log_space(log_probabilities: Vector, transitions: Matrix, log_predicted: Vector) -> None:
    """Write log_predicted[j] = log sum_i exp(log_probabilities[i]) A[i, j], for (H,) vectors and (K, K) A."""
    regime_count, suffix_count = len(transitions), len(log_probabilities) // len(transitions)
    for j in range(len(log_probabilities)):
        log_max, mass = -1e308, 0.0
        for i in range(j % suffix_count * regime_count, (j % suffix_count + 1) * regime_count):
            log_joint = log_probabilities[i] + math.log(transitions[i // suffix_count, j // suffix_count])
            if log_joint > log_max:
                log_max, mass = log_joint, mass * math.exp(log_max - log_joint) + 1.0
            else:
                mass += math.exp(log_joint - log_max)
        log_predicted[j] = log_max + math.log(mass)


@kernel_per_size
def _build_filter_kernel(regime_count: int, suffix_count: int, is_time_varying: int) -> Callable[..., float]:
    """Specialize the forward recursion for K regimes and H = K * suffix_count hidden states."""
    state_count = regime_count * suffix_count

    def filter_rows(
        start: Vector,
        transitions: Matrix,
        flat_emissions: Vector,
        row_stride: int,
        state_stride: int,
        bounds: IntArray,
        in_log_space: bool,
        tiles: Matrix,
        filtered: Matrix,
        scales: Vector,
        log_maxima: Vector,
    ) -> float:
        """Run alpha[t, j] = b[t, j] sum_i alpha[t - 1, i] A[i, j], writing alpha[t] normalized to `filtered (T, H)`.

        log b is `flat_emissions`, a strided (T, H) array, and A is `transitions (1 or T, K, K)`. `tiles (2, H,
        TILE_ROWS)` is scratch memory. The predictive density of row t is scales[t] * exp(log_maxima[t]). A row is
        computed in log space if a predicted probability risks underflow. The return value is not finite if the rows
        have zero likelihood.
        """
        log_densities, densities = tiles[0], tiles[1]
        predicted = allocate_on_stack(state_count)
        joint = allocate_on_stack(state_count)
        next_predicted = allocate_on_stack(state_count)
        log_probabilities, log_predicted = allocate_on_stack(state_count), allocate_on_stack(state_count)
        checksum = 0.0
        for sequence in range(len(bounds) - 1):
            for k in range(state_count):
                log_predicted[k] = math.log(start[k])
            # predicted * normalizer sums to 1. Deferring the division shortens the dependency chain.
            is_safe, normalizer = False, 1.0
            for tile_start in range(bounds[sequence], bounds[sequence + 1], TILE_ROWS):
                tile_length = min(TILE_ROWS, bounds[sequence + 1] - tile_start)
                for offset in range(tile_length):
                    for k in range(state_count):
                        log_densities[k, offset] = flat_emissions[
                            np.uint64((tile_start + offset) * row_stride + k * state_stride)
                        ]
                compute_scaled_densities(log_densities, tile_length, -700.0, densities, log_maxima[tile_start:])
                for offset in range(tile_length):
                    t = np.uint64(tile_start + offset)
                    matrix_index = np.uint64(
                        min(tile_start + offset + 1, len(transitions) - 1) if is_time_varying else 0
                    )
                    if is_safe:
                        mass = 0.0
                        for k in range(state_count):
                            joint[k] = predicted[k] * densities[k, offset]
                            mass += joint[k]
                        for j in range(state_count):
                            origin = j % suffix_count * regime_count  # the first predecessor of history j
                            inflow = (
                                joint[origin] * transitions[matrix_index, origin // suffix_count, j // suffix_count]
                            )
                            for i in range(1, regime_count):
                                inflow += (
                                    joint[origin + i]
                                    * transitions[matrix_index, (origin + i) // suffix_count, j // suffix_count]
                                )
                            next_predicted[j] = inflow
                            is_safe &= inflow > _MIN_SAFE_PROBABILITY * mass
                        if is_safe:
                            scales[t], normalizer = mass * normalizer, 1.0 / mass
                            for k in range(state_count):
                                filtered[t, k], predicted[k] = joint[k] * normalizer, next_predicted[k]
                            if mass < _RESCALE_THRESHOLD:
                                for k in range(state_count):
                                    predicted[k] /= mass
                                normalizer = 1.0
                            continue
                        for k in range(state_count):
                            log_predicted[k] = math.log(predicted[k] * normalizer)
                    for k in range(state_count):
                        log_probabilities[k] = log_predicted[k]
                    scales[t], log_maxima[t] = 1.0, _update_in_log_space(log_probabilities, log_densities, offset)
                    _predict_in_log_space(log_probabilities, transitions[matrix_index], log_predicted)
                    is_safe, normalizer, checksum = not in_log_space, 1.0, checksum + log_maxima[t]
                    for k in range(state_count):
                        filtered[t, k] = log_probabilities[k] if in_log_space else math.exp(log_probabilities[k])
                        predicted[k] = math.exp(log_predicted[k])
                        is_safe &= predicted[k] > _MIN_SAFE_PROBABILITY
        return checksum

    return filter_rows
