"""A two-piece Student t, with a scale and degrees of freedom (nu) on each side of the mode.

It is the asymmetric t of Zhu and Galbraith (2010), and Hansen's (1994) skewed t when both nu are equal. Index returns
need separate tails, because their left tail is much heavier than their right.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pydantic import Field

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.tabulated_cdf import TabulatedCdf
from regimes.stored import StoredModel

_MAX_CACHED_TABLES = 2500  # of 16 kB each, so that every model of a large universe finds its own on each bar


class TwoPieceParameters(NamedTuple):
    """For a standardized z, y = mean + deviation * z is the offset from the mode, and y / scale is that side's t."""

    mean: float
    deviation: float
    left_scale: float
    right_scale: float
    left_degrees_of_freedom: float
    right_degrees_of_freedom: float


class LogDensityGradient(NamedTuple):
    """A log density, with its derivatives with respect to the value and the `TwoPieceParameters`."""

    log_density: Matrix
    grad_value: Matrix
    grad_pieces: list[Matrix]  # in the order of the fields of `TwoPieceParameters`


class SkewedT(StoredModel):
    """The two-piece Student t, standardized to mean 0 and variance 1."""

    left_degrees_of_freedom: float = Field(
        alias="left_tail", gt=2, description="Degrees of freedom below the mode; a lower value is a heavier tail"
    )
    right_degrees_of_freedom: float = Field(alias="right_tail", gt=2, description="Degrees of freedom above the mode")
    left_share: float = Field(gt=0, lt=1, description="Probability of falling below the mode")

    def compute_piece_parameters(self) -> TwoPieceParameters:
        """Return the scales of both sides, and the mean and standard deviation before standardization."""
        scales, mean, second_moment = [], 0.0, 0.0
        for sign, side_probability, nu in (
            (-1, self.left_share, self.left_degrees_of_freedom),
            (1, 1 - self.left_share, self.right_degrees_of_freedom),
        ):
            mode_density = math.exp(math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2)) / math.sqrt(math.pi * nu)
            scale = 2 * side_probability * mode_density  # so that both sides have a density of 1 at the mode
            mean += sign * 2 * side_probability * scale * mode_density * nu / (nu - 1)
            second_moment += side_probability * scale**2 * nu / (nu - 2)
            scales.append(scale)
        return TwoPieceParameters(
            mean,
            math.sqrt(second_moment - mean**2),
            scales[0],
            scales[1],
            self.left_degrees_of_freedom,
            self.right_degrees_of_freedom,
        )

    def _select_sides(self, values: Matrix) -> tuple[TwoPieceParameters, Matrix, Matrix, Matrix, Matrix]:
        """Return the piece parameters, and for each value: its offset from the mode, 1 if left of it, scale and nu."""
        pieces = self.compute_piece_parameters()
        distance = pieces.mean + pieces.deviation * values
        is_left = (distance < 0).astype(np.float64)
        scale = pieces.right_scale + is_left * (pieces.left_scale - pieces.right_scale)
        return (
            pieces,
            distance,
            is_left,
            scale,
            self.right_degrees_of_freedom + is_left * (self.left_degrees_of_freedom - self.right_degrees_of_freedom),
        )

    def compute_log_density(self, values: Matrix) -> Matrix:
        """Return log deviation - (nu + 1) / 2 * log(1 + (y / scale)² / nu), element-wise."""
        pieces, distance, _, scale, nu = self._select_sides(values)
        return math.log(pieces.deviation) - (nu + 1) / 2 * np.log(1 + (distance / scale) ** 2 / nu)

    def differentiate_log_density(self, values: Matrix) -> LogDensityGradient:
        pieces, distance, is_left, scale, nu = self._select_sides(values)
        nu_scale_squared, power = nu * scale**2, nu + 1
        denominator = nu_scale_squared + distance**2
        log_kernel = np.log(denominator / nu_scale_squared)
        score = power * distance / denominator
        scaled_score = score * distance
        grad_scale, grad_nu = scaled_score / scale, (scaled_score / nu - log_kernel) / 2
        grad_left_scale, grad_left_nu = is_left * grad_scale, is_left * grad_nu
        grad_pieces = [-score, 1 / pieces.deviation - score * values]
        grad_pieces += [grad_left_scale, grad_scale - grad_left_scale, grad_left_nu, grad_nu - grad_left_nu]
        return LogDensityGradient(
            math.log(pieces.deviation) - power / 2 * log_kernel, -pieces.deviation * score, grad_pieces
        )

    @lru_cache(maxsize=_MAX_CACHED_TABLES)  # noqa: B019 (the cache retains only three floats per instance)
    def tabulate_cdf(self) -> TabulatedCdf:
        mean, deviation, left_scale, right_scale, *_ = self.compute_piece_parameters()
        table_width = 1.5 * (left_scale + right_scale) / deviation
        return TabulatedCdf.from_density(
            lambda values: np.exp(self.compute_log_density(values)), -mean / deviation, table_width
        )

    def compute_cdf(self, values: Matrix) -> Matrix:
        return self.tabulate_cdf().compute_cdf(values)

    def compute_lower_partial_moment(self, values: Matrix) -> Matrix:
        """Return E[max(value - z, 0)], the integral of the CDF up to each of `values`."""
        pieces, distance, is_left, scale, nu = self._select_sides(values)
        nu_scale_squared = nu * scale**2
        kernel = np.exp(np.log(1 + distance**2 / nu_scale_squared) * (1 - nu) / 2)
        tail_moment = nu_scale_squared / (nu - 1) * kernel  # the absolute first moment of the tail beyond the value
        return (distance * self.compute_cdf(values) + tail_moment - (1 - is_left) * pieces.mean) / pieces.deviation

    def draw_samples(self, size: int, random: np.random.Generator) -> Vector:
        pieces = self.compute_piece_parameters()
        left_count = random.binomial(size, self.left_share)
        below = -pieces.left_scale * np.abs(random.standard_t(self.left_degrees_of_freedom, left_count))
        above = pieces.right_scale * np.abs(random.standard_t(self.right_degrees_of_freedom, size - left_count))
        draws: Vector = (random.permutation(np.concatenate((below, above))) - pieces.mean) / pieces.deviation
        return draws
