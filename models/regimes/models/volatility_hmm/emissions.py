"""The emissions at each volatility level: a skewed-t return, and noisy proxies of the level.

Arrays by level have S = `SLOT_COUNT` columns. The (2, S) level table holds each level l and exp(-l).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.returns import SkewedReturnDistribution
from regimes.components.emissions.skewed_t import SkewedT
from regimes.components.interface import EmissionComponent
from regimes.constants import RANGE_COLUMN, REALIZED_COLUMN
from regimes.data import Sample
from regimes.inference.factorial import CHAIN_SIZE, SLOT_COUNT, SLOT_OF_STATE
from regimes.kernels.compilation import kernel
from regimes.kernels.simd import (
    broadcast_narrow,
    broadcast_triple,
    exp_with_cutoff,
    load_narrow,
    log,
    maximum,
    select_if_negative,
    store,
    sum_lanes,
)
from regimes.kernels.simd import load_triple as load
from regimes.models.volatility_hmm.levels import SLOT_LEVELS
from regimes.models.volatility_hmm.returns import ReturnEquation
from regimes.stored import StoredModel

PRICE_PROXY_COLUMNS = (RANGE_COLUMN, REALIZED_COLUMN)

# Residuals are clipped, in baseline volatilities, because the density of every level would underflow beyond these.
_MAX_FILTER_RESIDUAL, _MAX_FIT_RESIDUAL = 100.0, 1000.0
_MAX_PROXY_LEVEL = 4.0  # in log volatility, for the same reason
# A Student t can explain any return as an outlier at a low level, so beyond this many of a level's standard deviations
# its tail decays exponentially. Without volatility clustering a large return is weaker evidence, so this starts later.
_TAPER_START, _UNCLUSTERED_TAPER_START = 6.0, 20.0
_LEVEL_TABLE: Matrix = np.array([SLOT_LEVELS, np.exp(-SLOT_LEVELS)])

# A proxy's noise is a two-piece t. A proxy is often far too low, as the range is on a half day, and seldom too high.
_LEFT_DOF, _RIGHT_DOF = 5.0, 31.0  # degrees of freedom; odd, so that the density is an integer power
_PROXY_NORMALIZER = 2 / sum(
    math.sqrt(math.pi * n) * math.gamma(n / 2) / math.gamma((n + 1) / 2) for n in (_LEFT_DOF, _RIGHT_DOF)
)


class VolatilityProxy(StoredModel):
    """A column for which intercept + slope × value = hidden level + noise."""

    column: str
    intercept: float
    slope: float
    noise: float = Field(description="The scale of the noise, in log volatility")


def get_proxy_values(sample: Sample, column: str, scales: Vector) -> Vector:
    """Return the (T,) values of a proxy. One from the bar's prices is taken relative to `scales`, like its return."""
    values = sample.observed[:, sample.observed_names.index(column)]
    if column == RANGE_COLUMN and REALIZED_COLUMN in sample.observed_names:
        # Both measure the same price path, so their errors are far from independent. The more precise one is used.
        values = np.where(np.isnan(sample.get_column(REALIZED_COLUMN)), values, np.nan)
    return values - np.log(100 * scales) if column in PRICE_PROXY_COLUMNS else values


def fill_return_densities(piece_parameters: Vector, residuals: Vector, densities: Matrix) -> None:
    """Fill (T, S) `densities` with each residual's density at each level, or 1 where it is missing."""
    _fill_skewed_t_densities(piece_parameters, residuals, _MAX_FIT_RESIDUAL, _LEVEL_TABLE, densities)


def backpropagate_return_densities(piece_parameters: Vector, residuals: Vector, grad_log_densities: Matrix) -> Vector:
    """Convert a gradient by the (T, S) log return densities to the gradient by the six piece parameters."""
    sums = np.zeros((len(piece_parameters), SLOT_COUNT))
    _accumulate_piece_gradients(
        piece_parameters,
        np.clip(residuals, -_MAX_FIT_RESIDUAL, _MAX_FIT_RESIDUAL),
        _LEVEL_TABLE,
        grad_log_densities,
        sums,
    )
    mean, deviation, *sides = sums.sum(axis=1)
    scale_terms, log_terms = np.reshape(sides, (2, 2))
    return np.array(
        [mean, deviation, *scale_terms / piece_parameters[2:4], *(scale_terms / piece_parameters[4:] - log_terms) / 2]
    )


