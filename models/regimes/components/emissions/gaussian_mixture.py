"""Gaussian mixture emissions.

Shapes: T rows, K states, M components per state, D features. State k has components kM to kM + M - 1.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from regimes.arrays import Matrix
from regimes.components.emissions.multivariate_normal import compute_normal_log_densities
from regimes.kernels.compilation import kernel
from regimes.kernels.simd import WIDE_LANES, allocate_tiled, broadcast, exp_with_cutoff, load, log, maximum, store


def compute_mixture_log_densities(values: ArrayLike, weights: Matrix, means: Matrix, covariances: Matrix) -> Matrix:
    """Return the (T, K) log densities for `weights (K, M)`, `means (KM, D)` and `covariances (KM, D, D)`."""
    component_log_densities = compute_normal_log_densities(values, means, covariances)
    responsibilities = allocate_tiled(len(means), len(component_log_densities))
    log_densities = allocate_tiled(len(weights), len(component_log_densities))
    responsibilities[:, : len(component_log_densities)] = component_log_densities.T
    mix_log_densities(np.ascontiguousarray(weights), len(component_log_densities), responsibilities, log_densities)
    return log_densities[:, : len(component_log_densities)].T


@kernel
def mix_log_densities(weights: Matrix, row_count: int, responsibilities: Matrix, log_densities: Matrix) -> None:
    """Write log_densities[k, t] = log sum_m weights[k, m] b[kM + m, t], into a tiled (K, T) array.

    The tiled `responsibilities (KM, T)` holds log b on entry, and P(component m | state k, row t) on return.
    """
    state_count, mixture_size = weights.shape
    for k in range(state_count):
        for m in range(mixture_size):
            log_weight = math.log(weights[k, m])
            for t in range(0, row_count, WIDE_LANES):
                store(
                    responsibilities,
                    (k * mixture_size + m, t),
                    load(responsibilities, (k * mixture_size + m, t)) + log_weight,
                )
        for t in range(0, row_count, WIDE_LANES):
            log_max, mass = broadcast(-1e300), broadcast(0.0)
            for n in range(k * mixture_size, (k + 1) * mixture_size):
                log_max = maximum(load(responsibilities, (n, t)), log_max)
            for n in range(k * mixture_size, (k + 1) * mixture_size):
                density = exp_with_cutoff(load(responsibilities, (n, t)) - log_max, -300.0)
                store(responsibilities, (n, t), density)
                mass += density
            mass = maximum(mass, 1.0)
            store(log_densities, (k, t), log_max + log(mass))
            inverse = 1.0 / mass
            for n in range(k * mixture_size, (k + 1) * mixture_size):
                store(responsibilities, (n, t), load(responsibilities, (n, t)) * inverse)
