"""Adjustments of the forecasts beyond the next bar, which the hidden chain alone does not provide.

- The variance is averaged with that of an asymmetric GARCH, whose errors differ from the chain's.
- Where returns tend to reverse, a path's volatility also responds to its own cumulative return. That shortens the tail
  in which volatility falls, and leaves each bar's mean and variance unchanged.

The constants were chosen by walk-forward scores on the tuning markets in docs/evaluation.md. Estimating the GARCH
coefficients for each market scored no better on indices, currencies and commodities.
"""

import math
from typing import Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Vector
from regimes.data import Sample
from regimes.data.features import take_columns
from regimes.data.spacing import TRADING_DAYS, compute_half_life_scale, convert_days_to_bars
from regimes.kernels.compilation import kernel
from regimes.models.volatility_hmm.returns import ReturnEquation, compute_ewma_volatility
from regimes.stored import StoredModel

SEMIVARIANCE_COLUMNS = ("downside_variance", "upside_variance")

_GARCH_WEIGHT, _WEIGHT_HALF_LIFE = 0.55, 3.0  # The weight rises from 0 on the next bar. The half-life is in days.
# The weight is reduced, as on most single stocks, if the log variance's autocorrelation over a month is low.
_MONTH_DAYS, _AUTOCORRELATION_KNOTS, _WEIGHT_FACTOR_KNOTS = 21, (0.3, 0.6), (0.2, 1.0)
_DAILY_PERSISTENCE = 0.98
_ASYMMETRY_PER_LEVERAGE = 10.0
_MAX_LONG_RUN_VARIANCE = 1.5  # in baseline variances, so that one crisis in training does not raise every forecast
_MAX_VARIANCE_RATIO = 4.0  # between the GARCH and the chain, either way

_REVERSAL_DAYS = 10  # the horizon of the variance ratio, and the half-life of a path's cumulative return
_REVERSAL_PRIOR_BARS = 1000  # The variance ratio is shrunk as if this many bars had shown no reversal.
_FEEDBACK_PER_REVERSAL, _MAX_FEEDBACK, _FULL_FEEDBACK_LEVERAGE = 0.45, 0.1, 0.1
_MAX_SHOCK = 3.0  # in standard deviations


class MultiStepAdjustment(StoredModel):
    """The parameters of both adjustments. Variances are per bar, of returns as fractions."""

    autocorrelation: float = Field(description="That of the log of recent variance, at a lag of one month")
    garch_weight: float = Field(description="The GARCH forecast's weight at long horizons")
    weight_decay: float = Field(description="The per-bar decay factor of the distance from `garch_weight`")
    semivariance_slopes: tuple[float, float] = Field(description="On `downside_variance` and `upside_variance`")
    long_run_variance: float
    persistence: float = Field(description="The per-bar decay factor of the distance from `long_run_variance`")
    path_feedback: float = Field(description="The rise in a path's log volatility per standard deviation of its fall")
    path_decay: float = Field(description="The per-bar decay factor of that fall")

    @classmethod
    def fit(
        cls, sample: Sample, equation: ReturnEquation, leverage: float, is_clustered: bool, periods_per_year: float
    ) -> Self:
        """Estimate the parameters by moments. `leverage` is the chain's `fast_leverage`."""
        days_per_bar, baseline_variance = TRADING_DAYS / periods_per_year, equation.usual_volatility**2
        covariates = take_columns(sample.covariates, sample.covariate_names, equation.columns)
        residuals = sample.returns - equation.compute_means(covariates)
        return_variance, residual_variance = np.nanmean(sample.returns**2), np.nanmean(residuals**2)
        # The features average squared returns, so they are informative only as far as returns are unpredictable.
        residual_share = min(residual_variance / return_variance, 1.0)
        variances = take_columns(sample.covariates, sample.covariate_names, SEMIVARIANCE_COLUMNS).sum(axis=1)
        autocorrelation = _compute_autocorrelation(
            np.log(variances[variances > 0]), convert_days_to_bars(_MONTH_DAYS, periods_per_year)
        )
        weight_factor = np.interp(autocorrelation, _AUTOCORRELATION_KNOTS, _WEIGHT_FACTOR_KNOTS)
        # On longer bars the features average only a few returns, and are noisy.
        weight_factor *= min(compute_half_life_scale(periods_per_year), 1.0)
        asymmetry = np.clip(_ASYMMETRY_PER_LEVERAGE * leverage, -1.0, 1.0)
        feedback = np.clip(_FEEDBACK_PER_REVERSAL * _estimate_reversal(residuals, periods_per_year), 0, _MAX_FEEDBACK)
        return cls(
            autocorrelation=autocorrelation,
            garch_weight=_GARCH_WEIGHT * weight_factor * residual_share * is_clustered,
            weight_decay=0.5 ** (days_per_bar / _WEIGHT_HALF_LIFE),
            semivariance_slopes=(residual_share * (1 + asymmetry), residual_share * (1 - asymmetry)),
            long_run_variance=min(residual_variance, _MAX_LONG_RUN_VARIANCE * baseline_variance),
            persistence=_DAILY_PERSISTENCE**days_per_bar,
            path_feedback=feedback * np.clip(leverage / _FULL_FEEDBACK_LEVERAGE, -1, 1) * is_clustered,
            path_decay=0.5 ** (days_per_bar / _REVERSAL_DAYS),
        )

    def compute_variance_factors(self, chain_variances: Vector, steps: IntArray, semivariances: Vector) -> Vector:
        """Return the factors on the chain's variances, for the bars that are `steps` after the next one.

        `semivariances` holds the values of `SEMIVARIANCE_COLUMNS` at the last close. If missing, every factor is 1.
        """
        excess = semivariances @ self.semivariance_slopes - self.long_run_variance
        if math.isnan(excess):
            return np.ones(len(steps))
        ratios = (self.long_run_variance + excess * self.persistence**steps) / chain_variances
        weights = self.garch_weight * (1 - self.weight_decay**steps)
        return np.asarray(1 + weights * (ratios.clip(1 / _MAX_VARIANCE_RATIO, _MAX_VARIANCE_RATIO) - 1))


