"""The model for `by="trend"`: an HMM of the mean return, in units of recent volatility.

Unconstrained states of a return separate by volatility, and label a sharp rally as a bear market. So these states
differ only in their means, which are symmetric about zero: `bear` has a negative drift on every market. The strength
and duration of trends are fitted. Forecasts do not use those means, but means fitted to the predicted states.

Inference uses a symmetric chain. One that expects a stock index to rise would recognize a bear market a year late.
Forecasts and the reported matrix use a chain whose stationary distribution is the states' share of the training bars.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from regimes import inference
from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.transitions.constant import ConstantTransitions
from regimes.data import Sample
from regimes.errors import Note
from regimes.inference.posterior_decoding import decode_smoothed
from regimes.models.base import ModelColumns
from regimes.models.model_types import StudentHmmOptions
from regimes.models.skewed_t_base import DEFAULT_COVARIATES, SkewedTModel
from regimes.results import Diagnostics

_FEATURE = "scaled_return"
_MAX_SCALED_RETURN = 6.0  # standard deviations: a single bar must not determine the trend
# A grid of the outer states' log Sharpe ratio and log mean duration in years, with a normal prior on each.
_GRID = np.log(list(product(np.geomspace(1.25, 8, 8), np.geomspace(0.2, 1, 4))))
_LOG_PRIOR = -np.square((_GRID - np.log([1.5, 0.75])) / 0.5).sum(axis=1) / 2
_MIN_DURATION = 4.0  # bars
_MIN_SHARE = 0.01
_MAX_MOVE_PROBABILITY = 0.45  # to each adjacent state
_MIN_LOG_BAYES_FACTOR = 3.0  # against a constant mean
_NO_TRENDS_NOTE = Note(
    "Trends were not significantly persistent in training. The regime describes the recent direction of the price, "
    "and does not predict it.",
    "no_persistent_trends",
)


class TrendModel(SkewedTModel):
    """An HMM of `scaled_return` with unit variance, evenly spaced means and transitions between adjacent states."""

    has_fixed_regimes: ClassVar[bool] = True
    min_stress_horizon_days: ClassVar[int] = 21  # The filter needs weeks to recognize a bear market that has begun.

    drifts: list[float] = Field(description="Each state's mean of `scaled_return`")
    persistent: bool = Field(description="Whether trends were significantly persistent in training")
    inference_transitions: list[list[float]] | None = Field(
        default=None, description="The symmetric matrix of the filter and the smoother; null if it is `transitions`"
    )

    @classmethod
    def select_columns(cls, options: StudentHmmOptions, inputs: tuple[str, ...]) -> ModelColumns:
        default_covariates = DEFAULT_COVARIATES + inputs
        return ModelColumns(
            (_FEATURE,), default_covariates if options.covariates is None else options.covariates + inputs
        )

    @classmethod
    def fit(
        cls, sample: Sample, states: int, options: StudentHmmOptions, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        """Use the posterior mean over the grid, which changes smoothly from one refit to the next."""
        returns, start = _get_clipped_returns(sample), np.full(states, 1 / states)

        def run_filter(point: Vector) -> inference.Filtered:
            drifts, transitions = _build_chain(point, states, periods_per_year)
            return inference.forward_filter(start, transitions, _compute_log_densities(returns, drifts))

        log_posterior = np.array([run_filter(point).log_likelihood for point in _GRID]) + _LOG_PRIOR
        log_evidence = np.logaddexp.reduce(log_posterior)
        point = np.exp(log_posterior - log_evidence) @ _GRID
        (drifts, transitions), result = _build_chain(point, states, periods_per_year), run_filter(point)
        constant_log_likelihood = _compute_log_densities(returns, np.array([np.nanmean(returns)])).sum()
        # The covariates measure volatility, so their dynamics do not depend on the trend.
        uniform = np.broadcast_to(start, result.filtered.shape)
        shares = inference.smooth(start, transitions, _compute_log_densities(returns, drifts)).smoothed.mean(axis=0)
        forecast_matrix = _match_stationary_distribution(transitions, np.maximum(shares, _MIN_SHARE))
        model = cls(
            **cls.fit_forecast_fields(sample, start, forecast_matrix, result.filtered, uniform, periods_per_year),
            inference_transitions=transitions.tolist(),
            drifts=drifts.tolist(),
            persistent=log_evidence - np.logaddexp.reduce(_LOG_PRIOR) - constant_log_likelihood > _MIN_LOG_BAYES_FACTOR,
        )
        return model, Diagnostics(
            log_likelihood=result.log_likelihood, bic=None, converged=True, iterations=1, starts=1, starts_agreeing=1
        )

    def compute_state_scores(self, sample: Sample) -> Matrix:
        return _compute_log_densities(_get_clipped_returns(sample), np.array(self.drifts))

    @property
    def transition_component(self) -> TrendTransitions:
        start, inference_matrix = np.array(self.start), np.array(self.inference_transitions or self.transitions)
        return TrendTransitions(start, np.array(self.transitions), ConstantTransitions(start, inference_matrix))

    def regularize_chain(self, smoothed: Matrix) -> Self:
        """Regularize the inference chain. The forecast matrix already reaches every state."""
        chain = SkewedTModel.regularize_chain(
            self.model_copy(update={"transitions": self.inference_transitions or self.transitions}), smoothed
        )
        return self.model_copy(update={"start": chain.start, "inference_transitions": chain.transitions})

    def get_default_exit_threshold(self) -> float:
        """Trend probabilities are seldom sharp, so a lower threshold would keep the signal at `bear` in a rally."""
        return 0.5

    def compute_implied_return_moments(self) -> tuple[Vector, Vector]:
        return np.multiply(self.drifts, self.returns.deviations), np.square(self.returns.deviations)

    def get_notes(self) -> list[Note]:
        return [] if self.persistent else [_NO_TRENDS_NOTE]


@dataclass
class TrendTransitions(ConstantTransitions):
    """Transitions that infer the states with `inference_chain`. Only forecasts use the matrix."""

    inference_chain: ConstantTransitions

    def filter_states(self, log_emissions: Matrix, covariates: Matrix, filter_state: Vector | None = None) -> Matrix:
        return self.inference_chain.filter_states(log_emissions, covariates, filter_state)

    def smooth_states(self, log_emissions: Matrix, covariates: Matrix) -> Matrix:
        return self.inference_chain.smooth_states(log_emissions, covariates)

    def decode_path(self, log_emissions: Matrix, covariates: Matrix) -> IntArray:
        """One bar says so little about the trend that the jointly most probable path would never change state."""
        return decode_smoothed(self.smooth_states(log_emissions, covariates), self.inference_chain.matrix)


def _match_stationary_distribution(symmetric: Matrix, shares: Vector) -> Matrix:
    """Multiply each move from i to j by sqrt(shares[j] / shares[i]), which makes the (K,) `shares` stationary."""
    moves = symmetric * (1 - np.eye(len(shares))) * np.sqrt(shares / shares[:, None])
    moves *= min(_MAX_MOVE_PROBABILITY / moves.max(), 1.0)
    return np.asarray(moves + np.diag(1 - moves.sum(axis=1)))


def _get_clipped_returns(sample: Sample) -> Vector:
    return np.clip(sample.get_column(_FEATURE), -_MAX_SCALED_RETURN, _MAX_SCALED_RETURN)


def _compute_log_densities(returns: Vector, drifts: Vector) -> Matrix:
    """Return the (T, K) log densities of N(drift, 1), or 0 where the return is missing."""
    return np.nan_to_num(-(np.square(returns[:, None] - drifts) + math.log(2 * math.pi)) / 2)


def _build_chain(point: Vector, states: int, periods_per_year: float) -> tuple[Vector, Matrix]:
    """Return the (K,) drifts and (K, K) transitions at a grid `point`. The drifts' range grows with `states`."""
    sharpe, years = np.exp(point)
    max_drift = sharpe * math.sqrt((states - 1) / periods_per_year)
    off_diagonal = (np.eye(states, k=1) + np.eye(states, k=-1)) / max(years * periods_per_year, _MIN_DURATION)
    return np.linspace(-max_drift, max_drift, states), off_diagonal + np.diag(1 - off_diagonal.sum(axis=1))
