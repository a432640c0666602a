"""The stationary initial distribution, which econometric switching models assume."""

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.kernels.compilation import kernel
from regimes.kernels.linear_algebra import solve_in_place


@kernel
def compute_stationary_start(matrix: Matrix, history_count: int) -> Vector:
    """Return the (history_count,) initial distribution under the (K, K) transition `matrix` A.

    The stationary distribution pi solves (I - A + 1)' pi = 1, where 1 is all ones. Regimes before the first row affect
    no emission, so pi[k] is divided equally among the histories whose latest regime is k.
    """
    state_count, stationary = len(matrix), np.ones(len(matrix))
    system = np.empty((state_count, state_count))
    for i in range(state_count):
        for j in range(state_count):
            system[j, i] = (2.0 if i == j else 1.0) - matrix[i, j]
    solve_in_place(system, stationary)
    start, suffix_count = np.empty(history_count), history_count // state_count
    for history in range(history_count):
        start[history] = max(stationary[history // suffix_count], 1e-100) / suffix_count
    return start