def _compute_autocorrelation(values: Vector, lag: int) -> float:
    """Return the sample autocorrelation of `values` at `lag`, or 0 if they are constant or too few."""
    if len(values) <= lag or not (variance := values.var()):
        return 0.0
    centered = values - values.mean()
    return float(np.mean(centered[lag:] * centered[:-lag]) / variance)


def _estimate_reversal(residuals: Vector, periods_per_year: float) -> float:
    """Return 1 minus the variance ratio of the standardized `residuals` at `_REVERSAL_DAYS`, shrunk towards 0."""
    residuals = residuals[~np.isnan(residuals)]
    volatility = compute_ewma_volatility(residuals, periods_per_year)[:-1]
    shocks = np.clip(residuals[1:] / np.maximum(volatility, 1e-12), -4.0, 4.0)
    bar_count, centered = convert_days_to_bars(_REVERSAL_DAYS, periods_per_year), shocks - shocks.mean()
    variance_ratio = np.mean(np.convolve(centered, np.ones(bar_count), "valid") ** 2) / bar_count / (shocks.var() or 1)
    return float((1 - variance_ratio) * len(shocks) / (len(shocks) + _REVERSAL_PRIOR_BARS))


def apply_path_feedback(
    residuals: Vector, cumulative_shocks: Vector, volatility: float, feedback: float, decay: float
) -> None:
    """Rescale one bar's (paths,) `residuals` e, and advance the paths' `cumulative_shocks` y.

        e ← c e exp(-feedback × y),    y ← decay × y + clip(e / volatility)

    The constant c keeps Σ e² unchanged.
    """
    sum_before = np.einsum("p,p->", residuals, residuals)  # BLAS would start threads for a dot product.
    _rescale_residuals(residuals, cumulative_shocks, 1 / volatility, feedback, decay)
    residuals *= math.sqrt(sum_before / np.einsum("p,p->", residuals, residuals))


@kernel
def _rescale_residuals(
    residuals: Vector, cumulative_shocks: Vector, inverse_volatility: float, feedback: float, decay: float
) -> None:
    """Apply `apply_path_feedback` without c. The exponential is a cubic, since its argument is clipped to [-1, 1]."""
    for path in range(len(residuals)):
        residual, exponent = residuals[path], min(max(-feedback * cumulative_shocks[path], -1.0), 1.0)
        shock = min(max(residual * inverse_volatility, -_MAX_SHOCK), _MAX_SHOCK)
        residuals[path] = residual * (1 + exponent * (1 + exponent * (0.5 + exponent * (1 / 6))))
        cumulative_shocks[path] = decay * cumulative_shocks[path] + shock
