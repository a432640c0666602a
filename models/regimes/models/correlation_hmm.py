"""The model for `by="correlation"`: an HMM of the correlation that a basket's assets share.

The hidden state is a correlation on a fixed grid, and a regime is a range of that grid, so its name has the same
meaning on every basket and after every refit. Standardized returns are multivariate Student t with that correlation
between every pair. The state's speed and its long-run distribution are fitted. The index's return is forecast from its
recent volatility alone, and so has the same distribution in every state.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from scipy.special import gammaln

from regimes import inference
from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.returns import SkewedReturnDistribution
from regimes.data import Sample
from regimes.data.comovement import ASSET_COUNT_COLUMN, COMOVEMENT_FEATURES
from regimes.data.spacing import TRADING_DAYS
from regimes.models.base import ModelColumns, RegimeInference
from regimes.models.model_types import StudentHmmOptions
from regimes.models.skewed_t_base import DEFAULT_COVARIATES, SkewedTEmissions, SkewedTModel
from regimes.results import Diagnostics
from regimes.results.description import Coefficient

_LEVELS = np.tanh(0.5 * np.sinh(0.2 * np.arange(-12, 13)))  # about 0.1 apart, and closer towards ±0.99
_PAIR_NAMES = ["negative", "neutral", "positive"]
_PAIR_BOUNDARIES, _GROUP_BOUNDARIES = (-0.15, 0.15), (0.25, 0.47)
_MIN_INDEX_VARIANCE = 0.005  # N assets cannot all have a correlation below -1 / (N - 1).
# Many assets measure their residual variance precisely, so with thinner tails a quiet day would read as a high
# correlation. With one degree of freedom, mostly the direction of the returns counts.
_PAIR_DEGREES_OF_FREEDOM, _GROUP_DEGREES_OF_FREEDOM = 7.0, 1.0
_INITIAL_SCATTER, _SCATTER_ITERATIONS = 5 / 7, 8
_MAX_INDEX_BARS = 2000  # enough for the few parameters of the index's return

# A grid of the daily log probability of moving to an adjacent level, with a normal prior.
_LOG_RATES = np.log(np.geomspace(0.0004, 0.1, 5))
_LOG_PRIOR = -np.square((_LOG_RATES - np.log(0.005)) / 1.5) / 2
_MAX_RATE = 0.2  # per bar; keeps the probability of staying positive
_DISTANCES = np.abs(np.subtract.outer(*[np.arange(len(_LEVELS))] * 2))
_RELATIVE_RATES = (_DISTANCES == 1) + 0.02 * np.exp(-_DISTANCES / 3) * (_DISTANCES > 0)  # Longer moves are rare.
_UNIFORM_SHARE = 0.5  # of the long-run distribution, which keeps levels that training never visited reachable


class CorrelationModel(SkewedTModel):
    """An HMM on a grid of correlations. Its last covariate is the number of assets."""

    has_fixed_regimes: ClassVar[bool] = True

    asset_count: int = Field(description="The largest number of assets with a return on one training bar")
    scatter: float = Field(description="The squared scale of the Student t distribution of a standardized return")
    regime_correlations: list[float] = Field(description="The mean correlation in each regime")
    regime_bars: list[float] = Field(description="The expected number of training bars in each regime")

    @classmethod
    def select_columns(cls, options: StudentHmmOptions, inputs: tuple[str, ...]) -> ModelColumns:
        covariates = DEFAULT_COVARIATES if options.covariates is None else options.covariates
        return ModelColumns(COMOVEMENT_FEATURES, (*covariates, *inputs, ASSET_COUNT_COLUMN))

    @classmethod
    def fit(
        cls, sample: Sample, states: int, options: StudentHmmOptions, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        """Use the posterior mean over the grid of rates, which changes smoothly from one refit to the next."""
        asset_count = int(np.nanmax(sample.covariates[:, -1]))
        log_densities = _compute_log_densities(sample, asset_count, _INITIAL_SCATTER)
        uniform = np.full(len(_LEVELS), 1 / len(_LEVELS))
        results = [
            inference.forward_filter(uniform, _build_transitions(log_rate, uniform, periods_per_year), log_densities)
            for log_rate in _LOG_RATES
        ]
        log_posterior = np.array([result.log_likelihood for result in results]) + _LOG_PRIOR
        log_rate = np.exp(log_posterior - np.logaddexp.reduce(log_posterior)) @ _LOG_RATES
        filtered = results[log_posterior.argmax()].filtered
        scatter = _estimate_scatter(sample, asset_count, filtered @ _clip_levels(asset_count))
        stationary = (1 - _UNIFORM_SHARE) * filtered.mean(axis=0) + _UNIFORM_SHARE * uniform
        transitions = _build_transitions(log_rate, stationary, periods_per_year)
        posterior = inference.forward_filter(
            stationary, transitions, _compute_log_densities(sample, asset_count, scatter)
        )
        occupancy = posterior.filtered.mean(axis=0)
        # The second term gives a regime that never occurred the correlation that is nearest to zero.
        regime_weights = _build_membership(asset_count).T * (occupancy + 1e-6 * np.exp(-10 * np.abs(_LEVELS)))

        recent = sample[-_MAX_INDEX_BARS:]
        index_sample = recent.select_columns(recent.observed_names, recent.covariate_names[:-1])
        one_state = np.ones((len(recent), 1))
        fields = cls.fit_forecast_fields(
            index_sample, one_state[0], one_state[:1], one_state, one_state, periods_per_year
        )
        model = cls(
            start=stationary.tolist(),
            transitions=transitions.tolist(),
            features=sample.observed_names,
            covariates=sample.covariate_names,
            returns=fields["returns"],
            dynamics=fields["dynamics"],
            asset_count=asset_count,
            scatter=scatter,
            regime_correlations=(regime_weights @ _clip_levels(asset_count) / regime_weights.sum(axis=1)).tolist(),
            regime_bars=(len(sample) * occupancy @ _build_membership(asset_count)).tolist(),
        )
        return model, Diagnostics(
            log_likelihood=posterior.log_likelihood, bic=None, converged=True, iterations=1, starts=1, starts_agreeing=1
        )

    @property
    def membership(self) -> Matrix:
        return _build_membership(self.asset_count)

    @property
    def state_correlations(self) -> Vector:
        return _clip_levels(self.asset_count)

    @property
    def emission_component(self) -> SkewedTEmissions:
        return _IndexEmissions(self.compute_state_scores, self.returns, self.dynamics)

    def get_regime_names(self) -> list[str] | None:
        return _PAIR_NAMES if self.asset_count == 2 else None

    def compute_state_scores(self, sample: Sample) -> Matrix:
        return _compute_log_densities(sample, self.asset_count, self.scatter)

    def infer_regimes(self, sample: Sample) -> RegimeInference:
        arguments = self.start, self.transitions, self.compute_state_scores(sample)
        smoothed = inference.smooth(*arguments).smoothed
        return RegimeInference(
            self.aggregate_probabilities(inference.forward_filter(*arguments).filtered),
            self.aggregate_probabilities(smoothed),
            self._decode_grouped_states(smoothed, sample),
        )

    def regularize_chain(self, smoothed: Matrix) -> Self:
        """Return the model unchanged: every level is reachable by construction."""
        return self

    def compute_implied_return_moments(self) -> tuple[Vector, Vector]:
        regime_count = len(self.regime_correlations)
        return np.repeat(self.returns.means, regime_count), np.repeat(self.returns.deviations, regime_count) ** 2

    def compute_cumulative_moments(self, predicted: Matrix, covariates: Vector) -> tuple[Vector, None]:
        return self.returns.means[0] * np.arange(1.0, len(predicted) + 1), None

    def get_regime_coefficients(self, regime: int) -> dict[str, Coefficient]:
        """Return the regime's correlation, with the standard error of a normal sample of its bars."""
        value, count = self.regime_correlations[regime], self.asset_count
        pair_bar_count = count * (count - 1) / 2 * max(self.regime_bars[regime], 1)
        error = (1 - value) * (1 + (count - 1) * value) / pair_bar_count**0.5
        return {"correlation": Coefficient(value=value, standard_error=error)}


