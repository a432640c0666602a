"""The out-of-distribution statistic: the distance of recent features from their training means."""

from collections.abc import Sequence

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.data import Sample
from regimes.data.averages import compute_ewma

NOVELTY_THRESHOLD = 1.25  # a multiple of the largest deviation in training
UNCHANGED_CLOSES_FEATURE = "unchanged_closes"  # scored like a feature, because no real feature detects a frozen price
MAX_NORMAL_UNCHANGED_RUN = 3  # consecutive unchanged closes that a long weekend or a coarse tick can explain
NOVELTY_MEMORY_BARS = 200  # An older value's weight is below rounding error.
_HALF_LIFE = 3.0  # bars
_STEADY_STATE_WEIGHT = 1 / (1 - 0.5 ** (1 / _HALF_LIFE))


def compute_smoothed_squared_deviations(
    observed: Matrix, means: Vector, previous: Sequence[float] | None = None
) -> Matrix:
    """Return the (D, T) EWMA of (observed - means)², for (T, D) `observed`. A missing value has zero deviation.

    `previous` is the (D,) result at the bar before the first.
    """
    squares = np.fmax((observed - means) ** 2, 0.0)
    pairs = zip(squares.T, previous or [0.0] * len(means), strict=True)
    return np.array([compute_ewma(column, _HALF_LIFE, (initial, _STEADY_STATE_WEIGHT))[0] for column, initial in pairs])


def compute_training_ranges(sample: Sample) -> dict[str, tuple[float, float]]:
    """Return each feature's mean, and the square root of its largest smoothed squared deviation."""
    means = np.nanmean(sample.observed, axis=0)
    max_deviations = np.sqrt(compute_smoothed_squared_deviations(sample.observed, means).max(axis=1))
    return {name: (means[j], max_deviations[j]) for j, name in enumerate(sample.observed_names)}
