"""The forward-backward algorithm: state probabilities given all rows, and expected transition counts.

The fast path works on scaled probabilities, with every transition floored at `_MIN_TRANSITION`, so that no state
becomes improbable enough for underflow to matter. It also measures the posterior mass that is due to the floor. If that
exceeds rounding error, the result is recomputed in log space. The same happens when a higher-order chain, whose
histories take several rows to reach, loses probability mass too quickly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from regimes.arrays import IntArray, Matrix, Vector
from regimes.inference.arguments import (
    compute_sequence_bounds,
    require_finite_likelihood,
    stack_transitions,
    validate_hmm_arrays,
)
from regimes.inference.filtering import compute_scaled_densities, filter_in_log_space
from regimes.kernels.compilation import kernel, kernel_per_size
from regimes.kernels.simd import (
    TILE_ROWS,
    WIDE_LANES,
    allocate_on_stack,
    allocate_tiled,
    broadcast,
    load,
    maximum,
    store,
    sum_lanes,
)

_MIN_TRANSITION = 1e-50
# A path that avoids a state with this density costs two floored transitions, and is still 1e30 times more likely.
_MIN_LOG_DENSITY = -300.0
_RESCALE_THRESHOLD = 1e-30


@dataclass(frozen=True)
class Smoothed:
    """The result of `smooth`.

    Attributes
    ----------
    smoothed : (T, H) array
        P(state at t | all rows).
    transition_counts : (K, K) or (T, K, K) array
        The expected number of transitions from state i to j: in total, or into each row if transitions are
        time-varying.
    log_likelihood : float
        The log density of all rows, in nats.
    """

    smoothed: Matrix
    transition_counts: Matrix
    log_likelihood: float


def smooth(
    start: ArrayLike,
    transitions: ArrayLike,
    log_emissions: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    order: int = 0,
) -> Smoothed:
    """Compute the smoothed state probabilities, which use future data.

    Parameters
    ----------
    start, transitions, log_emissions, lengths, order
        As in `forward_filter`.

    Returns
    -------
    Smoothed
        The (T, H) smoothed probabilities, the expected transition counts and the log-likelihood.
    """
    start, transitions, log_densities = validate_hmm_arrays(start, transitions, log_emissions, order)
    row_count, regime_count, is_time_varying = len(log_densities), transitions.shape[-1], transitions.ndim == 3
    smoother = Smoother(regime_count, compute_sequence_bounds(row_count, lengths), order, is_time_varying)
    smoother.log_emissions[:, :row_count] = log_densities.T
    counts = smoother.transition_counts
    if is_time_varying:
        tiled_matrices = allocate_tiled(regime_count**2, row_count)
        _view_as_matrices(tiled_matrices, row_count)[:] = transitions
        transitions, counts = tiled_matrices, _view_as_matrices(counts, row_count)
    log_likelihood = require_finite_likelihood(smoother.run(start, transitions))
    return Smoothed(smoother.smoothed[:, :row_count].T, counts, log_likelihood)


class Smoother:
    """The forward-backward algorithm with preallocated memory, for repeated passes by one thread.

    Fill `log_emissions`, call `run` or `run_memoryless`, and read the other attributes. Arrays over time are tiled:
    time is the last axis, and is padded beyond T.

    Parameters
    ----------
    regimes : int
        The number of states, K.
    bounds : array of int
        The index of the first row of each sequence, followed by T.
    order : int, default 0
        The number of earlier states on which emissions depend, so that H = K ** (order + 1).
    varying : bool, default False
        Whether each row has its own transition matrix.

    Attributes
    ----------
    rows : int
        T.
    log_emissions : tiled (H, T) array
        The input.
    smoothed : tiled (H, T) array
        P(state at t | all rows). The padding is zero.
    start_counts : (H,) array
        The expected number of sequences that begin in each state.
    transition_counts : (K, K) array, or tiled (K * K, T) if `varying`
        The expected number of transitions from state i to j.
    """

    def __init__(self, regimes: int, bounds: IntArray, order: int = 0, varying: bool = False) -> None:
        self.bounds, self.rows, self._is_time_varying = bounds, int(bounds[-1]), varying
        state_count = regimes ** (order + 1)
        memory = allocate_tiled(3 * state_count + 1, self.rows)
        self.log_emissions, self._log_maxima = memory[:state_count], memory[-1]
        self._alpha, self._beta = memory[state_count : 2 * state_count], memory[2 * state_count : -1]
        # Allocated separately, so that a result does not keep the scratch memory alive.
        self.smoothed = allocate_tiled(state_count, self.rows)
        self.start_counts = np.zeros(state_count)
        self.transition_counts = allocate_tiled(regimes**2, self.rows) if varying else np.zeros((regimes, regimes))
        self._run_recursions = _build_forward_backward_kernel(regimes, regimes**order, varying)
        self._write_posterior = _build_posterior_kernel(regimes**order, varying)

    def run(self, start: Vector, transitions: Matrix) -> float:
        """Smooth `log_emissions` under a Markov chain.

        Parameters
        ----------
        start : (H,) array
            The distribution of the first hidden state.
        transitions : (K, K) array, or tiled (K * K, T) if `varying`
            Row-stochastic.

        Returns
        -------
        float
            The log-likelihood, in nats.
        """
        densities, alpha, beta = self.smoothed, self._alpha, self._beta
        compute_scaled_densities(self.log_emissions, self.rows, _MIN_LOG_DENSITY, densities, self._log_maxima)
        log_scale = self._run_recursions(
            start, transitions, self.log_emissions, self.bounds, densities, self._log_maxima, alpha, beta
        )
        log_max_sum, floor_mass = self._write_posterior(
            transitions, self.bounds, self._log_maxima, alpha, beta, densities, self.start_counts,
            self.transition_counts,
        )  # fmt: skip
        is_exact = floor_mass < 1e-15 and math.isfinite(log_scale)
        return log_scale + log_max_sum if is_exact else self._run_in_log_space(start, transitions)

    def run_memoryless(self, weights: Vector) -> float:
        """Smooth `log_emissions` under a mixture, whose states are independent between rows.

        Every row counts as a sequence in `start_counts`, and `transition_counts` is not updated.

        Parameters
        ----------
        weights : (K,) array
            The mixture weights.

        Returns
        -------
        float
            The log-likelihood, in nats.
        """
        log_densities, sums = self._alpha, self._beta[0]
        _add_log_weights(self.log_emissions, weights, self.rows, log_densities)
        compute_scaled_densities(log_densities, self.rows, _MIN_LOG_DENSITY, self.smoothed, self._log_maxima)
        return _normalize_rows(self.smoothed, self._log_maxima, self.rows, sums, self.start_counts)

    def _run_in_log_space(self, start: Vector, transitions: Matrix) -> float:
        log_densities = self.log_emissions[:, : self.rows].T
        if self._is_time_varying:
            transitions = np.ascontiguousarray(_view_as_matrices(transitions, self.rows))
        log_filtered, log_likelihood = filter_in_log_space(start, transitions, log_densities, self.bounds)
        matrices, _ = stack_transitions(transitions, len(start))
        self.smoothed[:], counts = 0, np.zeros_like(matrices)
        _smooth_in_log_space(log_filtered, matrices, self.bounds, self.smoothed, counts)
        (
            _view_as_matrices(self.transition_counts, self.rows)
            if self._is_time_varying
            else self.transition_counts[None]
        )[:] = counts
        self.start_counts[:] = self.smoothed[:, self.bounds[:-1]].sum(axis=1)
        return log_likelihood


def _view_as_matrices(tiled_matrices: Matrix, row_count: int) -> Matrix:
    """Return a (T, K, K) view of a tiled (K * K, T) array."""
    regime_count = math.isqrt(len(tiled_matrices))
    return tiled_matrices.reshape(regime_count, regime_count, -1)[..., :row_count].transpose(2, 0, 1)


@kernel
def _smooth_in_log_space(
    log_filtered: Matrix, matrices: Matrix, bounds: IntArray, smoothed: Matrix, counts: Matrix
) -> None:
    """Accumulate xi[t, i, j] = smoothed[j, t] f[t - 1, i] A[i, j] / sum_m f[t - 1, m] A[m, j], backward in t.

    f is exp(`log_filtered (T, H)`), and A is `matrices (1 or T, K, K)`. xi is added to smoothed[i, t - 1] in the tiled
    `smoothed (H, T)`, and to `counts`, which has the shape of `matrices`.
    """
    state_count, regime_count = len(smoothed), matrices.shape[1]
    suffix_count, incoming = state_count // regime_count, np.empty(regime_count)
    for sequence in range(len(bounds) - 1):
        last = bounds[sequence + 1] - 1
        for k in range(state_count):
            smoothed[k, last] = math.exp(log_filtered[last, k])
        for t in range(last, bounds[sequence], -1):
            matrix_index = min(t, len(matrices) - 1)
            for j in range(state_count):
                origin, log_max, mass = j % suffix_count * regime_count, -1e308, 0.0
                for i in range(regime_count):
                    incoming[i] = log_filtered[t - 1, origin + i] + math.log(
                        matrices[matrix_index, (origin + i) // suffix_count, j // suffix_count]
                    )
                    log_max = max(log_max, incoming[i])
                for i in range(regime_count):
                    incoming[i] = math.exp(incoming[i] - log_max)
                    mass += incoming[i]
                for i in range(regime_count if mass else 0):
                    smoothed[origin + i, t - 1] += smoothed[j, t] * incoming[i] / mass
                    counts[matrix_index, (origin + i) // suffix_count, j // suffix_count] += (
                        smoothed[j, t] * incoming[i] / mass
                    )


@kernel_per_size
def _build_forward_backward_kernel(regime_count: int, suffix_count: int, is_time_varying: int) -> Callable[..., float]:
    """Specialize the forward and backward recursions for K regimes and H = K * suffix_count hidden states."""
    state_count, pair_count = regime_count * suffix_count, regime_count * regime_count
    max_history_length = suffix_count.bit_length()  # an upper bound on order + 1

    def run_recursions(
        start: Vector,
        matrix: Matrix,
        log_densities: Matrix,
        bounds: IntArray,
        densities: Matrix,
        log_maxima: Vector,
        alpha: Matrix,
        beta: Matrix,
    ) -> float:
        """Write alpha[i, t] ∝ p(rows before t, state i at t - 1) and beta[j, t] ∝ p(rows from t on | state j at t).

            alpha[j, t + 1] = densities[j, t] sum_i alpha[i, t] A[i, j]
            beta[i, t] = densities[i, t] sum_j A[i, j] beta[j, t + 1]

        A is `matrix`, (K, K) or tiled (K * K, T). The other matrices are tiled (H, T). `start` is folded into the first
        densities of each sequence. The two recursions share a loop so that their latencies overlap, and rescale only
        near underflow. Returns the log-likelihood minus the sum of `log_maxima`, or NaN if log space is needed.
        """
        predicted, forward = allocate_on_stack(state_count), allocate_on_stack(state_count)
        future, backward = allocate_on_stack(state_count), allocate_on_stack(state_count)
        # the matrices out of row t and into row t_back
        forward_matrix, backward_matrix = (
            allocate_on_stack(pair_count),
            allocate_on_stack(pair_count),
        )
        for pair in range(0 if is_time_varying else pair_count):
            forward_matrix[pair] = backward_matrix[pair] = max(
                matrix[pair // regime_count, pair % regime_count], _MIN_TRANSITION
            )
        log_scale = 0.0
        for sequence in range(len(bounds) - 1):
            first, last = bounds[sequence], bounds[sequence + 1] - 1
            log_max = -math.inf
            for k in range(state_count):
                forward[k] = log_densities[k, first] + math.log(start[k])
                log_max = forward[k] if forward[k] > log_max else log_max
            log_maxima[first] = log_max
            for k in range(state_count):
                densities[k, first] = math.exp(forward[k] - log_max)
                predicted[k], future[k], forward[k] = 1.0, 1.0, 0.0
            mass, last_rescaled = 1.0, -max_history_length
            for step in range(last - first + 1):
                t, t_back = np.uint64(first + step), np.uint64(last - step)
                mass, backward_mass = 0.0, 0.0
                for k in range(state_count):
                    alpha[k, t] = forward[k]
                    forward[k] = predicted[k] * densities[k, t]
                    backward[k] = future[k] * densities[k, t_back]
                    mass += forward[k]
                    backward_mass += backward[k]
                if mass < _RESCALE_THRESHOLD or backward_mass < _RESCALE_THRESHOLD:
                    if suffix_count > 1 and (
                        step - last_rescaled < max_history_length or min(mass, backward_mass) < _RESCALE_THRESHOLD**2
                    ):
                        return math.nan
                    log_scale, last_rescaled = log_scale + math.log(mass), step
                    for k in range(state_count):
                        forward[k] /= mass
                        backward[k] /= backward_mass
                    mass = 1.0
                for pair in range(pair_count if is_time_varying else 0):
                    forward_matrix[pair] = max(matrix[pair, t + np.uint64(1)], _MIN_TRANSITION)
                    backward_matrix[pair] = max(matrix[pair, t_back], _MIN_TRANSITION)
                for j in range(state_count):
                    beta[j, t_back] = backward[j]
                    inflow, outflow = -0.0, -0.0  # -0.0 is the additive identity that LLVM can optimize away.
                    for i in range(regime_count):
                        origin, target = j % suffix_count * regime_count + i, i * suffix_count + j // regime_count
                        inflow += (
                            forward[origin] * forward_matrix[origin // suffix_count * regime_count + j // suffix_count]
                        )
                        outflow += backward[target] * backward_matrix[j // suffix_count * regime_count + i]
                    predicted[j], future[j] = inflow, outflow
            log_scale += math.log(mass)
        return log_scale

    return run_recursions


@kernel_per_size
def _build_posterior_kernel(suffix_count: int, is_time_varying: int) -> Callable[..., tuple[float, float]]:
    """Specialize the computation of the posterior for H = K * suffix_count hidden states."""

    def write_posterior(
        transitions: Matrix,
        bounds: IntArray,
        log_maxima: Vector,
        alpha: Matrix,
        beta: Matrix,
        smoothed: Matrix,
        start_counts: Vector,
        counts: Matrix,
    ) -> tuple[float, float]:
        """Write `smoothed`, `start_counts` and `counts` from xi[t, i, j] ∝ alpha[i, t] A[i, j] beta[j, t].

        smoothed[j, t] = sum_i xi[t, i, j], and `counts` is xi, summed over t unless A is time-varying. `counts` has the
        shape of A, which is `transitions`. `alpha`, `beta` and `smoothed` are tiled (H, T). Returns the sum of
        `log_maxima`, and the expected number of transitions that are due to `_MIN_TRANSITION`.
        """
        state_count = len(smoothed)
        regime_count = state_count // suffix_count
        for k in range(state_count):
            start_counts[k] = 0.0
        for i in range(len(counts)):
            for j in range(counts.shape[1]):
                counts[i, j] = 0.0
        for t in range(bounds[-1], len(log_maxima)):
            log_maxima[t] = 0.0
            for k in range(state_count):
                alpha[k, t], beta[k, t] = 0.0, 0.0
        log_max_sum, floor_mass = broadcast(0.0), 0.0
        for tile in range(0, bounds[-1], TILE_ROWS):
            for t in range(tile, tile + TILE_ROWS, WIDE_LANES):
                log_max_sum += load(log_maxima, (t,))
                mass = broadcast(0.0)
                for j in range(state_count):
                    predicted = broadcast(0.0)
                    for i in range(j % suffix_count * regime_count, (j % suffix_count + 1) * regime_count):
                        a, b = i // suffix_count, j // suffix_count
                        if is_time_varying:
                            floored = maximum(load(transitions, (a * regime_count + b, t)), _MIN_TRANSITION)
                        else:
                            floored = broadcast(max(transitions[a, b], _MIN_TRANSITION))
                        predicted += load(alpha, (i, t)) * floored
                    joint = predicted * load(beta, (j, t))
                    store(smoothed, (j, t), joint)
                    mass += joint
                # The mass is zero in the padding and in the first row of a sequence, which has no predecessor.
                inverse = broadcast(1.0) / maximum(mass, 1e-300)
                for j in range(state_count):
                    store(smoothed, (j, t), load(smoothed, (j, t)) * inverse)
                    store(alpha, (j, t), load(alpha, (j, t)) * inverse)
            for j in range(state_count):
                for i in range(j % suffix_count * regime_count, (j % suffix_count + 1) * regime_count):
                    pair_sum, pair_index = broadcast(0.0), i // suffix_count * regime_count + j // suffix_count
                    for offset in range(0, TILE_ROWS, WIDE_LANES):
                        t = tile + offset
                        pair = load(alpha, (i, t)) * load(beta, (j, t))
                        if is_time_varying:
                            probability = load(transitions, (pair_index, t))
                            store(counts, (pair_index, t), load(counts, (pair_index, t)) + pair * probability)
                            pair *= maximum(probability, _MIN_TRANSITION) - probability
                        pair_sum += pair
                    if is_time_varying:
                        floor_mass += sum_lanes(pair_sum)
                    else:
                        counts[i // suffix_count, j // suffix_count] += sum_lanes(pair_sum)
        for sequence in range(len(bounds) - 1):
            first, start_mass = bounds[sequence], 0.0
            for k in range(state_count):
                start_mass += beta[k, first]
            for k in range(state_count):
                smoothed[k, first] = beta[k, first] / start_mass
                start_counts[k] += smoothed[k, first]
        for i in range(0 if is_time_varying else regime_count):
            for j in range(regime_count):
                floor_mass += counts[i, j] * max(_MIN_TRANSITION - transitions[i, j], 0.0)
                counts[i, j] *= transitions[i, j]
        return sum_lanes(log_max_sum), floor_mass

    return write_posterior


@kernel
def _add_log_weights(log_densities: Matrix, weights: Vector, row_count: int, weighted: Matrix) -> None:
    """Write weighted[k, t] = log_densities[k, t] + log weights[k], for tiled (K, T) arrays."""
    for k in range(len(weights)):
        log_weight = math.log(weights[k])
        for t in range(0, row_count, WIDE_LANES):
            store(weighted, (k, t), load(log_densities, (k, t)) + log_weight)


@kernel
def _normalize_rows(densities: Matrix, log_maxima: Vector, row_count: int, sums: Vector, counts: Vector) -> float:
    """Divide the tiled `densities (K, T)` by sums[t] = sum_k densities[k, t], and write their totals to `counts (K,)`.

    Returns the log-likelihood, sum_t (log sums[t] + log_maxima[t]).
    """
    for t in range(0, row_count, WIDE_LANES):
        mass = broadcast(0.0)
        for k in range(len(densities)):
            mass += load(densities, (k, t))
        store(sums, (t,), mass)
        inverse = broadcast(1.0) / mass
        for k in range(len(densities)):
            store(densities, (k, t), load(densities, (k, t)) * inverse)
    for t in range(row_count, -(-row_count // WIDE_LANES) * WIDE_LANES):
        sums[t], log_maxima[t] = 1.0, 0.0
        for k in range(len(densities)):
            densities[k, t] = 0.0
    for k in range(len(densities)):
        count = broadcast(0.0)
        for t in range(0, row_count, WIDE_LANES):
            count += load(densities, (k, t))
        counts[k] = sum_lanes(count)
    # Each sum lies between 1 and K, so a product of many needs one logarithm and cannot overflow.
    log_likelihood, product = 0.0, allocate_on_stack(WIDE_LANES)
    for block_start in range(0, row_count, 32 * WIDE_LANES):
        factors, log_max_sum = broadcast(1.0), broadcast(0.0)
        for t in range(block_start, min(block_start + 32 * WIDE_LANES, row_count), WIDE_LANES):
            factors *= load(sums, (t,))
            log_max_sum += load(log_maxima, (t,))
        store(product, (0,), factors)
        log_likelihood += sum_lanes(log_max_sum)
        for lane in range(WIDE_LANES):
            log_likelihood += math.log(product[lane])
    return log_likelihood
