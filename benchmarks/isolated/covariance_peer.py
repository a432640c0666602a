"""cvxcovariance's CM-IEWMA forecast, and skfolio's factor dataset."""

import numpy as np
from cvx.covariance.combination import from_sigmas
from cvx.covariance.ewma import iterated_ewma
from skfolio.datasets import load_factors_dataset


def load_factor_prices():
    return load_factors_dataset()


def forecast_cm_iewma(returns, start, half_lives):
    """Return (closes, assets, assets) covariance forecasts from `start` on.

    Uses the authors' clipping, their 10-day window, and their 5% ridge on the forecast with the shortest half-lives.
    """
    returns, experts = 100 * returns, {}
    for pair in half_lives:
        ridge = 1 + 0.05 * np.eye(returns.shape[1]) * (pair == half_lives[0])
        forecasts = iterated_ewma(returns, *pair, min_periods_vola=20, min_periods_cov=60, clip_at=4.2)
        experts[str(pair)] = {forecast.time: forecast.covariance * ridge for forecast in forecasts}
    dates = returns.loc[start:].index
    covariances = []
    for result in from_sigmas(experts, returns).solve(window=10, times=dates):
        # `result` is None where the solver fails.
        covariances.append(covariances[-1] if result is None else result.covariance.to_numpy())
    return np.array(covariances) / 1e4
