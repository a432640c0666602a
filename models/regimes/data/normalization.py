"""Causal normalizations, which make series of different units and eras comparable.

Scores use a robust running location and scale. Each value is clipped before it updates them, so that an extreme period,
such as 2020, does not distort the values that follow it.
"""

from collections.abc import Callable

import numpy as np

from regimes.arrays import Vector
from regimes.constants import Normalization
from regimes.data.averages import compute_ewma
from regimes.kernels.compilation import kernel

_WARM_UP_VALUES = 12  # initialize the location and scale, and have no result themselves
_LOCATION_CLIP, _SCALE_CLIP = 1.5, 4.0  # in units of the scale, which is a mean absolute deviation
_STANDARDIZATION_HALF_LIFE_YEARS = 10.0
_TREND_HALF_LIFE_YEARS, _SMOOTHING_HALF_LIFE_YEARS = 5.0, 0.25
_MAX_GAP_DEVIATION = 4.0
DRIVER_HALF_LIFE_YEARS = 1 / 3


def standardize(
    values: Vector, values_per_year: float, half_life_years: float = _STANDARDIZATION_HALF_LIFE_YEARS
) -> Vector:
    """Return (x_t - location_{t-1}) / scale_{t-1} for each of the (T,) `values`; NaN if missing or in the warm-up."""
    rows, scores = np.flatnonzero(~np.isnan(values)), np.full(len(values), np.nan)
    # A constant stretch, such as a pegged rate, has no scale, so the warm-up continues until the series moves.
    first_change = np.append(np.flatnonzero(np.diff(values[rows])), len(rows))[0]
    warm_up_count = max(_WARM_UP_VALUES, first_change + 2)
    if len(rows) > warm_up_count:
        warm_up, later = values[rows[:warm_up_count]], values[rows[warm_up_count:]]
        location = np.sort(warm_up)[warm_up_count // 2]
        min_rate = 1 - 0.5 ** (1 / (half_life_years * values_per_year))
        _standardize_in_place(later, location, np.abs(warm_up - location).mean(), min_rate)
        scores[rows[warm_up_count:]] = later
    return scores


def compute_trend_gap(values: Vector, values_per_year: float) -> Vector:
    """Return the recent average of `values` less their trend, in units of their scale; NaN where a value is missing."""
    deviations = standardize(values, values_per_year, _TREND_HALF_LIFE_YEARS)
    clipped = np.clip(deviations, -_MAX_GAP_DEVIATION, _MAX_GAP_DEVIATION)
    gaps, _ = compute_ewma(clipped, _SMOOTHING_HALF_LIFE_YEARS * values_per_year)
    return np.where(np.isnan(deviations), np.nan, gaps)


def smooth_driver(values: Vector, values_per_year: float) -> Vector:
    """Return the moving average of `values`; NaN where a value is missing."""
    return np.where(np.isnan(values), np.nan, compute_ewma(values, DRIVER_HALF_LIFE_YEARS * values_per_year)[0])


NORMALIZATIONS: dict[Normalization, Callable[[Vector, float], Vector]] = {
    "standardized": standardize,
    "trend_gap": compute_trend_gap,
    "smoothed": smooth_driver,
}


@kernel
def _standardize_in_place(values: Vector, location: float, scale: float, min_rate: float) -> None:
    """Replace each x by z = (x - m) / s, then update m += r s clip(z) and s *= 1 + r (clip(|z|) - 1).

    The rate r is 1 / n, as for a plain mean, until it reaches `min_rate`.
    """
    for t in range(len(values)):
        score, rate = (values[t] - location) / scale, max(1 / (_WARM_UP_VALUES + t + 1), min_rate)
        location += rate * scale * min(max(score, -_LOCATION_CLIP), _LOCATION_CLIP)
        scale *= 1 + rate * (min(abs(score), _SCALE_CLIP) - 1)
        values[t] = score
