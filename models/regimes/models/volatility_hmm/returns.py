"""The conditional mean and the deterministic scale, which are removed from a return before inference."""

from itertools import islice
from typing import Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import REALIZED_COLUMN
from regimes.data import Sample
from regimes.data.averages import compute_ewma
from regimes.data.features import take_columns
from regimes.data.spacing import TRADING_DAYS, compute_half_life_scale
from regimes.stored import StoredModel

_MAX_LAGS = 3
RETURN_COLUMNS = ("return", *(f"return:lag_{lag}" for lag in range(1, _MAX_LAGS + 1)))
WEEKDAY_COLUMNS = ("weekday", "weekday:lag_1")
SLOW_RANGE_COLUMNS = ("slow_range", "slow_range:lag_1")

_HALF_LIFE = 10.0  # trading days, of the EWMA volatility whose median is the baseline
_MAX_Z_SCORE = 4.0  # in EWMA volatilities, so that a single crash cannot determine a coefficient or a weekday factor
_MAX_Z_SCORE_FOR_MEAN = 20.0  # Tight clipping would bias a skewed mean, but the break of a peg must not become a drift.
_ZERO_MEAN_PRIOR_YEARS = 4.0  # The mean is shrunk as if this many years of zero returns had been observed.
_MEAN_T_THRESHOLD = 15.0  # Above this t statistic the shrinkage fades, as it must for a money-market fund.
_MIN_AUTOCORRELATION, _MIN_T_STATISTIC = 0.12, 4.0  # for an autoregression to be included
_MAX_AR_SUM = 0.9
_MAX_LAGGED_RETURN = 100.0  # in baseline volatilities. A larger return, as when a peg breaks, has no AR effect.
# The highest level is 12 times the baseline, which is too low when a peg breaks. So if the annualized baseline is below
# the first value, the scale rises as needed to keep recent volatility within the second value times the scale.
_MAX_PEGGED_VOLATILITY, _MAX_VOLATILITY_TO_SCALE = 0.04, 4.0
_VOLATILITY_PER_ABSOLUTE_RETURN = 1.25  # √(π/2), as for a normal distribution
_MIN_CLUSTERING_Z_SCORE = 2.0
# A multiple of the standard James-Stein shrinkage, and the smallest effect on log volatility that is kept.
_WEEKDAY_SHRINKAGE, _REALIZED_WEEKDAY_SHRINKAGE = (3.0, 0.05), (1.0, 0.02)
_MIN_WEEKDAY_FACTOR, _MIN_BARS_PER_WEEKDAY = 0.15, 20


