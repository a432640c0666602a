"""The M-step for rows of probabilities, under a Dirichlet prior that is given as pseudo-counts."""

import numpy as np

from regimes.arrays import Matrix
from regimes.kernels.compilation import kernel


@kernel
def reestimate_probabilities(counts: Matrix, prior: Matrix, probabilities: Matrix) -> None:
    """Set probabilities[i, j] ∝ max(counts[i, j] + prior[i, j], 0) in place. All three arrays are (N, K).

    A zero probability stays zero, and a row without counts is unchanged.
    """
    for i in range(len(probabilities)):
        mass = 0.0
        for j in range(probabilities.shape[1]):
            mass += max(counts[i, j] + prior[i, j], 0.0) if probabilities[i, j] > 0.0 else 0.0
        for j in range(probabilities.shape[1] if mass > 1e-30 else 0):
            probabilities[i, j] = max(counts[i, j] + prior[i, j], 0.0) / mass if probabilities[i, j] > 0.0 else 0.0


def compute_log_dirichlet(prior: Matrix, probabilities: Matrix) -> float:
    """Return the log prior density up to a constant. Zero probabilities are fixed, and contribute nothing."""
    return float(np.vdot(prior, np.log(np.where(probabilities > 0, probabilities, 1.0))))


def project_probabilities(extrapolated: Matrix, previous: Matrix) -> Matrix:
    """Make `extrapolated` rows valid probabilities, floored at 1% of `previous` because EM never leaves zero."""
    probabilities: Matrix = np.maximum(extrapolated, 0.01 * previous)
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    return probabilities


def broadcast_prior(prior: Matrix | float, shape: tuple[int, ...]) -> Matrix:
    """Return a hyperparameter as a new C-contiguous array of `shape`."""
    return np.array(np.broadcast_to(prior, shape), dtype=np.float64, order="C")