@dataclass(frozen=True)
class _IndexEmissions(SkewedTEmissions):
    """Emissions whose hidden states share the one state of `returns`, which does not read the last covariate."""

    def predict_return(self, covariates: Matrix) -> SkewedReturnDistribution:
        return replace(super().predict_return(covariates[:, :-1]), pooled=_pool_states)

    def make_sampler(self, covariates: Vector, rng: np.random.Generator) -> Callable[[IntArray], Vector]:
        draw_returns = super().make_sampler(covariates[:-1], rng)
        return lambda states: draw_returns(np.zeros_like(states))


def _pool_states(probabilities: Matrix) -> Matrix:
    return np.ones((len(probabilities), 1))


def _build_membership(asset_count: int) -> Matrix:
    return np.eye(3)[np.digitize(_LEVELS, _PAIR_BOUNDARIES if asset_count == 2 else _GROUP_BOUNDARIES)]


def _clip_levels(asset_count: int) -> Vector:
    return np.maximum(_LEVELS, (_MIN_INDEX_VARIANCE - 1) / (asset_count - 1))


def _build_transitions(log_rate: float, stationary: Vector, periods_per_year: float) -> Matrix:
    """Return the (H, H) chain that has the `stationary` distribution, by Barker's acceptance rule."""
    rate = min(np.exp(log_rate) * TRADING_DAYS / periods_per_year, _MAX_RATE)
    moves = rate * _RELATIVE_RATES * 2 * stationary / (stationary + stationary[:, None])
    transitions: Matrix = moves + np.diag(1 - moves.sum(axis=1))
    return transitions


