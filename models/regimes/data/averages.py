"""The exponentially weighted moving average (EWMA) that all smoothed features use."""

import numpy as np

from regimes.arrays import IntArray, Vector
from regimes.kernels.compilation import kernel
from regimes.results.filter_state import MovingAverageState

EMPTY_AVERAGE: MovingAverageState = (0.0, 0.0)
_NO_SPANS = np.empty(0, np.int64)


def compute_ewma(
    values: Vector, half_life: float, start: MovingAverageState = EMPTY_AVERAGE, spans: IntArray = _NO_SPANS
) -> tuple[Vector, Vector]:
    """Return the EWMA and its total weight after each of `values`, continuing from the (mean, weight) `start`.

    `half_life` is in bars. `spans` gives the bars elapsed before each value, by default one. NaN values are skipped,
    and the mean is 0 before the first value.
    """
    means, weights = np.empty(len(values)), np.empty(len(values))
    _fill_ewma(np.ascontiguousarray(values), spans, 0.5 ** (1 / half_life), start[0], start[1], means, weights)
    return means, weights


@kernel
def _fill_ewma(
    values: Vector, spans: IntArray, decay: float, mean: float, weight: float, means: Vector, weights: Vector
) -> None:
    """Fill `weights` and `means`, both (T,): w_t = decay^span_t w_{t-1} + 1, m_t = m_{t-1} + (x_t - m_{t-1}) / w_t."""
    for t in range(len(values)):
        if not np.isnan(values[t]):
            weight = (decay ** spans[t] if len(spans) and spans[t] > 1 else decay) * weight + 1
            mean += (values[t] - mean) / weight
        means[t], weights[t] = mean, weight