@kernel
def _fill_skewed_t_densities(
    piece_parameters: Vector, residuals: Vector, max_residual: float, levels: Matrix, densities: Matrix
) -> None:
    """Fill (T, S) `densities` from (T,) `residuals` r, with 1 where r is missing.

        z = r exp(-l) × deviation + mean
        density = deviation × exp(-l) × (1 + z² / (ν s²))^(-(ν + 1) / 2)

    The degrees of freedom ν and the scale s are the left piece's if z < 0, and otherwise the right piece's.
    """
    mean, deviation, left_scale, right_scale, left_dof, right_dof = piece_parameters
    left_precision = 1 / (left_dof * left_scale**2)
    right_precision = 1 / (right_dof * right_scale**2)
    log_normalizer = math.log(deviation)
    for t in range(len(residuals)):
        density = broadcast_triple(1.0)
        if not math.isnan(residuals[t]):
            distance = load(levels, (1, 0)) * (min(max(residuals[t], -max_residual), max_residual) * deviation) + mean
            base = distance * distance * select_if_negative(distance, left_precision, right_precision) + 1.0
            power = select_if_negative(distance, (left_dof + 1) / 2, (right_dof + 1) / 2)
            density = exp_with_cutoff(log_normalizer - load(levels, (0, 0)) - power * log(base), -700.0)
        store(densities, (t, 0), density)


@kernel
def _accumulate_piece_gradients(
    piece_parameters: Vector, residuals: Vector, levels: Matrix, grad_log_densities: Matrix, sums: Matrix
) -> None:
    """Add to (6, S) `sums` the terms of the gradient of Σ w log density, for (T, S) w = `grad_log_densities`.

    In the notation of `_fill_skewed_t_densities`, let b = 1 + z² / (ν s²) and g = w (ν + 1) z / (ν s² b). The rows sum
    -g, then w / deviation - g r exp(-l), then g z for each piece, then w log b for each piece.
    """
    mean, deviation, left_scale, right_scale, left_dof, right_dof = piece_parameters
    left_precision, right_precision = 1 / (left_dof * left_scale**2), 1 / (right_dof * right_scale**2)
    for t in range(len(residuals)):
        if not math.isnan(residuals[t]):
            weight, shock = load(grad_log_densities, (t, 0)), load(levels, (1, 0)) * residuals[t]
            distance = shock * deviation + mean
            precision = select_if_negative(distance, left_precision, right_precision)
            base = distance * distance * precision + 1.0
            score = weight * select_if_negative(distance, left_dof + 1, right_dof + 1) * distance * precision / base
            scale_term, log_term = score * distance, weight * log(base)
            store(sums, (0, 0), load(sums, (0, 0)) - score)
            store(sums, (1, 0), load(sums, (1, 0)) + weight * (1 / deviation) - score * shock)
            store(sums, (2, 0), load(sums, (2, 0)) + select_if_negative(distance, scale_term, 0.0))
            store(sums, (3, 0), load(sums, (3, 0)) + select_if_negative(distance, 0.0, scale_term))
            store(sums, (4, 0), load(sums, (4, 0)) + select_if_negative(distance, log_term, 0.0))
            store(sums, (5, 0), load(sums, (5, 0)) + select_if_negative(distance, 0.0, log_term))


@kernel
def fill_proxy_densities(proxy_levels: Vector, noise: float, levels: Vector, densities: Matrix) -> None:
    """Fill (T, S) `densities` from (T,) `proxy_levels`, with 1 where a value is missing.

        e = (proxy level - l) / noise
        density = (c / noise) × (1 + e² / ν)^(-(ν + 1) / 2)

    ν is `_LEFT_DOF` if e < 0, and otherwise `_RIGHT_DOF`. c is `_PROXY_NORMALIZER`.
    """
    for t in range(len(proxy_levels)):
        density = broadcast_triple(1.0)
        if not math.isnan(proxy_levels[t]):
            error = (min(max(proxy_levels[t], -_MAX_PROXY_LEVEL), _MAX_PROXY_LEVEL) - load(levels, (0,))) * (1 / noise)
            inverse = 1.0 / (error * error * select_if_negative(error, 1 / _LEFT_DOF, 1 / _RIGHT_DOF) + 1.0)
            inverse_squared = inverse * inverse
            inverse_eighth = (inverse_squared * inverse_squared) * (inverse_squared * inverse_squared)
            density = select_if_negative(error, inverse_squared * inverse, inverse_eighth * inverse_eighth) * (
                _PROXY_NORMALIZER / noise
            )
        store(densities, (t, 0), density)