class ReturnEquation(StoredModel):
    """return = mean + autoregression on earlier returns + scale × exp(hidden level) × standardized shock.

    The methods take (T, C) covariates whose first columns are `columns`. With `bars_back=0` a row's result is for the
    bar after that row's close, and with `bars_back=1` for the bar that ended at it.
    """

    usual_volatility: float = Field(
        description="The baseline: the median volatility per bar in training, as a fraction"
    )
    mean: float
    autoregression: tuple[float, ...] = Field(
        description="Coefficients on demeaned lagged returns; empty if not significant"
    )
    weekdays: tuple[tuple[int, float], ...] = Field(
        description="Pairs of a weekday (0 is Monday) and the factor on the next bar's volatility; may be empty"
    )
    slides: bool = Field(default=False, description="Whether the scale tracks volatility far above the baseline")

    @property
    def columns(self) -> tuple[str, ...]:
        """The covariates. They include one more lag than a forecast needs, to reconstruct the latest shock."""
        return (
            RETURN_COLUMNS[: len(self.autoregression) + 1]
            + WEEKDAY_COLUMNS * bool(self.weekdays)
            + SLOW_RANGE_COLUMNS * self.slides
        )

    def compute_means(self, covariates: Matrix, bars_back: int = 0) -> Vector:
        """Return the (T,) conditional means."""
        means = np.full(len(covariates), self.mean)
        for lag, slope in enumerate(self.autoregression, bars_back):
            lagged = covariates[:, lag] - self.mean
            means += slope * np.where(np.abs(lagged) < _MAX_LAGGED_RETURN * self.usual_volatility, lagged, 0.0)
        return means

    def compute_baselines(self, covariates: Matrix, bars_back: int = 0) -> Vector:
        """Return the (T,) volatilities at a hidden level of zero, without the weekday factors."""
        scales: Vector = np.full(len(covariates), self.usual_volatility)
        if self.slides:
            absolute_returns = np.exp(
                covariates[:, len(self.columns) - len(SLOW_RANGE_COLUMNS) + bars_back]
            ) / 100 - abs(self.mean)
            scales = np.fmax(scales, _VOLATILITY_PER_ABSOLUTE_RETURN * absolute_returns / _MAX_VOLATILITY_TO_SCALE)
        return scales

    def compute_scales(self, covariates: Matrix, bars_back: int = 0) -> Vector:
        """Return the (T,) volatilities at a hidden level of zero."""
        scales = self.compute_baselines(covariates, bars_back)
        if not self.weekdays:
            return scales
        factors: Vector = np.array([dict(self.weekdays).get(day, 1.0) for day in range(8)])
        return scales * factors[self._get_weekdays(covariates, bars_back)]

    def compute_residuals(self, returns: Vector, covariates: Matrix, bars_back: int = 0) -> Vector:
        """Return (returns - means) / scales."""
        return (returns - self.compute_means(covariates, bars_back)) / self.compute_scales(covariates, bars_back)

    def advance_covariates(self, covariates: Matrix, returns: Vector) -> Matrix:
        """Return the covariates one bar later, after `returns`. The slow-range columns are unchanged."""
        advanced, lags = covariates.copy(), len(self.autoregression)
        advanced[:, 0], advanced[:, 1 : lags + 1] = returns, covariates[:, :lags]
        if self.weekdays:
            trading_days = [day for day, _ in self.weekdays]
            next_days = np.array(
                [next((day for day in trading_days if day > current), trading_days[0]) for current in range(8)]
            )
            advanced[:, lags + 1] = next_days[self._get_weekdays(covariates, 0)]
            advanced[:, lags + 2] = covariates[:, lags + 1]
        return advanced

    def compute_cumulative_moments(self, squared_multipliers: Vector, covariates: Vector) -> tuple[Vector, Vector]:
        """Return the mean and variance of the cumulative return at each horizon, given E[exp(2 × level)] at each."""
        means, scales = np.empty(len(squared_multipliers)), np.empty(len(squared_multipliers))
        row, impulse_response = covariates[None], [1.0]
        if self.autoregression or self.weekdays:
            for bar in range(len(squared_multipliers)):
                means[bar], scales[bar] = self.compute_means(row)[0], self.compute_scales(row)[0]
                row = self.advance_covariates(row, means[bar : bar + 1])
        else:
            means[:], scales[:] = self.mean, self.compute_scales(row)
        for _ in islice(squared_multipliers, 1, None):
            impulse_response.append(
                sum(slope * last for slope, last in zip(self.autoregression, impulse_response[::-1], strict=False))
            )
        return np.cumsum(means), np.convolve(squared_multipliers * scales**2, np.cumsum(impulse_response) ** 2)[
            : len(squared_multipliers)
        ]

    def _get_weekdays(self, covariates: Matrix, bars_back: int) -> IntArray:
        """Return the weekday of each row, or 7 where it is missing."""
        return np.nan_to_num(covariates[:, len(self.autoregression) + 1 + bars_back], nan=7).astype(np.int64)

    @classmethod
    def fit(cls, sample: Sample, periods_per_year: float) -> Self:
        """Fit by weighted least squares, so that volatile bars do not dominate the mean."""
        returns, is_present = sample.returns, ~np.isnan(sample.returns)
        volatility = compute_ewma_volatility(returns, periods_per_year)
        baseline = np.median(volatility[is_present])
        prior_volatility = np.maximum(np.concatenate(([baseline], volatility[:-1])), baseline / 3)[is_present]
        years, weights = np.count_nonzero(is_present) / periods_per_year, 1 / np.maximum(prior_volatility, baseline)
        mean = (
            np.clip(returns[is_present] * weights, -_MAX_Z_SCORE_FOR_MEAN, _MAX_Z_SCORE_FOR_MEAN).sum() / weights.sum()
        )
        squared_threshold = _MEAN_T_THRESHOLD**2 * returns[is_present].var() / len(weights)
        mean *= max(years / (years + _ZERO_MEAN_PRIOR_YEARS), 1 - squared_threshold / max(mean**2, squared_threshold))

        lagged = np.nan_to_num(take_columns(sample.covariates, sample.covariate_names, RETURN_COLUMNS[:-1]) - mean)
        slopes = _fit_autoregression(
            np.clip(
                np.column_stack((returns - mean, lagged))[is_present] / prior_volatility[:, None],
                -_MAX_Z_SCORE,
                _MAX_Z_SCORE,
            )
        )
        residuals = returns - mean - lagged[:, : len(slopes)] @ slopes
        weekdays = take_columns(sample.covariates, sample.covariate_names, WEEKDAY_COLUMNS[:1])[is_present, 0]
        sizes, shrinkage = np.abs(residuals), _WEEKDAY_SHRINKAGE
        if REALIZED_COLUMN in sample.observed_names:  # It shows a weekday's effect with far less noise.
            realized = np.exp(sample.get_column(REALIZED_COLUMN)) / (100 * _VOLATILITY_PER_ABSOLUTE_RETURN)
            sizes = np.where(np.isnan(realized), sizes, realized)
            shrinkage = shrinkage if np.isnan(realized).mean() > 0.5 else _REALIZED_WEEKDAY_SHRINKAGE
        magnitudes = np.minimum(sizes[is_present] / prior_volatility, _MAX_Z_SCORE)
        baseline = np.median(compute_ewma_volatility(residuals, periods_per_year)[is_present])
        is_daily = TRADING_DAYS <= periods_per_year <= 365  # The time-of-day profile has the weekdays of intraday bars.
        return cls(
            usual_volatility=baseline,
            slides=bool(baseline * periods_per_year**0.5 < _MAX_PEGGED_VOLATILITY),
            mean=mean,
            autoregression=tuple(slopes),
            weekdays=_fit_weekday_factors(magnitudes, weekdays, *shrinkage) if is_daily else (),
        )


