"""The statistical jump model as a regime model.

The jump model defines neither probabilities nor a return distribution. Here its probabilities are the softmax of each
state's best-path score, its transitions are counted on the training path, and its returns are skewed-t, as in the
Student HMM.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.transitions.constant import ConstantTransitions, count_transitions
from regimes.constants import DEFAULT_START_COUNT, RETURN_COLUMN
from regimes.data import Sample
from regimes.data.leverage import compute_asymmetry
from regimes.data.spacing import TRADING_DAYS
from regimes.models.base import ModelColumns, build_diagnostics
from regimes.models.jump.clustering import backtrack_path, compute_cluster_scores, compute_online_scores, fit_jump
from regimes.models.model_types import JumpOptions
from regimes.models.skewed_t_base import DEFAULT_COVARIATES, SkewedTModel
from regimes.results import Diagnostics

_SORTINO_FEATURES = ("fast_sortino", "slow_sortino")
_DEFAULT_FEATURES = ("downside_deviation", *_SORTINO_FEATURES)
_MIN_FEATURE_WEIGHT = 0.01
_MAX_Z_SCORE = 3.0  # standard deviations: a single crash must not form a cluster
_PRIOR_COUNT = 0.1  # for each transition


class JumpModel(SkewedTModel):
    """Cluster centres of standardized features, with a penalty for each change of cluster."""

    max_single_episode_bars: ClassVar[int] = 1000  # It is tuned to change state about once a year.

    penalty: float = Field(
        description="The penalty for a change of state: the recipe's, reduced for long bars or a short history"
    )
    offsets: list[float] = Field(description="Each clustered feature's training mean")
    units: list[float] = Field(
        description="Each clustered feature's training standard deviation, divided by its weight"
    )
    centres: list[list[float]] = Field(description="A row for each state, in standardized units")

    @classmethod
    def select_columns(cls, options: JumpOptions, inputs: tuple[str, ...]) -> ModelColumns:
        return ModelColumns(
            _DEFAULT_FEATURES if options.features is None else options.features,
            DEFAULT_COVARIATES if options.covariates is None else options.covariates,
        )

    @classmethod
    def fit(
        cls, sample: Sample, states: int, options: JumpOptions, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        features = _select_cluster_features(sample)
        offsets, units = np.nanmean(features, axis=0), np.nanstd(features, axis=0)
        # Without a leverage effect the Sortino ratio is unrelated to volatility, and could label a crash as calm.
        is_ratio = [
            name in _SORTINO_FEATURES and options.by == "volatility" for name in sample.observed_names[-len(units) :]
        ]
        units[is_ratio] /= max(abs(compute_asymmetry(sample.leverage)), _MIN_FEATURE_WEIGHT)
        rows = _standardize(features, offsets, units)
        requested_penalty = options.jump_penalty * min(1.0, periods_per_year / TRADING_DAYS)
        result, penalty = fit_jump(rows, states, requested_penalty, options.starts or DEFAULT_START_COUNT, options.seed)

        scores, _ = compute_online_scores(compute_cluster_scores(rows, result.parameters), penalty, np.zeros(states))
        path = backtrack_path(scores, penalty)
        counts = count_transitions(path, states) + _PRIOR_COUNT
        start, transitions = np.bincount(path, minlength=states) / len(path), counts / counts.sum(axis=1, keepdims=True)
        model = cls(
            **cls.fit_forecast_fields(
                sample, start, transitions, _compute_softmax(scores), np.eye(states)[path], periods_per_year
            ),
            penalty=penalty,
            offsets=offsets.tolist(),
            units=units.tolist(),
            centres=result.parameters.tolist(),
        )
        return model, build_diagnostics(result, None, len(sample))

    def _reorder_state_fields(self, order: IntArray) -> dict[str, Any]:
        return super()._reorder_state_fields(order) | {"centres": [self.centres[k] for k in order]}

    def compute_state_scores(self, sample: Sample) -> Matrix:
        rows = _standardize(_select_cluster_features(sample), np.array(self.offsets), np.array(self.units))
        return compute_cluster_scores(rows, np.array(self.centres))

    @property
    def transition_component(self) -> JumpPenaltyTransitions:
        return JumpPenaltyTransitions(np.array(self.start), np.array(self.transitions), self.penalty)


@dataclass
class JumpPenaltyTransitions(ConstantTransitions):
    """Transitions whose filter state is the best-path scores under `penalty`. Only forecasts use the matrix."""

    penalty: float

    def filter_states(self, log_emissions: Matrix, covariates: Matrix, carried: Vector | None = None) -> Matrix:
        initial_scores = np.zeros(len(self.start)) if carried is None else np.array(carried)
        return compute_online_scores(np.ascontiguousarray(log_emissions), self.penalty, initial_scores)[0]

    def to_probabilities(self, carried: Matrix) -> Matrix:
        return _compute_softmax(carried)

    def smooth_states(self, log_emissions: Matrix, covariates: Matrix) -> Matrix:
        return np.eye(len(self.start))[self.decode_path(log_emissions, covariates)]

    def decode_path(self, log_emissions: Matrix, covariates: Matrix) -> IntArray:
        return backtrack_path(self.filter_states(log_emissions, covariates), self.penalty)


def _select_cluster_features(sample: Sample) -> Matrix:
    """Return the observed features without the return, which is too noisy to cluster, unless it is the only one."""
    return np.delete(sample.observed, RETURN_COLUMN, axis=1) if sample.observed.shape[1] > 1 else sample.observed


def _standardize(features: Matrix, offsets: Vector, units: Vector) -> Matrix:
    return np.ascontiguousarray(np.clip((features - offsets) / units, -_MAX_Z_SCORE, _MAX_Z_SCORE))


def _compute_softmax(scores: Matrix) -> Matrix:
    weights = np.exp(scores)
    probabilities: Matrix = weights / weights.sum(axis=1, keepdims=True)
    return probabilities
