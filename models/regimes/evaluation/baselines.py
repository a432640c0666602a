"""GARCH baselines from `arch`, fitted on the same windows and dates as the evaluated model."""

import hashlib
import threading
import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
lazy from arch import arch_model
lazy from arch.univariate.base import ARCHModel

from regimes.arrays import Vector

GARCH_ASYMMETRY_ORDERS = {"garch_t": 0, "gjr_garch_t": 1}


class DensityForecasts(NamedTuple):
    """One forecaster's one-bar forecasts. The density and CDF are evaluated at the realized returns, as fractions."""

    log_density: Vector
    variance: Vector
    cdf: Vector

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def select_rows(self, mask: NDArray[np.bool_]) -> DensityForecasts:
        return DensityForecasts(*(column[mask] for column in self))

    def scale_rows(self, factors: Vector) -> DensityForecasts:
        """Return the forecasts of the returns times `factors`."""
        return DensityForecasts(self.log_density - np.log(factors), self.variance * factors**2, self.cdf)


def compute_garch_forecasts(
    training_returns: Vector, test_returns: Vector, name: str, outcomes: Vector | None = None
) -> DensityForecasts:
    """Fit the baseline `name` on `training_returns`, then forecast each of `test_returns` from the earlier returns.

    The forecasts are evaluated at `outcomes`, by default `test_returns`.
    """
    scale = training_returns.std()  # arch's optimizer expects a variance near one
    returns = np.concatenate((training_returns, test_returns)) / scale
    model, parameters = _build_garch_model(returns, name), _fit_garch_parameters(training_returns / scale, name)
    mean, shape_parameters = parameters[0], parameters[-1:]
    variance = np.asarray(model.fix(parameters).conditional_volatility)[len(training_returns) :] ** 2
    residuals = (test_returns if outcomes is None else outcomes) / scale - mean
    log_density = model.distribution.loglikelihood(shape_parameters, residuals, variance, individual=True)
    cdf = model.distribution.cdf(residuals / np.sqrt(variance), shape_parameters)
    return DensityForecasts(np.asarray(log_density) - np.log(scale), variance * scale**2, np.asarray(cdf))


@cached(LRUCache(4096), lambda returns, name: (hashlib.sha256(returns).digest(), name), threading.Lock())
def _fit_garch_parameters(returns: Vector, name: str) -> Vector:
    """Cached, because these fits dominate the cost of an evaluation and a new bar changes none of them."""
    with warnings.catch_warnings():  # arch modifies the global warning filters
        return np.asarray(_build_garch_model(returns, name).fit(disp="off", show_warning=False).params)


def _build_garch_model(returns: Vector, name: str) -> ARCHModel:
    return arch_model(returns, o=GARCH_ASYMMETRY_ORDERS[name], dist="t", rescale=False)
