"""The Viterbi algorithm: the most probable state path."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regimes.arrays import IntArray, Matrix, Vector
from regimes.inference.arguments import (
    compute_sequence_bounds,
    flatten_with_strides,
    require_finite_likelihood,
    stack_transitions,
    validate_hmm_arrays,
)
from regimes.kernels.compilation import kernel_per_size
from regimes.kernels.simd import allocate_on_stack


@dataclass(frozen=True)
class Decoded:
    """The result of `viterbi`.

    Attributes
    ----------
    path : (T,) array of int
        The hidden state of each row.
    log_probability : float
        The joint log density of the path and the rows, in nats.
    """

    path: IntArray
    log_probability: float


def viterbi(
    start: ArrayLike,
    transitions: ArrayLike,
    log_emissions: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    order: int = 0,
) -> Decoded:
    """Find the most probable state path, which uses future data. Ties go to the lower state index.

    Parameters
    ----------
    start, transitions, log_emissions, lengths, order
        As in `forward_filter`.

    Returns
    -------
    Decoded
        The (T,) path and its joint log density with the rows.
    """
    start, transitions, log_densities = validate_hmm_arrays(start, transitions, log_emissions, order)
    row_count, state_count = log_densities.shape
    path, backpointers = np.empty(row_count, dtype=np.int64), np.empty((row_count, state_count), dtype=np.uint16)
    matrices, sizes = stack_transitions(transitions, state_count)
    log_probability = _build_viterbi_kernel(*sizes)(
        start,
        matrices,
        *flatten_with_strides(log_densities),
        compute_sequence_bounds(row_count, lengths),
        backpointers,
        path,
    )
    return Decoded(path, require_finite_likelihood(log_probability))


@kernel_per_size
def _build_viterbi_kernel(regime_count: int, suffix_count: int, is_time_varying: int) -> Callable[..., float]:
    """Specialize the Viterbi recursion for K regimes and H = K * suffix_count hidden states."""
    state_count, pair_count = regime_count * suffix_count, regime_count * regime_count

    def decode_rows(
        start: Vector,
        transitions: Matrix,
        flat_emissions: Vector,
        row_stride: int,
        state_stride: int,
        bounds: IntArray,
        backpointers: NDArray[np.uint16],
        path: IntArray,
    ) -> float:
        """Run delta[t, j] = log b[t, j] + max_i (delta[t - 1, i] + log A[i, j]), then backtrack into `path (T,)`.

        log b is `flat_emissions`, a strided (T, H) array, and A is `transitions (1 or T, K, K)`. `backpointers (T, H)`
        is scratch memory. Returns max_j delta[-1, j] summed over the sequences, or NaN if a score is NaN.
        """
        score = allocate_on_stack(state_count)
        best_incoming = allocate_on_stack(state_count)
        log_matrix = allocate_on_stack(pair_count)
        for pair in range(0 if is_time_varying else pair_count):
            log_matrix[pair] = math.log(transitions[0, pair // regime_count, pair % regime_count])
        log_probability, has_nan = 0.0, False
        for sequence in range(len(bounds) - 1):
            first, end = bounds[sequence], bounds[sequence + 1]
            for k in range(state_count):
                best_incoming[k] = math.log(start[k])
            for row in range(first, end):
                matrix_index = min(row + 1, len(transitions) - 1)
                for pair in range(pair_count if is_time_varying else 0):
                    log_matrix[pair] = math.log(transitions[matrix_index, pair // regime_count, pair % regime_count])
                for k in range(state_count):
                    score[k] = best_incoming[k] + flat_emissions[np.uint64(row * row_stride + k * state_stride)]
                    has_nan |= math.isnan(score[k])
                for j in range(state_count):
                    first_predecessor = j % suffix_count * regime_count
                    best = (
                        score[first_predecessor]
                        + log_matrix[first_predecessor // suffix_count * regime_count + j // suffix_count]
                    )
                    predecessor = first_predecessor
                    for i in range(1, regime_count):
                        candidate = (
                            score[first_predecessor + i]
                            + log_matrix[(first_predecessor + i) // suffix_count * regime_count + j // suffix_count]
                        )
                        predecessor = first_predecessor + i if candidate > best else predecessor
                        best = candidate if candidate > best else best
                    best_incoming[j], backpointers[np.uint64(row), j] = best, predecessor
            best, state = score[0], 0
            for k in range(1, state_count):
                if score[k] > best:
                    best, state = score[k], k
            log_probability += best
            row = end - 1
            while row >= first:
                # Backtrack one run of equal states at a time: branch prediction then hides the latency of the dependent
                # loads.
                run_state = np.uint64(state)
                while row >= first and np.uint64(state) == run_state:
                    path[np.uint64(row)] = run_state
                    row -= 1
                    state = backpointers[np.uint64(max(row, first)), run_state]
        return math.nan if has_nan else log_probability

    return decode_rows
