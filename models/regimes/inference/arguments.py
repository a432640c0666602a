"""Validation and memory layout of the arguments of the inference kernels, which do not check bounds."""

import math

import numpy as np
from numpy.typing import ArrayLike

from regimes.arrays import IntArray, Matrix, Vector
from regimes.errors import RegimesError
from regimes.kernels.compilation import kernel


def validate_hmm_arrays(
    start: ArrayLike, transitions: ArrayLike, log_emissions: ArrayLike, order: int = 0
) -> tuple[Matrix, Matrix, Matrix]:
    """Return the arguments as float64 arrays, after checking their shapes and that no probability is negative."""
    initial, matrices = np.array(start, dtype=np.float64), np.array(transitions, dtype=np.float64, order="C")
    log_densities = np.asarray(log_emissions, dtype=np.float64)
    state_count = matrices.shape[-1] if matrices.ndim else 0
    if (
        log_densities.ndim != 2
        or not (
            state_count and order >= 0 and initial.shape == log_densities.shape[1:] == (state_count ** (order + 1),)
        )
        or matrices.shape not in ((state_count, state_count), (len(log_densities), state_count, state_count))
    ):
        raise RegimesError(
            f"The shapes of start {initial.shape}, transitions {matrices.shape} and log_emissions "
            f"{log_densities.shape} do not agree. Expected (K,), (K, K) or (T, K, K), and (T, K).",
            reason="shape_mismatch",
            start_shape=initial.shape,
            transitions_shape=matrices.shape,
            log_emissions_shape=log_densities.shape,
        )
    if math.isnan(
        compute_max_row_sum_error(initial[None]) + compute_max_row_sum_error(matrices.reshape(-1, state_count))
    ):
        raise RegimesError(
            "start or transitions contains a negative or NaN value. Probabilities must be from 0 to 1.",
            reason="invalid_probabilities",
        )
    return initial, matrices, log_densities


def stack_transitions(transitions: Matrix, history_count: int) -> tuple[Matrix, tuple[int, int, bool]]:
    """Return `transitions` as (1 or T, K, K), and the arguments that specialize a recursion.

    These are K, the number of histories with the same latest state (K ** order), and whether the matrix is
    time-varying.
    """
    state_count = transitions.shape[-1]
    return transitions.reshape(-1, state_count, state_count), (
        state_count,
        history_count // state_count,
        transitions.ndim == 3,
    )


@kernel
def compute_max_row_sum_error(distributions: Matrix) -> float:
    """Return max_i |sum_j distributions[i, j] - 1|, or NaN if an entry is negative or NaN."""
    max_error = 0.0
    for i in range(len(distributions)):
        error = -1.0
        for j in range(distributions.shape[1]):
            probability = distributions[i, j]
            if not probability >= 0.0:
                return math.nan
            error += probability
        max_error = abs(error) if abs(error) > max_error else max_error
    return max_error


def flatten_with_strides(table: Matrix) -> tuple[Vector, int, int]:
    """Return the 1-D data of `table` and its row and column strides, so that one kernel reads C and Fortran order."""
    rows, columns = table.shape
    flat, strides = (table.ravel(), (columns, 1)) if table.flags.c_contiguous else (table.T.ravel(), (1, rows))
    return flat if flat.flags.writeable else flat.copy(), strides[0], strides[1]


def compute_sequence_bounds(row_count: int, lengths: ArrayLike | None) -> IntArray:
    """Return the index of the first row of each sequence, followed by `row_count`."""
    if lengths is None:
        return np.array([0, row_count] if row_count else [0], dtype=np.int64)
    sizes = np.asarray(lengths)
    if sizes.ndim != 1 or (sizes < 1).any() or (sizes % 1).any() or sizes.sum() != row_count:
        raise RegimesError(
            f"lengths must be positive integers that sum to the {row_count} rows, not {sizes}.",
            reason="invalid_lengths",
            row_count=row_count,
        )
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def require_finite_likelihood(log_likelihood: float) -> float:
    """Return `log_likelihood`, or raise `RegimesError` if it is not finite."""
    if not math.isfinite(log_likelihood):
        raise RegimesError(
            "The data have zero likelihood: in some row, the log density is NaN or infinite in every reachable "
            "state. Check the data for infinite values.",
            "impossible_data",
        )
    return log_likelihood
