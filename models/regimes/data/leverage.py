"""The leverage effect: the rise of volatility after negative returns or, in some markets, after positive ones.

The coefficient is about 0.8 for a stock index, 0 for gold, and negative for VIX or the dollar in a weak currency. A
series and its reciprocal have opposite coefficients, and so the same features once the coefficient is applied.
"""

from collections.abc import Mapping

import numpy as np

from regimes.arrays import Vector
from regimes.data.price_features import ONE_SIDED_FEATURES

_MAX_RELATIVE_SIZE = 5.0  # clips returns, so that a single crash cannot determine the sign
_RIDGE = 7.0  # a prior standard deviation of 0.3 about zero
# Negative returns cluster, so regimes need more than the one-bar slope. The forecast fits its own slope on `drift`.
_GAIN = 1.8
_FULL_ASYMMETRY_LEVERAGE = 0.2


def fit_leverage(columns: Mapping[str, Vector], first: int, stop: int) -> float:
    """Estimate the leverage coefficient on bars [first, stop).

    It is -_GAIN times the ridge regression slope of |return_{t+1}| / recent move_t on `drift`_t.
    """
    if "fast_range" not in columns:
        return 0.0
    drift, log_recent_move = (columns[name][first : stop - 1] for name in ("drift", "fast_range"))
    sizes = np.minimum(100 * np.abs(columns["return"][first + 1 : stop]) / np.exp(log_recent_move), _MAX_RELATIVE_SIZE)
    is_valid = ~np.isnan(sizes + drift)
    if not sizes[is_valid].any():
        return 0.0
    drift, sizes = drift[is_valid] - drift[is_valid].mean(), sizes[is_valid] / sizes[is_valid].mean()
    return round(float(-_GAIN * drift @ sizes / (drift @ drift + _RIDGE)), 3)


def compute_asymmetry(leverage: float) -> float:
    """Map `leverage` to [-1, 1]: 1 if volatility rises after negative returns, -1 if after positive ones."""
    return max(-1.0, min(leverage / _FULL_ASYMMETRY_LEVERAGE, 1.0))


def compute_leverage_columns(columns: Mapping[str, Vector], leverage: float) -> dict[str, Vector]:
    """Return the adjusted values of the columns that depend on `leverage`.

    One-sided features use the side on which volatility rises, or a blend of both sides if the asymmetry is weak.
    """
    if "fast_range" not in columns:
        return {}
    adjusted = {"fast_range": columns["fast_range"] - leverage * columns["drift"]}
    upside_weight = (1 - compute_asymmetry(leverage)) / 2
    for name in ONE_SIDED_FEATURES.keys() & columns.keys() if upside_weight > 0 else ():
        upside = columns[f"{name}:upside"]
        adjusted[name] = upside if upside_weight == 1 else upside_weight * upside + (1 - upside_weight) * columns[name]
    return adjusted
