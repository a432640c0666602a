"""The unconstrained parameters of the fit, their normal priors, and their conversion to model parameters.

The priors were chosen by walk-forward scores on the tuning markets in docs/evaluation.md. Parameters that change sign
with the returns have a prior mean of zero, so that a currency and its reciprocal have the same regimes.

After a change here, increase this model type's `algorithm_version`.
"""

import math
from typing import NamedTuple

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.skewed_t import SkewedT
from regimes.data.averages import compute_ewma
from regimes.data.spacing import convert_days_to_bars
from regimes.inference.factorial import DOWN, FAST, SLOW, UP, FactorialChains, FactorialGradient
from regimes.models.volatility_hmm.levels import LEVEL_STEP, STATE_OFFSETS
from regimes.models.volatility_hmm.transitions import VolatilityDynamics

_MIN_DEGREES_OF_FREEDOM = 2.2


class Prior(NamedTuple):
    """A truncated normal prior on one unconstrained parameter."""

    mean: float  # for daily bars
    deviation: float
    standard_error: float  # approximate, on 5,000 bars; it scales the optimizer's initial Hessian
    bar_length_slope: float = 0.0  # the change in the mean per unit of log(trading days per bar)
    lower: float = -math.inf  # The bounds keep odds and densities within floating-point range.
    upper: float = math.inf


DYNAMICS = (
    Prior(2.2, 0.6, 0.16, -0.5),  # logit of the fast persistence
    Prior(-2.5, 0.4, 0.07, 0.25, lower=-3.0),  # log of the fast deviation
    Prior(0.0, 0.15, 0.006, lower=-0.25, upper=0.25),  # fast leverage
    Prior(-5.3, 0.7, 0.29, 0.75),  # log of the slow odds
    Prior(0.0, 1.0, 0.18),  # slow centre
    Prior(-0.7, 0.5, 0.21),  # log of the slow reversion
    Prior(0.0, 0.7, 0.6),  # slow leverage
    Prior(-7.0, 0.7, 0.8, 0.75),  # logit of the jump probability
)
SHAPE = (
    Prior(2.0, 0.7, 0.135, upper=3.5),  # log of the degrees of freedom above their minimum
    Prior(0.0, 0.5, 0.11, lower=-1.2, upper=1.2),  # added to that for the right tail, subtracted for the left
    Prior(0.0, 0.4, 0.034),  # logit of the left piece's probability
)
MOMENT_ESTIMATED_INDICES = [2, 9, 10]  # the fast leverage, and the last two of the shape
# A proxy's level is an affine function of its initial estimate. The parameters are shift, gain and log noise.
RANGE_PROXY = Prior(0.1, 0.1, 0.012), Prior(1.0, 0.03, 0.025), Prior(-0.95, 0.3, 0.04)
# Much of a day's realized variance does not persist. With its best-fitting noise, the level would follow that part.
REALIZED_PROXY = Prior(0.03, 0.1, 0.012), Prior(0.95, 0.015, 0.025), Prior(-1.2, 0.03, 0.04)
INPUT_PROXY = Prior(0.0, 0.1, 0.035), Prior(1.1, 0.2, 0.1), Prior(-0.4, 0.3, 0.17)
_DRIVER_DEVIATION, _HALF_SHRINKAGE_CYCLES, _QUARTER_DAYS = 0.45, 20.0, 63


def build_information_correlations(count: int) -> Matrix:
    """Return the approximate correlation form of the Fisher information. It only preconditions the optimizer."""
    matrix = np.eye(count)
    for first, second, correlation in ((3, 5, 0.4), (9, 10, 0.78)):
        matrix[first, second] = matrix[second, first] = correlation
    return matrix


def estimate_from_moments(shocks: Vector, weights: Vector) -> Vector:
    """Estimate the parameters at `MOMENT_ESTIMATED_INDICES` from approximately standardized returns.

    The coefficients come from regressions across the tuning markets.
    """
    weights, magnitudes = weights / weights.sum(), np.abs(shocks)
    drift, centered = compute_ewma(shocks, 5.0, (0.0, 5.0))[0], shocks - weights @ shocks
    leverage = weights[1:] @ (drift[:-1] * (magnitudes[1:] - magnitudes.mean()))
    skew, sign_balance = weights @ (centered * centered * centered), weights @ np.sign(centered)
    return np.array([-3.25 * leverage, -0.8 * skew, 3.4 * sign_balance - 0.2 * skew])