def compute_ewma_volatility(returns: Vector, periods_per_year: float) -> Vector:
    """Return the square root of the EWMA of squared returns."""
    start = float(np.mean(returns[~np.isnan(returns)][:20] ** 2)), 5.0
    return np.sqrt(compute_ewma(returns**2, _HALF_LIFE * compute_half_life_scale(periods_per_year), start)[0])


def has_volatility_clustering(residuals: Vector, periods_per_year: float) -> bool:
    """Test whether the rank of |residual| is correlated with earlier ranks. Ranks are robust to heavy tails."""
    magnitudes = np.abs(residuals[~np.isnan(residuals)])
    _, inverse, ties = np.unique(magnitudes, return_inverse=True, return_counts=True)
    ranks = (2 * np.cumsum(ties) - ties)[inverse] / len(magnitudes) - 1
    recent = compute_ewma(ranks, _HALF_LIFE * compute_half_life_scale(periods_per_year), (0.0, _HALF_LIFE))[0][:-1]
    return bool(recent @ ranks[1:] > _MIN_CLUSTERING_Z_SCORE * np.sqrt(recent @ recent * np.mean(ranks**2)))


def _fit_autoregression(rows: Matrix) -> Vector:
    """Regress the first column on the others, up to the last significant lag. Empty unless lag 1 is significant."""
    products, threshold = rows.T @ rows, _MIN_T_STATISTIC / np.sqrt(len(rows))
    if abs(products[0, 1]) < max(_MIN_AUTOCORRELATION, threshold) * np.sqrt(products[0, 0] * products[1, 1]):
        return np.empty(0)
    for lags in range(_MAX_LAGS, 0, -1):
        slopes = np.linalg.lstsq(products[1 : lags + 1, 1 : lags + 1], products[0, 1 : lags + 1])[0]
        if abs(slopes[-1]) > threshold / 2:
            break
    return slopes * min(1.0, _MAX_AR_SUM / np.abs(slopes).sum())


def _fit_weekday_factors(
    magnitudes: Vector, weekdays: Vector, penalty: float, min_effect: float
) -> tuple[tuple[int, float], ...]:
    """Return shrunken volatility factors by the weekday of the previous close, or none if they are negligible."""
    days = [
        day for day in range(7) if np.count_nonzero(weekdays == day) >= max(_MIN_BARS_PER_WEEKDAY, len(magnitudes) / 50)
    ]
    if len(days) < 2:
        return ()
    groups = [magnitudes[weekdays == day] for day in days]
    counts, means = np.array([len(group) for group in groups]), np.array([group.mean() for group in groups])
    log_factors = np.log(np.maximum(means / magnitudes.mean(), _MIN_WEEKDAY_FACTOR))
    log_factors -= np.average(log_factors, weights=counts)
    relative_variance = np.mean([group.var() / max(group.mean() ** 2, 1e-12) for group in groups])
    log_factors *= max(1 - penalty * (len(days) - 1) * relative_variance / max(counts @ log_factors**2, 1e-12), 0.0)
    if np.abs(log_factors).max() < min_effect:
        return ()
    factors = np.exp(log_factors) / np.sqrt(np.average(np.exp(2 * log_factors), weights=counts))
    return tuple(zip(days, factors.tolist(), strict=True))
