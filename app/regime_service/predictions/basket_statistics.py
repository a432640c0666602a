"""Statistics and scenarios derived from a basket's forecast."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from regime_service import limits
from regimes.errors import RegimesError
from regimes.portfolio.forecast import BasketForecast, covariance_to_correlations


class CovarianceSummary(NamedTuple):
    """The covariance of log returns over a horizon, and its decomposition. All are in asset order."""

    matrix: list[list[float]]
    annual_volatilities: list[float]
    correlations: list[list[float]]


def summarize_covariance(covariance: pd.DataFrame, years: float) -> CovarianceSummary:
    """Decompose the `covariance` of log returns over a horizon of `years`."""
    return CovarianceSummary(
        covariance.to_numpy().tolist(),
        np.sqrt(np.diag(covariance) / years).tolist(),
        covariance_to_correlations(covariance).to_numpy().tolist(),
    )


def simulate_scenarios(
    forecast: BasketForecast, horizon: int, paths: int, *, regime: str | None, historical: bool, seed: int
) -> pd.DataFrame:
    """Draw `paths` joint log returns over `horizon` bars, within the service's limit on the response size."""
    if paths > (max_paths := limits.MAX_SCENARIO_RETURNS // len(forecast.assets)):
        message = f"`paths` is {paths:,}, and the limit for this basket is {max_paths:,}. Vary `seed` to get more."
        raise RegimesError(message, "invalid_paths", paths=paths, limit=max_paths)
    return forecast.scenarios(horizon, paths, regime=regime, historical=historical, seed=seed)
