"""Features of how a basket's assets move together, from returns z_i that are divided by their recent volatility.

`comovement` is the mean of z_i z_j over pairs of assets, and `mean_square` the mean of z_i². Their expectations are the
mean correlation and 1, however many assets have a return on the bar.
"""

from collections.abc import Mapping

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.data.averages import EMPTY_AVERAGE, compute_ewma
from regimes.data.spacing import compute_half_life_scale
from regimes.errors import RegimesError, Remedy
from regimes.results.filter_state import MovingAverageState

COMOVEMENT_FEATURES = ("comovement", "mean_square")
ASSET_COUNT_COLUMN = "asset_count"  # the assets with a return; at least 3 unless the basket is a pair
_VARIANCE_HALF_LIFE = 15.0  # trading days
_MIN_VARIANCE_WEIGHT = 4.5  # about five returns
_MAX_STANDARDIZED_RETURN = 6.0


def compute_comovement_features(
    asset_returns: Matrix | None, bar_count: int, periods_per_year: float, averages: Mapping[str, MovingAverageState]
) -> tuple[dict[str, Vector], dict[str, MovingAverageState]]:
    """Return the columns on the last `bar_count` rows of `asset_returns` (T, N), and the `averages` after them."""
    if asset_returns is None:
        raise RegimesError(
            "Regimes by `correlation` need the price of each asset, which one series or an index close does not give. "
            "Use a `Basket`.",
            "not_a_basket",
            [Remedy("assets", "To model several columns", "all")],
            reason="correlation_needs_basket",
        )
    # An unchanged price is more often a holiday that was filled in than a return.
    returns = np.where(asset_returns == 0, np.nan, asset_returns)[-bar_count:].T
    half_life, next_averages = _VARIANCE_HALF_LIFE * compute_half_life_scale(periods_per_year), {}
    standardized = np.empty_like(returns)
    for index, column in enumerate(returns):
        start = averages.get(key := f"asset_variance_{index}", EMPTY_AVERAGE)
        variances, weights = (
            np.append(*pair) for pair in zip(start, compute_ewma(column**2, half_life, start), strict=True)
        )
        standardized[index] = column / np.sqrt(np.where(weights < _MIN_VARIANCE_WEIGHT, np.nan, variances)[:-1])
        next_averages[key] = float(variances[-1]), float(weights[-1])
    counts = np.count_nonzero(~np.isnan(standardized), axis=0)
    clipped = np.clip(np.nan_to_num(standardized), -_MAX_STANDARDIZED_RETURN, _MAX_STANDARDIZED_RETURN)
    # Python's sum adds in a fixed order, so that a bar's rounding does not depend on the number of bars.
    totals, squares, sizes = sum(clipped), sum(clipped**2), np.where(counts > 1, counts, np.nan)
    columns = {
        "comovement": (totals**2 - squares) / (sizes * (sizes - 1)),
        "mean_square": squares / sizes,
        ASSET_COUNT_COLUMN: np.maximum(counts, min(len(returns), 3)).astype(np.float64),
    }
    return columns, next_averages
