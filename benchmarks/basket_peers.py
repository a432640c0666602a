"""Baseline covariance forecasts for `Basket`. CM-IEWMA is in `isolated.covariance_peer`."""

from itertools import pairwise

import numba
import numpy as np
from arch import arch_model
from scipy.optimize import minimize

# CM-IEWMA's (volatility, correlation) half-lives, from Johansson, Ogut, Pelger, Schmelzer and Boyd (2023).
STOCK_HALF_LIVES = [(10, 21), (21, 63), (63, 125), (125, 250), (250, 500)]
FACTOR_HALF_LIVES = [(5, 10), (10, 21), (21, 63), (63, 125), (125, 250)]


@numba.njit
def _compute_dcc_correlations(residuals, target, alpha, beta):
    """Q[t] = (1 - alpha - beta) target + alpha e[t] e[t]' + beta Q[t - 1]. Map (T, N) to (T, N, N) correlations."""
    state, correlations = target.copy(), np.empty((len(residuals), *target.shape))
    for t in range(len(residuals)):
        state = (1 - alpha - beta) * target + alpha * np.outer(residuals[t], residuals[t]) + beta * state
        correlations[t] = state / np.sqrt(np.outer(np.diag(state), np.diag(state)))
    return correlations


def _compute_dcc_loss(parameters, residuals, target):
    alpha_share, persistence = parameters
    forecasts = _compute_dcc_correlations(
        residuals, target, alpha_share * persistence, (1 - alpha_share) * persistence
    )[:-1]
    solved = np.linalg.solve(forecasts, residuals[1:, :, None])[..., 0]
    return np.mean(np.linalg.slogdet(forecasts)[1] + (solved * residuals[1:]).sum(axis=1))


def forecast_dcc(returns, start):
    """Return (closes, assets, assets) covariance forecasts from `start` on.

    The model is Engle's DCC(1, 1) on GARCH(1, 1) volatilities, refitted yearly on an expanding window.
    """
    percent_returns, covariances, parameters = 100 * returns.to_numpy(), [], [0.02, 0.98]
    first_index = returns.index.searchsorted(start)
    years = returns.index.year.to_numpy()
    year_boundaries = [
        first_index,
        *(first_index + 1 + np.flatnonzero(np.diff(years[first_index:]))),
        len(percent_returns),
    ]
    for begin, end in pairwise(year_boundaries):
        variances = np.empty((end + 1, percent_returns.shape[1]))
        for asset, series in enumerate(percent_returns.T):
            scale = series[: begin + 1].std()
            fitted = arch_model(series[: begin + 1] / scale, mean="Zero").fit(disp="off", show_warning=False)
            omega, alpha, beta = fitted.params
            variances[0, asset] = scale**2
            for t in range(end):
                variances[t + 1, asset] = omega * scale**2 + alpha * series[t] ** 2 + beta * variances[t, asset]
        residuals = percent_returns[:end] / np.sqrt(variances[:-1])
        target = np.corrcoef(residuals[: begin + 1].T)
        parameter_bounds = [(1e-4, 0.3), (0.5, 0.9999)]
        parameters = minimize(
            _compute_dcc_loss, parameters, (residuals[: begin + 1], target), bounds=parameter_bounds, tol=1e-6
        ).x
        correlations = _compute_dcc_correlations(
            residuals, target, parameters[0] * parameters[1], (1 - parameters[0]) * parameters[1]
        )[begin:]
        volatilities = np.sqrt(variances[begin + 1 :])
        covariances.append(correlations * volatilities[:, :, None] * volatilities[:, None, :])
    return np.concatenate(covariances) / 1e4
