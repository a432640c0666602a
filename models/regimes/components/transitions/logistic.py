"""Transition matrices that are a multinomial logit of covariates.

Shapes: T rows, K states, P covariates. `log_odds[i, j]` holds the intercept and the P slopes of the log odds of moving
from state i to j against staying.
"""

import numpy as np

from regimes.arrays import Matrix
from regimes.kernels.compilation import kernel
from regimes.kernels.simd import WIDE_LANES, allocate_tiled, broadcast, exp_with_cutoff, load, maximum, store


def compute_logistic_matrices(log_odds: Matrix, covariates: Matrix) -> Matrix:
    """Return the (T, K, K) matrices for `log_odds (K, K, 1 + P)` and `covariates (T, P)`."""
    state_count, row_count = len(log_odds), len(covariates)
    tiled_matrices = allocate_tiled(state_count**2, row_count)
    write_logistic_matrices(np.ascontiguousarray(log_odds), build_tiled_design(covariates), row_count, tiled_matrices)
    return tiled_matrices[:, :row_count].T.reshape(row_count, state_count, state_count)


def build_tiled_design(covariates: Matrix) -> Matrix:
    """Return the tiled (1 + P, T) design matrix: a constant, then `covariates (T, P)`."""
    design = allocate_tiled(1 + covariates.shape[1], len(covariates))
    design[0], design[1:, : len(covariates)] = 1.0, covariates.T
    return design


@kernel
def write_logistic_matrices(log_odds: Matrix, design: Matrix, row_count: int, matrices: Matrix) -> None:
    """Write matrices[i * K + j, t] = softmax_j(log_odds[i, j] · design[:, t]).

    `design` is tiled (1 + P, T), and `matrices` is tiled (K * K, T). Logits are floored at 100 below the largest.
    """
    state_count = len(log_odds)
    for t in range(0, row_count, WIDE_LANES):
        for i in range(state_count):
            max_logit, mass = broadcast(-1e300), broadcast(0.0)
            for j in range(state_count):
                logit = broadcast(0.0)
                for d in range(len(design)):
                    logit += load(design, (d, t)) * log_odds[i, j, d]
                store(matrices, (i * state_count + j, t), logit)
                max_logit = maximum(logit, max_logit)
            for pair in range(i * state_count, (i + 1) * state_count):
                odds = exp_with_cutoff(maximum(load(matrices, (pair, t)) - max_logit, -100.0), -700.0)
                store(matrices, (pair, t), odds)
                mass += odds
            inverse = 1.0 / mass
            for pair in range(i * state_count, (i + 1) * state_count):
                store(matrices, (pair, t), load(matrices, (pair, t)) * inverse)
