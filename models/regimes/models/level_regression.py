"""The model for `by="level"`: an autoregression of a spread or rate, with switching mean and variance.

In a joint fit to a persistent series, the lags explain the level and the states separate by volatility. So the states
are fitted first, as a switching mean with a common variance, under which a higher value is always evidence of a higher
state. The autoregression is then fitted for forecasting.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from regimes import inference
from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.returns import ScaledReturns, SkewedReturnDistribution
from regimes.constants import RETURN_COLUMN
from regimes.data import Sample
from regimes.errors import Note
from regimes.models.base import ModelColumns, build_diagnostics
from regimes.models.model_types import SwitchingRegressionOptions
from regimes.models.skewed_t_base import DEFAULT_COVARIATES, SkewedTEmissions, SkewedTModel
from regimes.optimization.regression_fit import REGRESSION_STARTS, RegressionProblem
from regimes.optimization.regression_step import SwitchingTerms
from regimes.results import Diagnostics
from regimes.stored import StoredModel

_LEVEL_COLUMN = "close"
_MAX_Z_SCORE = 2.0  # standard deviations: a single crisis must not define `high`
_JITTER = 0.03  # standard deviations
_MIN_CHANGE_SHARE = 0.5  # A rate that changes on fewer bars is a step series, like a policy rate.
_PRIOR_COUNT = 0.1  # for each transition
_SHRINKAGE_THRESHOLD = 3.0  # standard errors, below which the mean reversion is shrunk to zero
_MAX_AR_SUM = 0.9  # bounds the sum of absolute AR coefficients, so that simulations are stable
_MIN_DURATION = 3.0  # bars
_NO_REGIMES_NOTE = Note(
    "The level did not have this many distinct, persistent regimes in training. It may have fewer, or none.",
    "no_level_regimes",
)


class LevelAutoregression(StoredModel):
    """In state k, the mean change is pull × (levels[k] - last value) + carry · last changes."""

    levels: list[float] = Field(description="Each state's mean level")
    pull: float = Field(description="The rate of reversion to that level, per bar")
    carry: list[float] = Field(description="The AR coefficients on earlier changes, most recent first")

    @classmethod
    def fit(cls, sample: Sample, levels: Vector, predicted: Matrix, order: int) -> Self:
        """Fit by least squares, down-weighting volatile bars. `predicted` is the (T, K) state probabilities."""
        if not order:
            return cls(levels=levels.tolist(), pull=1.0, carry=[])
        regressors = sample.select_columns([], _get_lag_columns(order)).covariates
        log_ranges = sample.select_columns([], ["fast_range"]).covariates[:, 0]
        regressors[:, 0] = predicted @ levels - regressors[:, 0]
        rows = ~np.isnan(regressors.sum(axis=1) + sample.returns + log_ranges)
        weights = np.exp(-np.maximum(log_ranges[rows], np.median(log_ranges[rows])))
        regressors, changes = regressors[rows] * weights[:, None], sample.returns[rows] * weights
        slopes = np.linalg.lstsq(regressors, changes)[0]
        variance = np.square(changes - regressors @ slopes).mean() * np.linalg.pinv(regressors.T @ regressors)[0, 0]
        # The levels were fitted to the same bars, so even a random walk would appear to revert to them.
        reversion_rate = slopes[0] * max(1 - _SHRINKAGE_THRESHOLD**2 * variance / (slopes[0] ** 2 + 1e-300), 0.0)
        ar_coefficients = slopes[1:] / max(np.abs(slopes[1:]).sum() / _MAX_AR_SUM, 1.0)
        return cls(levels=levels.tolist(), pull=np.clip(reversion_rate, 0, 1), carry=ar_coefficients.tolist())

    def predict_changes(self, lags: Matrix) -> Matrix:
        """Return the (T, K) mean changes, from rows of the last value and last changes. NaN has no effect."""
        ar_terms = (np.nan_to_num(lags[:, 1:]) * self.carry).sum(axis=1, keepdims=True)
        means: Matrix = self.pull * np.nan_to_num(self.levels - lags[:, :1]) + ar_terms
        return means


def _get_lag_columns(order: int) -> tuple[str, ...]:
    """Return the autoregression's columns: the last value, then the last `order - 1` changes."""
    return _LEVEL_COLUMN, *(f"return:lag_{lag}" if lag else "return" for lag in range(order - 1))


def _advance_lags(lags: Matrix, changes: Vector) -> Matrix:
    """Return the rows of `lags` one bar later, after `changes`."""
    return np.column_stack((lags[:, 0] + changes, changes, lags[:, 1:]))[:, : lags.shape[1]]


@dataclass(frozen=True)
class LevelEmissions(SkewedTEmissions):
    """Skewed-t residuals about the mean of the autoregression."""

    autoregression: LevelAutoregression

    def split_covariates(self, covariates: Matrix) -> tuple[Matrix, Matrix]:
        """Split `covariates` into those of the residual's scale and those of the autoregression."""
        scale_count = len(self.returns.slopes)
        return covariates[..., :scale_count], covariates[..., scale_count:]

    def predict_return(self, covariates: Matrix) -> SkewedReturnDistribution:
        scale_covariates, lags = self.split_covariates(covariates)
        residual = super().predict_return(scale_covariates)
        return replace(residual, mean=residual.mean + self.autoregression.predict_changes(lags))

    def make_sampler(self, covariates: Vector, rng: np.random.Generator) -> Callable[[IntArray], Vector]:
        scale_covariates, lags = self.split_covariates(covariates)
        draw_residuals = super().make_sampler(scale_covariates, rng)

        def draw_changes(states: IntArray) -> Vector:
            nonlocal lags
            lags = np.broadcast_to(lags, (len(states), lags.shape[-1]))
            means = self.autoregression.predict_changes(lags)[np.arange(len(states)), states]
            changes: Vector = means + draw_residuals(states)
            lags = _advance_lags(lags, changes)
            return changes

        return draw_changes