def build_driver_priors(values: Vector, periods_per_year: float) -> tuple[Prior, Prior]:
    """Return the priors on a driver's slow and fast effects, given its standardized values.

    A driver with few cycles in the window can fit calendar periods spuriously, so it gets a tighter prior.
    """
    lag = convert_days_to_bars(_QUARTER_DAYS, periods_per_year)
    cycle_count = 1 + np.sum((values[lag:] - values[:-lag]) ** 2) / (2 * lag)
    prior = Prior(0.0, _DRIVER_DEVIATION * cycle_count / (cycle_count + _HALF_SHRINKAGE_CYCLES), 0.18)
    return prior, prior


def unpack_dynamics(unconstrained: Vector) -> VolatilityDynamics:
    """Convert the parameters of `DYNAMICS` to their constrained form."""
    persistence, deviation, fast_leverage, odds, centre, reversion, slow_leverage, jump = unconstrained.tolist()
    return VolatilityDynamics(
        fast_persistence=_apply_logistic(persistence),
        fast_deviation=math.exp(deviation),
        fast_leverage=fast_leverage,
        slow_odds=math.exp(odds),
        slow_centre=centre,
        slow_reversion=math.exp(reversion),
        slow_leverage=slow_leverage,
        jump=_apply_logistic(jump),
    )


def backpropagate_dynamics(
    dynamics: VolatilityDynamics, chains: FactorialChains, gradient: FactorialGradient
) -> list[float]:
    """Apply the chain rule to `gradient`, through `VolatilityDynamics.build_chains` and `unpack_dynamics`."""
    persistence, variance = dynamics.fast_persistence, (dynamics.fast_deviation / LEVEL_STEP) ** 2
    # The fast log odds are -(destination - persistence × origin)² / (2 × variance).
    grad_squared_error = (
        gradient.fast_curvature - 2 * (persistence * STATE_OFFSETS - STATE_OFFSETS[0]) @ gradient.fast_slopes
    )
    grad_reversion = (gradient.log_slow_odds[DOWN] - gradient.log_slow_odds[UP]) * dynamics.slow_reversion
    return [
        float(STATE_OFFSETS @ gradient.fast_slopes) / variance * persistence * (1 - persistence),
        grad_squared_error / variance - 2 * gradient.leverage[FAST] * chains.leverage[FAST],
        gradient.leverage[FAST] / LEVEL_STEP / variance,
        gradient.log_slow_odds.sum(),
        -grad_reversion.sum(),
        grad_reversion @ (STATE_OFFSETS - dynamics.slow_centre),
        gradient.leverage[SLOW],
        gradient.restart_probability * dynamics.jump * (1 - dynamics.jump),
    ]


def unpack_shape(unconstrained: Vector) -> SkewedT:
    """Convert the parameters of `SHAPE` to their constrained form."""
    tails, skew, share = unconstrained.tolist()
    left, right = _MIN_DEGREES_OF_FREEDOM + math.exp(tails - skew), _MIN_DEGREES_OF_FREEDOM + math.exp(tails + skew)
    return SkewedT(left_degrees_of_freedom=left, right_degrees_of_freedom=right, left_share=_apply_logistic(share))


def compute_shape_jacobian(unconstrained: Vector) -> Matrix:
    """Return the (3, 6) Jacobian of the skewed t's piece parameters, by central differences."""
    step = 1e-5
    above, below = (
        np.array(
            [
                unpack_shape(unconstrained + offset).compute_piece_parameters()
                for offset in signed_step * np.eye(len(unconstrained))
            ]
        )
        for signed_step in (step, -step)
    )
    return np.asarray((above - below) / (2 * step))


def _apply_logistic(value: float) -> float:
    return 1 / (1 + math.exp(-value))
