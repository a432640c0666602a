"""The volatility, quantiles and tail means of a return: exact for one bar, from a histogram of paths for more."""

import math
from typing import NamedTuple

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.predictive import PredictiveDistribution
from regimes.kernels.compilation import kernel

QUANTILE_LEVELS = {"1%": 0.01, "5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95, "99%": 0.99}
TAIL_LEVELS = {"1%": 0.01, "5%": 0.05}

_LEVELS = np.array(list(QUANTILE_LEVELS.values()))
_BIN_COUNT = 4096  # At the 1% quantile, a bin is a sixth as wide as the sampling error of 20,000 paths.


class ReturnSummary(NamedTuple):
    """Statistics of a log return, keyed as in `QUANTILE_LEVELS` and `TAIL_LEVELS`."""

    volatility: float
    quantiles: dict[str, float]
    tail_means: dict[str, float]


def summarize_distribution(distribution: PredictiveDistribution) -> ReturnSummary:
    """Return the exact summary of the first row of `distribution`."""
    quantiles = {name: distribution.compute_quantile(level) for name, level in QUANTILE_LEVELS.items()}
    return ReturnSummary(
        float(distribution.volatility[0]),
        {name: float(quantile[0]) for name, quantile in quantiles.items()},
        {name: float(distribution.compute_tail_mean(level, quantiles[name])[0]) for name, level in TAIL_LEVELS.items()},
    )


def summarize_simulations(returns: Vector, previous: ReturnSummary) -> ReturnSummary:
    """Summarize simulated `returns` with a histogram, since sorting them would take longer than simulating them.

    `previous`, the summary for a horizon that is one bar shorter, sets the scale of the bins.
    """
    statistics, mean = np.empty((2, len(_LEVELS))), float(returns.sum()) / len(returns)
    scale = 1.5 * (previous.quantiles["75%"] - previous.quantiles["25%"])
    variance = _fill_histogram_statistics(returns, mean, scale, _LEVELS, np.zeros((2, _BIN_COUNT + 1)), statistics)
    quantiles, tail_means = (dict(zip(QUANTILE_LEVELS, row, strict=True)) for row in statistics.tolist())
    return ReturnSummary(math.sqrt(variance), quantiles, {name: tail_means[name] for name in TAIL_LEVELS})


@kernel
def _fill_histogram_statistics(
    values: Vector, center: float, scale: float, levels: Vector, bins: Matrix, statistics: Matrix
) -> float:
    """Fill `statistics` (2, L) with the quantiles at the increasing `levels` (L,), and the means below them.

    The bins have equal width in y / (1 + |y|), where y = (value - center) / scale, and each value is approximated by
    the mean of its bin. `bins` is zeroed scratch space. Returns the mean of (value - center)^2.
    """
    counts, sums, sum_of_squares = bins[0], bins[1], 0.0
    for value in values:
        offset = value - center
        position = (offset / (scale + abs(offset)) + 1) * (_BIN_COUNT / 2)
        target = np.uint32(position if position > 0 else 0)
        counts[target], sums[target] = counts[target] + 1, sums[target] + offset
        sum_of_squares += offset * offset
    index, count_below, sum_below = 0, 0.0, 0.0
    for column in range(len(levels)):
        rank = round(levels[column] * len(values))
        while count_below + counts[index] < rank:
            index, count_below, sum_below = index + 1, count_below + counts[index], sum_below + sums[index]
        next_index = index  # the bin of the value at rank + 1
        while count_below + counts[index] == rank and (next_index == index or not counts[next_index]):
            next_index += 1
        statistics[0, column] = center + (sums[index] / counts[index] + sums[next_index] / counts[next_index]) / 2
        statistics[1, column] = center + (sum_below + (rank - count_below) * sums[index] / counts[index]) / rank
    return sum_of_squares / len(values)
