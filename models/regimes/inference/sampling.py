"""Forward filtering, backward sampling: a state path drawn from its posterior distribution."""

import numpy as np
from numpy.typing import ArrayLike

from regimes.arrays import IntArray, Matrix, Vector
from regimes.inference.arguments import compute_sequence_bounds, validate_hmm_arrays
from regimes.inference.filtering import filter_in_log_space, forward_filter
from regimes.kernels.compilation import kernel


def sample_path(
    start: ArrayLike, transitions: ArrayLike, log_emissions: ArrayLike, random: np.random.Generator
) -> IntArray:
    """Draw the state path of one sequence from its posterior distribution, given all rows.

    Parameters
    ----------
    start : (K,) array_like
        The distribution of the first state, before the first row is observed.
    transitions : (K, K) or (T, K, K) array_like
        Row-stochastic. If time-varying, entry t is the matrix into row t.
    log_emissions : (T, K) array_like
        The log density of each row in each state. Zero for a row with no observation.
    random : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    (T,) array of int
        The state of each row. It uses future data.
    """
    start, transitions, log_densities = validate_hmm_arrays(start, transitions, log_emissions)
    uniforms, path = 1.0 - random.random(len(log_densities)), np.empty(len(log_densities), dtype=np.int64)
    matrices = transitions.reshape(-1, len(start), len(start))
    if sample_backward(forward_filter(start, transitions, log_densities).filtered, matrices, uniforms, path):
        return path
    log_filtered, _ = filter_in_log_space(
        start, transitions, log_densities, compute_sequence_bounds(len(log_densities), None)
    )
    with np.errstate(divide="ignore"):
        log_matrices = np.broadcast_to(np.log(matrices), (len(log_densities), *matrices.shape[1:]))
    for t in reversed(range(len(log_densities))):
        weights = log_filtered[t] + (log_matrices[t + 1, :, path[t + 1]] if t + 1 < len(log_densities) else 0.0)
        path[t] = np.argmax(weights + random.gumbel(size=len(start)))
    return path


@kernel
def sample_backward(filtered: Matrix, transitions: Matrix, uniforms: Vector, path: IntArray) -> bool:
    """Write `path (T,)`, drawing path[t] = k with probability proportional to filtered[t, k] A[k, path[t + 1]].

    `filtered` is (T, K), A is `transitions (1 or T, K, K)`, and `uniforms (T,)` are in (0, 1]. Returns False if the
    path needs a state whose filtered probability has underflowed.
    """
    row_count, state_count = filtered.shape
    state = 0
    for t in range(row_count - 1, -1, -1):
        mass, matrix_index = 0.0, np.uint64(min(t + 1, len(transitions) - 1))
        for k in range(state_count):
            mass += filtered[t, k] * (transitions[matrix_index, k, state] if t < row_count - 1 else 1.0)
        if mass < 1e-150:
            return False
        target, mass, drawn_state = uniforms[t] * mass, 0.0, 0
        while drawn_state < state_count - 1:
            mass += filtered[t, drawn_state] * (
                transitions[matrix_index, drawn_state, state] if t < row_count - 1 else 1.0
            )
            if mass >= target:
                break
            drawn_state += 1
        path[t] = state = drawn_state
    return True