@kernel
def backpropagate_proxy_densities(
    proxy_levels: Vector, noise: float, levels: Vector, grad_log_densities: Matrix, grad_proxy_levels: Vector
) -> float:
    """Backpropagate (T, S) w = `grad_log_densities` through the log of `fill_proxy_densities`.

    With g = w (ν + 1) e / (e² + ν), this sets the (T,) `grad_proxy_levels` to -Σ_l g / noise, or 0 where the proxy is
    clipped or missing. It returns Σ (g e - w), the gradient by log noise.
    """
    grad_log_noise = broadcast_narrow(0.0)
    for t in range(len(proxy_levels)):
        scores, proxy_level = broadcast_narrow(0.0), min(max(proxy_levels[t], -_MAX_PROXY_LEVEL), _MAX_PROXY_LEVEL)
        for slot in range(0, 0 if math.isnan(proxy_levels[t]) else SLOT_COUNT, CHAIN_SIZE):
            error = (proxy_level - load_narrow(levels, (slot,))) * (1 / noise)
            weight = load_narrow(grad_log_densities, (t, slot))
            dof = select_if_negative(error, _LEFT_DOF, _RIGHT_DOF)
            score = weight * (dof + 1.0) * error / (error * error + dof)
            scores, grad_log_noise = scores + score, grad_log_noise + score * error - weight
        grad_proxy_levels[t] = -sum_lanes(scores) / noise if proxy_level == proxy_levels[t] else 0.0
    return float(sum_lanes(grad_log_noise))


@kernel
def _combine_log_densities(
    residuals: Vector, scales: Vector, taper_start: float, levels: Matrix, densities: Matrix
) -> None:
    """Overwrite `densities[0]` with the joint log density of (N, T, S) `densities`, whose first is the residual's.

    result[t, l] = log(Π_n densities[n, t, l] / scales[t]) + min(0, taper_start - |residuals[t]| exp(-l))
    """
    for t in range(len(residuals)):
        is_present = not math.isnan(residuals[t])
        product = load(densities, (0, t, 0)) * (1 / scales[t] if is_present else 1.0)
        for n in range(1, len(densities)):
            product *= load(densities, (n, t, 0))
        taper = taper_start - load(levels, (1, 0)) * (
            min(abs(residuals[t]), _MAX_FILTER_RESIDUAL) if is_present else 0.0
        )
        store(densities, (0, t, 0), log(maximum(product, 1e-300)) + select_if_negative(taper, taper, 0.0))


def _sum_by_level(probabilities: Matrix) -> Matrix:
    """Sum (T, H) state probabilities to (T, S) level probabilities."""
    sums = np.zeros((len(probabilities), SLOT_COUNT))
    _accumulate_by_level(probabilities, SLOT_OF_STATE, sums)
    return sums


@kernel
def _accumulate_by_level(probabilities: Matrix, slots: IntArray, sums: Matrix) -> None:
    """Compute sums[t, slots[h]] += probabilities[t, h], for (T, H) `probabilities` and (T, S) `sums`."""
    for t in range(len(sums)):
        for state in range(len(slots)):
            sums[t, slots[state]] += probabilities[t, state]


@dataclass(frozen=True)
class VolatilityEmissions(EmissionComponent):
    """The emission component. The return and the proxies are independent given the level."""

    equation: ReturnEquation
    shape: SkewedT
    proxies: tuple[VolatilityProxy, ...]
    clustered: bool

    @cached_property
    def _piece_parameters(self) -> Vector:
        return np.array(self.shape.compute_piece_parameters())

    def compute_log_densities(self, sample: Sample) -> Matrix:
        """Return (T, S) log densities. They are by level, not by state, as `VolatilityTransitions` expects."""
        scales = self.equation.compute_scales(sample.covariates)
        densities = np.empty((1 + len(self.proxies), len(sample), SLOT_COUNT))
        residuals = (sample.returns - self.equation.compute_means(sample.covariates)) / scales
        _fill_skewed_t_densities(self._piece_parameters, residuals, _MAX_FILTER_RESIDUAL, _LEVEL_TABLE, densities[0])
        for proxy, proxy_densities in zip(self.proxies, densities[1:], strict=True):
            proxy_levels = proxy.intercept + proxy.slope * get_proxy_values(sample, proxy.column, scales)
            fill_proxy_densities(proxy_levels, proxy.noise, SLOT_LEVELS, proxy_densities)
        taper_start = _TAPER_START if self.clustered else _UNCLUSTERED_TAPER_START
        _combine_log_densities(residuals, scales, taper_start, _LEVEL_TABLE, densities)
        return np.asarray(densities[0])

    def predict_return(self, covariates: Matrix) -> SkewedReturnDistribution:
        means = self.equation.compute_means(covariates)[:, None]
        scales = self.equation.compute_scales(covariates)[:, None]
        return SkewedReturnDistribution(
            means.repeat(SLOT_COUNT, axis=1), scales / _LEVEL_TABLE[1], self.shape, _sum_by_level
        )
