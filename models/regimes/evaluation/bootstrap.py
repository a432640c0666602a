"""A seeded circular block bootstrap."""

import math
from collections.abc import Callable

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.results.evaluation import Interval

_RESAMPLE_COUNT = 1000


def get_block_length(bar_count: int) -> int:
    """Return the bars in a block: seven weeks for 20 years of daily bars."""
    return max(1, round(math.sqrt(bar_count) / 2))


def draw_block_starts(bar_count: int, block_length: int) -> IntArray:
    """Return the (R, B) start index of each of B blocks in each of R resamples."""
    return np.random.default_rng(0).integers(bar_count, size=(_RESAMPLE_COUNT, round(bar_count / block_length)))


def resample_means(series: Matrix) -> Matrix:
    """Return the (N, R) resampled means of (N, T) `series`. Cumulative sums make each block O(1)."""
    length = get_block_length(series.shape[1])
    block_starts = draw_block_starts(series.shape[1], length)
    sums = np.cumsum(np.hstack((np.zeros((len(series), 1)), series, series[:, : length - 1])), axis=1)
    block_means = (sums[:, length:] - sums[:, :-length]) / length
    return np.array([means[block_starts].mean(axis=1) for means in block_means])


def compute_percentile_interval(estimate: float, resampled: Vector) -> Interval:
    """Return `estimate` with the central 95% range of `resampled`."""
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Interval(estimate=estimate, low=low, high=high)


def compute_bootstrap_intervals(statistic: Callable[[Matrix], Matrix], series: Matrix) -> list[Interval]:
    """Return 95% intervals for M statistics of the means of (N, T) `series`. `statistic` maps (N, R) to (M, R)."""
    estimates = statistic(series.mean(axis=1, keepdims=True))[:, 0]
    return list(map(compute_percentile_interval, estimates, statistic(resample_means(series)), strict=True))
