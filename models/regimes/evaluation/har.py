"""The HAR baseline: Corsi's heterogeneous autoregression on realized variance or the range, with Student-t returns."""

import numpy as np
import pandas as pd
lazy from scipy.optimize import nnls

from regimes.arrays import Vector
from regimes.components.emissions.skewed_t import SkewedT
from regimes.constants import RANGE_COLUMN, REALIZED_COLUMN
from regimes.data.features import Features
from regimes.data.spacing import scale_days_to_bars
from regimes.evaluation.baselines import DensityForecasts

FEATURE_COLUMNS = frozenset(("return", RANGE_COLUMN, REALIZED_COLUMN))
_RANGE_WEIGHT = 0.7  # in the volatility proxy, which then approximates the true range on the scale of the return
_ABSOLUTE_RETURN_PER_VOLATILITY = 0.8  # about sqrt(2 / pi)
_CANDIDATE_DISTRIBUTIONS = [
    SkewedT(left_degrees_of_freedom=degrees, right_degrees_of_freedom=degrees, left_share=0.5)
    for degrees in 2 + np.geomspace(0.2, 100, 24)
]


def compute_har_forecasts(
    features: Features, training_start: int, training_end: int, stop: int, periods_per_year: float, offsets: Vector
) -> DensityForecasts:
    """Fit on the bars from `training_start` through `training_end`, and forecast each later return through `stop`.

    The forecasts are evaluated at those adjusted returns plus `offsets`.
    """
    residuals, volatility, training_count = compute_har_volatility(
        features, training_start, training_end, stop, periods_per_year
    )
    training_shocks, test_shocks = np.split(residuals / volatility, [training_count])
    test_volatility = volatility[training_count:]
    test_shocks = test_shocks + offsets / test_volatility
    distribution = max(
        _CANDIDATE_DISTRIBUTIONS, key=lambda candidate: candidate.compute_log_density(training_shocks).sum()
    )
    return DensityForecasts(
        distribution.compute_log_density(test_shocks) - np.log(test_volatility),
        test_volatility**2,
        distribution.compute_cdf(test_shocks),
    )


def compute_har_volatility(
    features: Features, training_start: int, training_end: int, stop: int, periods_per_year: float, horizon: int = 1
) -> tuple[Vector, Vector, int]:
    """Forecast volatility by non-negative weighted least squares on a proxy x of each bar's volatility.

        mean(x[t+1 : t+1+horizon]) = b0 + b1 x[t] + b2 weekly_mean(x)[t] + b3 monthly_mean(x)[t]

    x is the realized volatility where there is one, and otherwise a blend of the range and the absolute return.

    Returns
    -------
    residuals : (T,) array
        The non-missing returns after the first, minus the training mean.
    volatility : (T,) array
        The per-bar volatility forecast for the `horizon` bars that start with each residual.
    training_count : int
        The number of leading rows that are in the training window.
    """
    returns = features.adjusted_returns[training_start : stop + 1]
    has_return = ~np.isnan(returns)
    training_count = int(np.count_nonzero(has_return[: training_end + 1 - training_start])) - 1
    returns = returns[has_return]
    ranges, realized = (
        np.exp(features.columns[name][training_start : stop + 1][has_return]) / 100
        for name in (RANGE_COLUMN, REALIZED_COLUMN)
    )
    blended = _RANGE_WEIGHT * _ABSOLUTE_RETURN_PER_VOLATILITY * ranges + (1 - _RANGE_WEIGHT) * np.abs(returns)
    proxy = np.where(np.isnan(ranges), np.abs(returns), blended)
    proxy = np.where(np.isnan(realized), proxy, _ABSOLUTE_RETURN_PER_VOLATILITY * realized)
    week, month = scale_days_to_bars(5, periods_per_year), scale_days_to_bars(22, periods_per_year)
    mean_proxy = proxy[: training_count + 1].mean()
    rolling_means = [
        pd.Series(proxy).rolling(window, min_periods=1).mean().to_numpy()
        for window in (1, max(week, 3), max(month, 12))
    ]
    design = np.column_stack((np.full(len(proxy), mean_proxy), *rolling_means))[:-1]

    residuals, row_count = returns[1:] - returns[: training_count + 1].mean(), training_count + 1 - horizon
    future_proxy, future_variance = (
        np.convolve(values[:training_count], np.ones(horizon) / horizon, "valid")
        for values in (proxy[1:], residuals**2)
    )
    # Regression errors are proportional to the volatility level, so each row is weighted by its inverse.
    weights = 1 / np.maximum(design[:row_count, -1], mean_proxy / 3)
    coefficients = nnls(design[:row_count] * weights[:, None], future_proxy * weights)[0]
    level = np.maximum(design @ coefficients, mean_proxy / 20)
    return residuals, level * np.sqrt(np.mean(future_variance / level[:row_count] ** 2)), training_count
