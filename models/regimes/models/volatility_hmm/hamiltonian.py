"""Hamiltonian Monte Carlo for a posterior with a known gradient and mode."""

import math
from collections.abc import Callable

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.models.mcmc import McmcSettings

LogDensity = Callable[[Vector], tuple[float, Vector]]  # returns the value, or -inf out of bounds, and the gradient

_LEAPFROG_STEPS = 3
_TARGET_ACCEPTANCE = 0.75
_WHITENING_ROUNDS, _MIN_EIGENVALUE = 3, 0.2


def sample_hamiltonian(
    log_density: LogDensity, mode: Vector, deviations: Vector, settings: McmcSettings
) -> tuple[Matrix, float]:
    """Return (chains, draws, P) samples and the acceptance rate. The step size adapts during burn-in.

    `deviations` is a rough estimate of the (P,) posterior standard deviations.
    """
    chains, draws, burn_in, seed = settings
    rng, basis = np.random.default_rng(seed), _compute_whitening_basis(log_density, mode, deviations)
    samples, accepted_count, base_step_size = np.empty((chains, draws, len(mode))), 0, 0.5
    for chain in range(chains):
        # R-hat needs dispersed initial points.
        current = mode + basis @ rng.standard_normal(len(mode))
        while (evaluation := log_density(current))[0] == -math.inf:
            current = mode + basis @ rng.standard_normal(len(mode)) * rng.random()
        value, gradient = evaluation
        for draw in range(-burn_in, draws):
            step_size, momentum = base_step_size * rng.uniform(0.7, 1.3), rng.standard_normal(len(mode))
            energy = momentum @ momentum / 2 - value
            candidate = current
            candidate_value = value
            candidate_gradient = gradient
            for _ in range(_LEAPFROG_STEPS):
                momentum = momentum + step_size / 2 * candidate_gradient @ basis
                candidate = candidate + step_size * basis @ momentum
                candidate_value, candidate_gradient = log_density(candidate)
                momentum = momentum + step_size / 2 * candidate_gradient @ basis
            acceptance = math.exp(min(float(energy - momentum @ momentum / 2 + candidate_value), 0.0))
            if rng.random() < acceptance:
                current = candidate
                value = candidate_value
                gradient = candidate_gradient
                accepted_count = accepted_count + (draw >= 0)
            if draw < 0:
                base_step_size *= math.exp((acceptance - _TARGET_ACCEPTANCE) / math.sqrt(10 + burn_in + draw))
            else:
                samples[chain, draw] = current
    return samples, accepted_count / (chains * draws)


def _compute_whitening_basis(log_density: LogDensity, mode: Vector, deviations: Vector) -> Matrix:
    """Return a (P, P) basis B with B'HB ≈ I, refining central differences of the negative Hessian H at `mode`."""
    basis = np.diag(deviations)
    for _ in range(_WHITENING_ROUNDS):
        hessian = np.array([log_density(mode - step)[1] - log_density(mode + step)[1] for step in basis.T]) @ basis / 2
        eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / 2)
        basis = basis @ eigenvectors / np.sqrt(np.maximum(eigenvalues, _MIN_EIGENVALUE))
    return basis
