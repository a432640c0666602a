"""Statistics that tell regimes from independent draws with heavy tails."""

import math

import numpy as np
lazy from scipy.special import gammaln

from regimes.arrays import Vector

_DEGREES_OF_FREEDOM = np.array([[3.0], [4.5], [7.0], [12.0], [25.0]])
_SCALE_ITERATIONS = 6
_LAGS = (1, 2, 3)


def compute_student_gain(squared_distances: Vector, dimension: int) -> float:
    """Return the log-likelihood of the best Student t less that of a normal, given (T,) Mahalanobis distances."""
    nu, scale = _DEGREES_OF_FREEDOM, np.ones_like(_DEGREES_OF_FREEDOM)
    for _ in range(_SCALE_ITERATIONS):
        weights = 1 / (nu * scale + squared_distances)
        scale = (weights @ squared_distances / weights.sum(axis=1))[:, None] / dimension
    log_normalizers = gammaln((nu + dimension) / 2) - gammaln(nu / 2) - dimension / 2 * np.log(nu * scale / 2)
    log_densities = log_normalizers - (nu + dimension) / 2 * np.log1p(squared_distances / (nu * scale))
    return float((log_densities + squared_distances / 2).sum(axis=1).max())


def has_autocorrelation(values: Vector, variance_inflation: float = 1.0) -> bool:
    """Return whether the sum of the first three autocorrelations of `values` is three standard errors above zero."""
    centered = values - values.mean()
    standard_error = math.sqrt(len(_LAGS) * variance_inflation / len(values))
    return bool(sum(centered[lag:] @ centered[:-lag] for lag in _LAGS) > 3 * standard_error * (centered @ centered))