class LevelModel(SkewedTModel):
    """An HMM of the clipped level, with an autoregression for forecasts."""

    has_fixed_regimes: ClassVar[bool] = True

    centres: list[float] = Field(description="Each state's mean of the level, clipped to `bounds`")
    deviation: float = Field(description="The standard deviation of the level about `centres`")
    bounds: tuple[float, float]
    autoregression: LevelAutoregression

    @classmethod
    def select_columns(cls, options: SwitchingRegressionOptions, inputs: tuple[str, ...]) -> ModelColumns:
        return ModelColumns((_LEVEL_COLUMN,), DEFAULT_COVARIATES + inputs + _get_lag_columns(options.order))

    @classmethod
    def fit(
        cls, sample: Sample, states: int, options: SwitchingRegressionOptions, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        values = sample.get_column(_LEVEL_COLUMN)
        bounds = tuple(np.nanmean(values) + np.array([-_MAX_Z_SCORE, _MAX_Z_SCORE]) * np.nanstd(values))
        clipped = np.clip(values, *bounds)
        # A rate that takes only a few values would let the variance collapse onto them.
        jittered = clipped + np.random.default_rng(0).normal(0, _JITTER * np.nanstd(values), len(values))
        regression = RegressionProblem(
            jittered[:, None, None], np.empty((len(values), 0)), ["The level"], states, SwitchingTerms()
        )
        result, _ = regression.fit(options.starts or REGRESSION_STARTS, options.seed)
        centres, deviation = result.parameters["coefficients"][:, 0], np.sqrt(result.parameters["variances"][0])

        scores, start = _compute_level_scores(clipped, centres, deviation), np.full(states, 1 / states)
        smoothed = inference.smooth(start, result.parameters["transitions"], scores).smoothed + 1e-12
        counts = smoothed.sum(axis=0)[:, None] * result.parameters["transitions"] + _PRIOR_COUNT
        transitions, is_present = counts / counts.sum(axis=1, keepdims=True), ~np.isnan(values)
        filtered = inference.forward_filter(start, transitions, scores).filtered
        predicted = np.vstack((start, filtered[:-1] @ transitions))

        levels = values[is_present] @ smoothed[is_present] / smoothed[is_present].sum(axis=0)
        autoregression = LevelAutoregression.fit(sample, levels, predicted, options.order)
        lags = _get_lag_columns(options.order)
        change_share = float(np.mean(sample.returns != 0))
        is_step_series = change_share < _MIN_CHANGE_SHARE
        residuals = sample.select_columns(
            sample.observed_names, () if is_step_series else sample.covariate_names[: -len(lags)]
        )
        expected = predicted * autoregression.predict_changes(sample.select_columns([], lags).covariates)
        residuals.observed[:, RETURN_COLUMN] -= expected.sum(axis=1)
        residuals.observed[is_step_series & (sample.returns == 0), RETURN_COLUMN] = np.nan
        one_hot_labels = np.eye(states)[smoothed.argmax(axis=1)]
        fields = cls.fit_forecast_fields(residuals, start, transitions, filtered, one_hot_labels, periods_per_year)
        model = cls(
            **fields | ({"returns": _scale_by_change_share(fields["returns"], change_share)} if is_step_series else {}),
            centres=centres.tolist(),
            deviation=deviation,
            bounds=bounds,
            autoregression=autoregression,
        )
        return model, build_diagnostics(result, None, len(sample))

    def get_used_columns(self, sample: Sample) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.features, self.covariates + _get_lag_columns(len(self.autoregression.carry) + 1)

    def compute_state_scores(self, sample: Sample) -> Matrix:
        return _compute_level_scores(
            np.clip(sample.get_column(_LEVEL_COLUMN), *self.bounds), np.array(self.centres), self.deviation
        )

    @property
    def emission_component(self) -> LevelEmissions:
        return LevelEmissions(self.compute_state_scores, self.returns, self.dynamics, self.autoregression)

    def compute_cumulative_moments(self, predicted: Matrix, covariates: Vector) -> tuple[Vector, None]:
        lags, means = self.emission_component.split_covariates(covariates[None])[1], []
        for probabilities in predicted:
            means.append((self.autoregression.predict_changes(lags) + self.returns.means) @ probabilities)
            lags = _advance_lags(lags, means[-1])
        return np.cumsum(means), None

    def compute_implied_return_moments(self) -> tuple[Vector, Vector]:
        return np.array(self.returns.means), np.square(self.returns.deviations)

    def get_notes(self) -> list[Note]:
        exit_probability = np.dot(self.start, 1 - np.diagonal(self.transitions))
        is_indistinct = exit_probability > 1 / _MIN_DURATION or np.diff(self.centres).min() < self.deviation
        return [_NO_REGIMES_NOTE] if is_indistinct else []


def _scale_by_change_share(step_returns: ScaledReturns, change_share: float) -> ScaledReturns:
    """Convert the moments of a step to those of a bar that has a step with probability `change_share`."""
    means = np.multiply(step_returns.means, change_share)
    deviations = np.multiply(step_returns.deviations, change_share**0.5)
    return step_returns.model_copy(update={"means": means.tolist(), "deviations": deviations.tolist()})


def _compute_level_scores(levels: Vector, centres: Vector, deviation: float) -> Matrix:
    """Return the (T, K) scores -((level - centre) / deviation)² / 2, or 0 where the level is missing."""
    return np.nan_to_num(-np.square((levels[:, None] - centres) / deviation) / 2)
