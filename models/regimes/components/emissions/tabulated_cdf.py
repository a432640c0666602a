"""A CDF as a cubic Hermite spline, and the quantiles of its location-scale mixtures.

The spline is accurate to about 1e-10, and about 50 times faster than the incomplete beta function. Its knots are
equally spaced in u = y / (1 + |y|), which maps the real line to (-1, 1).
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.kernels.compilation import kernel

_INTERVAL_COUNT = 1024
_U_GRID = np.linspace(-1, 1, 2 * _INTERVAL_COUNT + 1)[1:-1]  # the knots and the interval midpoints
_Y_GRID, _JACOBIAN = _U_GRID / (1 - np.abs(_U_GRID)), (1 - np.abs(_U_GRID)) ** -2


class TabulatedCdf(NamedTuple):
    """The spline of a CDF, as a function of y = (value - mode) / width."""

    mode: float
    width: float
    cdfs: Vector  # the CDF at the knots
    slopes: Vector  # its derivative at the knots, per interval width

    @classmethod
    def from_density(cls, density: Callable[[Vector], Vector], mode: float, width: float) -> Self:
        """Integrate `density` by Simpson's rule. It must be smooth, except at `mode`."""
        integrand = np.concatenate(([0.0], density(mode + width * _Y_GRID) * _JACOBIAN, [0.0]))
        cdfs = np.concatenate(([0.0], np.cumsum(integrand[:-1:2] + 4 * integrand[1::2] + integrand[2::2]) / 6))
        return cls(mode, width, cdfs / cdfs[-1], integrand[::2] / cdfs[-1])

    def compute_cdf(self, values: Matrix) -> Matrix:
        probabilities = np.array(values, np.float64, order="C")
        _write_cdf(*self, probabilities.reshape(-1))
        return probabilities

    def compute_mixture_quantiles(self, levels: Vector, weights: Matrix, means: Matrix, scales: Matrix) -> Vector:
        """Return the quantile at levels[t] of the mixture of means[t, k] + scales[t, k] * z with weights[t, k].

        `levels` is (T,), and the other arrays are (T, K). The tabulated z must have mean 0 and variance 1.
        """
        quantiles = np.array(levels, np.float64)
        _write_mixture_quantiles(*self, np.ascontiguousarray(weights), means.copy(), scales.copy(), quantiles)
        return quantiles


@kernel
def _interpolate_cdf(y: float, cdfs: Vector, slopes: Vector) -> tuple[float, float]:
    """Return the CDF at `y`, and its derivative with respect to y.

    At fraction x of an interval, F = cdfs[interval] + linear x + quadratic x² + cubic x³, which matches `cdfs` and
    `slopes` at both knots.
    """
    inverse_norm = 1 / (1 + abs(y))
    position = (y * inverse_norm + 1) * (_INTERVAL_COUNT / 2)
    interval = np.uint32(min(position, _INTERVAL_COUNT - 1) if position > 0 else 0)
    x, increment, linear = position - interval, cdfs[interval + 1] - cdfs[interval], slopes[interval]
    cubic = linear + slopes[interval + 1] - 2 * increment
    quadratic = increment - linear - cubic
    slope = (linear + x * (2 * quadratic + 3 * x * cubic)) * inverse_norm * inverse_norm * (_INTERVAL_COUNT / 2)
    return cdfs[interval] + x * (linear + x * (quadratic + x * cubic)), slope


@kernel
def _write_cdf(mode: float, width: float, cdfs: Vector, slopes: Vector, values: Vector) -> None:
    """Overwrite `values (N,)` with F((values - mode) / width), clipped to [0, 1]."""
    for index in range(len(values)):
        probability = _interpolate_cdf((values[index] - mode) * (1 / width), cdfs, slopes)[0]
        values[index] = 0.0 if probability < 0 else 1.0 if probability > 1 else probability


@kernel
def _write_mixture_quantiles(
    mode: float,
    width: float,
    cdfs: Vector,
    slopes: Vector,
    weights: Matrix,
    means: Matrix,
    scales: Matrix,
    levels: Vector,
) -> None:
    """Overwrite `levels (T,)` with the q that solves sum_k weights[t, k] F((q - means[t, k]) / scales[t, k]) = level.

    Uses Newton's method on the log of the CDF, and bisects when a step leaves the bracket. Destroys `means` and
    `scales`, which are (T, K).
    """
    for t in range(len(levels)):
        level, mean, variance = levels[t], 0.0, 0.0
        for k in range(weights.shape[1]):
            mean += weights[t, k] * means[t, k]
        for k in range(weights.shape[1]):
            variance += weights[t, k] * (scales[t, k] ** 2 + (means[t, k] - mean) ** 2)
            means[t, k], scales[t, k] = means[t, k] + mode * scales[t, k], 1 / (width * scales[t, k])
        odds = level / (1 - level)
        low, high = mean - math.sqrt(variance / odds), mean + math.sqrt(variance * odds)  # Cantelli's inequality
        quantile = mean + math.sqrt(variance) * math.log(odds) / 1.8  # the quantile of a logistic distribution
        for _ in range(100):
            cdf = density = 0.0
            for k in range(weights.shape[1]):
                probability, slope = _interpolate_cdf((quantile - means[t, k]) * scales[t, k], cdfs, slopes)
                cdf, density = cdf + weights[t, k] * probability, density + weights[t, k] * scales[t, k] * slope
            log_error = math.log(cdf / level)
            low, high = (low, quantile) if log_error > 0 else (quantile, high)
            quantile -= log_error * cdf / density
            if abs(log_error) < 1e-6 * (1 - level):  # The Newton step has since squared this error.
                break
            if not low < quantile < high:
                quantile = (low + high) / 2
        levels[t] = quantile