def _split_squares(sample: Sample, default_count: int) -> tuple[Vector, Vector, Vector]:
    """Return each bar's number of returns n, and their sums of squares along the assets' mean and orthogonal to it.

    Under a correlation ρ, the variance is 1 + (n - 1) ρ in the first direction, and 1 - ρ in the other n - 1.
    """
    comovement, mean_square = map(sample.get_column, COMOVEMENT_FEATURES)
    counts = np.nan_to_num(sample.covariates[:, -1], nan=default_count)
    return counts, np.maximum(mean_square + (counts - 1) * comovement, 0), (counts - 1) * (mean_square - comovement)


def _estimate_scatter(sample: Sample, default_count: int, correlations: Vector) -> float:
    """Return the Student t's scatter by EM, given each bar's correlation. A wrong one would bias the correlations."""
    counts, common, relative = _split_squares(sample, default_count)
    distances = common / (1 + (counts - 1) * correlations) + relative / (1 - correlations)
    counts, distances = counts[~np.isnan(distances)], distances[~np.isnan(distances)]
    scatter, degrees = _INITIAL_SCATTER, _get_degrees_of_freedom(default_count)
    for _ in range(_SCATTER_ITERATIONS):
        weights = (degrees + counts) / (degrees + distances / scatter)
        scatter = float(weights @ distances / (weights @ counts))
    return scatter


def _get_degrees_of_freedom(asset_count: int) -> float:
    return _PAIR_DEGREES_OF_FREEDOM if asset_count == 2 else _GROUP_DEGREES_OF_FREEDOM


def _compute_log_densities(sample: Sample, default_count: int, scatter: float) -> Matrix:
    """Return the (T, H) log densities of the standardized returns, or 0 where fewer than two assets have one."""
    counts, common, relative = _split_squares(sample, default_count)
    sizes, rows = np.unique(counts, return_inverse=True)
    common_variances = np.maximum(1 + np.outer(sizes - 1, _LEVELS), _MIN_INDEX_VARIANCE)
    degrees = _get_degrees_of_freedom(default_count)
    scale, powers = scatter * degrees, (degrees + sizes) / 2
    constants = gammaln(powers) - gammaln(degrees / 2) - sizes / 2 * np.log(scale * np.pi)
    offsets = constants[:, None] - (np.log(common_variances) + np.outer(sizes - 1, np.log(1 - _LEVELS))) / 2
    distances = (1 / (scale * common_variances))[rows] * common[:, None] + np.outer(
        relative, 1 / (scale * (1 - _LEVELS))
    )
    log_densities: Matrix = offsets[rows] - powers[rows, None] * np.log(1 + distances)
    log_densities[np.isnan(relative)] = 0
    return log_densities
